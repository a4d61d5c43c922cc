#include "gateway/config.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/spelling.h"
#include "base/stored_format.h"
#include "gateway/core.h"
#include "gateway/discovery.h"

static const double LOOK_S = 0.5, LONGEST_S = 86400;
static const struct settings DEFAULTS = {.health_interval_s = 1,
                                         .health_timeout_s = 5,
                                         .stall_timeout_s = 120,
                                         .dns_interval_s = 5,
                                         .max_requests = 32};

static const char *const START_KEYS[] = {"host", "port", "state_dir", NULL}; /* which count only then */
static const char *const OWN_KEYS[] = {"format",        "workers",      "health_interval", "health_timeout",
                                       "stall_timeout", "dns_interval", "max_requests",    NULL};

void settings_read(struct settings *s, const struct json_fields *f)
{
    s->health_interval_s = json_field_number(f, "health_interval", s->health_interval_s, 0.01, LONGEST_S);
    s->health_timeout_s = json_field_number(f, "health_timeout", s->health_timeout_s, 0.01, LONGEST_S);
    s->stall_timeout_s = json_field_number(f, "stall_timeout", s->stall_timeout_s, 0.01, LONGEST_S);
    s->dns_interval_s = json_field_number(f, "dns_interval", s->dns_interval_s, 0.01, LONGEST_S);
    s->max_requests = (int)json_field_int(f, "max_requests", s->max_requests, 1, INT32_MAX);
}

/* `lists` ends in NULL, as each of them does. */
static void refuse_unlisted(const struct json_fields *f, const char *const *const *lists)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)f->object, key, value) {
        struct spelling guess = spelling_start(key, strlen(key));
        bool is_known = false;
        for (const char *const *const *list = lists; *list; list++) {
            for (const char *const *known = *list; *known; known++) {
                is_known |= strcmp(*known, key) == 0;
                spelling_consider(&guess, *known);
            }
        }
        if (!is_known && guess.best)
            json_field_fail(f, key, "is not a known field; did you mean \"%s\"?", guess.best);
        else if (!is_known)
            json_field_fail(f, key, "is not a known field");
    }
}

void config_refuse_unknown(const struct json_fields *f, const char *const *keys)
{
    refuse_unlisted(f, (const char *const *const[]){keys, NULL});
}

const char *config_read_version(const struct json_fields *f, const char *key)
{
    const char *name = json_field_string(f, key, NULL);
    struct error err;
    if (!name || version_check_name(name, &err))
        return name;
    json_field_fail(f, key, "is faulty: %s", err.message);
    return NULL;
}

static void check_own(const struct json_fields *f)
{
    const char *const *lists[MAX_PARTS + 3] = {OWN_KEYS, START_KEYS};
    for (size_t i = 0, n = 2; gateway_parts[i]; i++)
        if (gateway_parts[i]->config_keys)
            lists[n++] = gateway_parts[i]->config_keys;
    json_field_int(f, "format", 1, 1, CONFIG_FORMAT);
    refuse_unlisted(f, lists);
    json_field_string(f, "host", NULL);
    json_field_int(f, "port", 0, 0, UINT16_MAX);
    if (!*json_field_string(f, "state_dir", "."))
        json_field_fail(f, "state_dir", "is empty");
    settings_read(&(struct settings){0}, f);
    discovery_check(f);
}

bool config_check(struct core *c, const json_t *root, struct error *err)
{
    bool ok = stored_format_check_json("the file", root, "format", CONFIG_FORMAT, err);
    const struct json_fields f = {.object = root, .code = ERR_INVALID, .ok = &ok, .err = err};
    check_own(&f);
    for (size_t i = 0; ok && gateway_parts[i]; i++)
        if (gateway_parts[i]->check_config)
            gateway_parts[i]->check_config(c->selves[i], &f);
    return ok || error_prefix(err, "%s", c->shared.config_path ? c->shared.config_path : "the config");
}

void config_apply(struct core *c, json_t *root)
{
    json_t *old = c->config.root;
    struct json_fields f = {
        .object = root, .code = ERR_INVALID, .ok = &(bool){true}, .err = &(struct error){0}};
    struct json_fields flags = f;
    flags.object = c->options->flags;
    c->config.root = root;
    c->config.settings = DEFAULTS;
    settings_read(&c->config.settings, &f);
    settings_read(&c->config.settings, &flags);
    c->balancer.max_requests = c->config.settings.max_requests;
    discovery_sync(c->discovery, clock_seconds());
    for (size_t i = 0; i < c->n_parts; i++)
        if (gateway_parts[i]->apply_config)
            gateway_parts[i]->apply_config(c->selves[i], &f);
    json_decref(old);
}

static void note_start_keys(struct core *c, const json_t *root)
{
    for (const char *const *key = START_KEYS; *key; key++) {
        const json_t *first = json_member(c->options->config, *key), *now = json_member(root, *key);
        if (first != now && !json_equal(first, now))
            decisions_add(&c->shared.decisions, "config", "kept a setting",
                          "a new \"%s\" counts only after a restart", *key);
    }
}

/* Follows links, since Kubernetes changes a mounted file by moving one. */
static bool has_changed(struct core *c)
{
    struct stat now = {0};
    stat(c->shared.config_path, &now);
    const struct stat before = c->config.seen;
    c->config.seen = now;
    return now.st_ino != before.st_ino || now.st_size != before.st_size ||
           now.st_ctim.tv_sec != before.st_ctim.tv_sec || now.st_ctim.tv_nsec != before.st_ctim.tv_nsec;
}

/* With `is_asked` false, a file that says what is in force is passed over in silence. */
static bool reload(struct core *c, const char *why, bool is_asked, struct error *err)
{
    json_t *root = NULL;
    if (S_ISREG(c->config.seen.st_mode) || !c->config.seen.st_mode)
        root = json_read_object(c->shared.config_path, err);
    else /* reading a pipe again would hold up the loop */
        error_set(err, ERR_INVALID, "%s is not a plain file, so it is read only once", c->shared.config_path);
    if (!root || !config_check(c, root, err)) {
        json_decref(root);
        c->config.refusal = *err;
        decisions_add(&c->shared.decisions, "config", "refused the file, and kept the old config", "%s",
                      err->message);
        err->code = ERR_INVALID;
        return false;
    }
    if (is_asked || c->config.refusal.code || !json_equal(root, c->config.root)) {
        decisions_add(&c->shared.decisions, "config", "reloaded the file", "%s", why);
        note_start_keys(c, root);
        config_apply(c, json_incref(root));
    }
    c->config.refusal.code = ERR_NONE;
    json_decref(root);
    return true;
}

bool config_reload(struct core *c, const char *why, struct error *err)
{
    if (!c->shared.config_path)
        return error_set(err, ERR_BUSY, "there is nothing to reload: the gateway was given no --config");
    has_changed(c);
    return reload(c, why, true, err);
}

void config_tick(struct core *c, double now_s)
{
    if (!c->shared.config_path || now_s < c->config.look_at_s)
        return;
    c->config.look_at_s = now_s + LOOK_S;
    if (has_changed(c) && S_ISREG(c->config.seen.st_mode))
        reload(c, "it has changed", false, &(struct error){0});
}
