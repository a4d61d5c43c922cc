#include "gateway/scaling/recipe.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "gateway/part.h"
#include "net/url.h"

#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define THIS_HOST "127.0.0.1"
#define USUAL_URL "http://{host}:{port}"
#define SETTINGS                                                                                          \
    "start", "locate", "stop", "url", "hosts", "slots", "first_port", "command_timeout", "start_timeout", \
        "dead_after", "drain_timeout", "stop_timeout", "stop_on_exit"

enum { DEFAULT_SLOTS = 64, MAX_SLOTS = 1024, MAX_OVERRIDES = 256, MAX_VALUE_BYTES = 300, WEEK_S = 7 * 86400 };

bool recipe_takes_value(const char *value)
{
    const size_t length = strspn(value, LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:+/@=[]");
    return length > 0 && length <= MAX_VALUE_BYTES && !value[length] && *value != '-' && !strstr(value, "..");
}

/* The length of "{name}" at `at`, or 0. */
static size_t placeholder_length(const char *at)
{
    const size_t n = *at == '{' ? strspn(at + 1, LOWER_CASE "_") : 0;
    return n > 0 && at[n + 1] == '}' ? n + 2 : 0;
}

/* Whether one that is to be filled in begins at `at`: not a shell's ${name}, nor the inside of {{name}}. */
static bool is_placeholder(const char *text, const char *at)
{
    const size_t length = placeholder_length(at);
    return length && (at == text || !(at[-1] == '$' || (at[-1] == '{' && at[length] == '}')));
}

static bool add_value(struct buffer *out, const char *at, int length, const struct particulars *v,
                      struct error *err)
{
    char id[24], slot[16], port[16];
    snprintf(id, sizeof id, "%" PRId64, v->id);
    snprintf(slot, sizeof slot, "%d", v->slot);
    snprintf(port, sizeof port, "%d", v->port);
    const char *const table[][2] = {{"{id}", v->id ? id : NULL},
                                    {"{pool}", v->pool},
                                    {"{version}", v->version},
                                    {"{host}", v->host},
                                    {"{slot}", v->slot >= 0 ? slot : NULL},
                                    {"{port}", v->port ? port : NULL},
                                    {"{job}", v->job},
                                    {"{url}", v->url}};
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        const char *value = table[i][1];
        if (strncmp(at, table[i][0], (size_t)length) != 0)
            continue;
        if (!value)
            return error_set(err, ERR_USAGE, "%.*s is not known at that point", length, at);
        if (!recipe_takes_value(value))
            return error_set(err, ERR_USAGE, "%.*s is \"%.80s\", which is not safe in a command", length, at,
                             value);
        buffer_add_text(out, value);
        return true;
    }
    return error_set(err, ERR_USAGE,
                     "%.*s is none of {id}, {pool}, {version}, {host}, {slot}, {port}, {job} and "
                     "{url}; for the text itself, double the braces",
                     length, at);
}

char *recipe_fill(const char *text, const struct particulars *values, struct error *err)
{
    struct buffer out = {0};
    buffer_add_text(&out, "");
    for (const char *at = text; *at;) {
        const size_t length = placeholder_length(at), inner = placeholder_length(at + 1);
        if (*at == '{' && inner && at[inner + 1] == '}') {
            buffer_add(&out, at + 1, inner);
            at += inner + 2;
        } else if (!is_placeholder(text, at)) {
            buffer_add_char(&out, *at++);
        } else if (add_value(&out, at, (int)length, values, err)) {
            at += length;
        } else {
            buffer_free(&out);
            break;
        }
    }
    return out.data;
}

char **recipe_fill_command(const json_t *command, const struct particulars *values, struct error *err)
{
    char **arguments = xcalloc(json_array_size(command) + 1, sizeof *arguments);
    for (size_t i = 0; i < json_array_size(command); i++) {
        if (!(arguments[i] = recipe_fill(json_string_value(json_array_get(command, i)), values, err))) {
            recipe_free_command(arguments);
            return NULL;
        }
    }
    return arguments;
}

void recipe_free_command(char **arguments)
{
    for (size_t i = 0; arguments && arguments[i]; i++)
        free(arguments[i]);
    free(arguments);
}

static bool is_plain_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

/* With an empty array, an override takes a command away. */
static const json_t *read_command(const struct json_fields *f, const char *key, const json_t *fallback)
{
    const json_t *command = json_member(f->object, key);
    bool is_sound = json_is_array(command);
    for (size_t i = 0; i < json_array_size(command); i++)
        is_sound = is_sound && is_plain_text(json_array_get(command, i));
    if (command && !is_sound)
        json_field_fail(f, key,
                        "must be an array of strings, the program and its arguments; no shell reads it");
    return !is_sound ? fallback : json_array_size(command) ? command : NULL;
}

static const json_t *read_hosts(const struct json_fields *f, const json_t *fallback)
{
    const json_t *hosts = json_field_array(f, "hosts");
    if (json_array_size(hosts) > MAX_REPLICAS)
        json_field_fail(f, "hosts", "may name at most %d", MAX_REPLICAS);
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(hosts) && *f->ok; i++) {
        const json_t *host = json_array_get(hosts, i);
        if (!is_plain_text(host) || !recipe_takes_value(json_string_value(host)))
            json_field_fail(f, "hosts", "must hold names or addresses, and item %zu is neither", i);
        else if (json_object_get(seen, json_string_value(host)))
            json_field_fail(f, "hosts", "names %s twice; for several replicas on a host, set slots",
                            json_string_value(host));
        else
            json_object_set_new(seen, json_string_value(host), json_null());
    }
    json_decref(seen);
    return !hosts ? fallback : json_array_size(hosts) ? hosts : NULL;
}

static void read_layer(struct recipe *r, const struct json_fields *f)
{
    r->start = read_command(f, "start", r->start);
    r->locate = read_command(f, "locate", r->locate);
    r->stop = read_command(f, "stop", r->stop);
    r->url = json_field_string(f, "url", r->url);
    r->hosts = read_hosts(f, r->hosts);
    r->n_slots = (int)json_field_int(f, "slots", r->n_slots, 1, MAX_SLOTS);
    r->first_port = (int)json_field_int(f, "first_port", r->first_port, 1, UINT16_MAX);
    r->command_s = json_field_number(f, "command_timeout", r->command_s, 0.1, WEEK_S);
    r->start_s = json_field_number(f, "start_timeout", r->start_s, 0.1, WEEK_S);
    r->dead_s = json_field_number(f, "dead_after", r->dead_s, 0.1, WEEK_S);
    r->drain_s = json_field_number(f, "drain_timeout", r->drain_s, 0, WEEK_S);
    r->stop_s = json_field_number(f, "stop_timeout", r->stop_s, 0.1, WEEK_S);
    r->stops_on_exit = json_field_bool(f, "stop_on_exit", r->stops_on_exit);
}

static bool applies(const json_t *override, const char *key, const char *value)
{
    return !json_member(override, key) || json_is_text(json_member(override, key), value);
}

static bool has_port(const char *text)
{
    for (const char *at = text; (at = strstr(at, "{port}")); at++)
        if (is_placeholder(text, at))
            return true;
    return false;
}

static bool names_port(const json_t *command)
{
    for (size_t i = 0; i < json_array_size(command); i++)
        if (has_port(json_string_value(json_array_get(command, i))))
            return true;
    return false;
}

struct recipe recipe_for(const json_t *section, const char *pool, const char *version)
{
    struct recipe r = {.command_s = 60, .start_s = 3600, .dead_s = 120, .drain_s = 3600, .stop_s = 120};
    bool ok = true;
    struct error ignored;
    struct json_fields f = {.object = section, .ok = &ok, .err = &ignored};
    read_layer(&r, &f);
    const json_t *overrides = json_member(section, "overrides");
    for (size_t i = 0; i < json_array_size(overrides); i++) {
        f.object = json_array_get(overrides, i);
        if (applies(f.object, "pool", pool) && applies(f.object, "version", version))
            read_layer(&r, &f);
    }
    if (!r.n_slots)
        r.n_slots = r.hosts ? 1 : DEFAULT_SLOTS;
    if (r.locate)
        r.url = NULL;
    else if (!r.url && (r.first_port || names_port(r.start)))
        r.url = USUAL_URL;
    return r;
}

size_t recipe_count_hosts(const struct recipe *r)
{
    return r->hosts ? json_array_size(r->hosts) : 1;
}

const char *recipe_host(const struct recipe *r, size_t index)
{
    return r->hosts ? json_string_value(json_array_get(r->hosts, index)) : THIS_HOST;
}

static void check_command(const struct json_fields *f, const char *key, const struct particulars *values)
{
    struct error err;
    char **arguments = *f->ok ? recipe_fill_command(json_member(f->object, key), values, &err) : NULL;
    if (*f->ok && !arguments)
        json_field_fail(f, key, "is faulty: %s", err.message);
    recipe_free_command(arguments);
}

static void check_url(const struct json_fields *f, const char *text, const struct particulars *values)
{
    struct error err;
    char *url = recipe_fill(text, values, &err), *base = url ? url_base(url) : NULL;
    if (!base)
        json_field_fail(f, "url", "is faulty: %s",
                        url ? "it must be such as " USUAL_URL ", without a user or a query" : err.message);
    free(base);
    free(url);
}

/* Each placeholder is tried with what is known when its command runs. */
static void check_layer(const struct json_fields *f)
{
    struct recipe r = {0};
    read_layer(&r, f);
    struct particulars values = {.id = 1, .pool = "plain", .version = "v", .host = "h", .port = 1};
    check_command(f, "start", &values);
    values.job = "1";
    check_command(f, "locate", &values);
    if (r.url)
        check_url(f, r.url, &values);
    values.url = "http://h";
    check_command(f, "stop", &values);
    if (r.url && r.locate)
        json_field_fail(f, "url", "and locate both say where a replica is; keep one");
}

static void check_whole(const struct json_fields *f, const json_t *section, const char *pool,
                        const char *version)
{
    const struct recipe r = recipe_for(section, pool, version);
    if (r.first_port + r.n_slots - 1 > UINT16_MAX)
        json_field_fail(f, "first_port", "leaves no room for %d slots below port 65536", r.n_slots);
    if (r.start && r.hosts && !r.first_port && (names_port(r.start) || (r.url && has_port(r.url))))
        json_field_fail(f, "first_port", "is missing: the gateway cannot find a free port on another host");
    if (r.start && r.locate && !r.stop)
        json_field_fail(f, "stop", "is missing: a replica that has to be located runs elsewhere");
}

void recipes_check(const struct json_fields *section)
{
    config_refuse_unknown(section, (const char *const[]){SETTINGS, "overrides", NULL});
    check_layer(section);
    const size_t n_overrides = json_array_size(json_field_array(section, "overrides"));
    if (n_overrides > MAX_OVERRIDES)
        json_field_fail(section, "overrides", "may have at most %d items", MAX_OVERRIDES);
    for (size_t i = 0; i < n_overrides && *section->ok; i++) {
        const struct json_fields f = json_field_item(section, "overrides", i);
        config_refuse_unknown(&f, (const char *const[]){SETTINGS, "pool", "version", NULL});
        json_field_choice(&f, "pool", 0, pool_names);
        config_read_version(&f, "version");
        check_layer(&f);
    }
    /* The last round is for a version that no override names. */
    for (size_t i = 0; i <= n_overrides && *section->ok; i++) {
        const char *version = json_string_value(
            json_member(json_array_get(json_member(section->object, "overrides"), i), "version"));
        const struct json_fields f = version ? json_field_item(section, "overrides", i) : *section;
        for (int pool = 0; pool < N_POOLS; pool++)
            check_whole(&f, section->object, pool_names[pool], version ? version : "");
    }
}
