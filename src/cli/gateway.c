/* `cairn gateway`: turns flags into the gateway's options. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "cli/listen_flags.h"
#include "gateway/config.h"
#include "gateway/fleet.h"
#include "gateway/gateway.h"

enum { DEFAULT_REQUEST_BYTES = 1 << 30 };

static const struct flag gateway_flags[] = {
    {"worker", "URL", "a replica; repeat it, or list several with commas"},
    {"prefill", "URL", "the same, for a prefill server that does not say its role"},
    {"decode", "URL", "the same, for a decode server that does not say its role"},
    {"worker-dns", "URL", "a replica at each address that the URL's host has"},
    {"config", "FILE", "workers, rollouts and scaling, in JSON; it is reloaded when it changes"},
    {"state-dir", "FOLDER", "for what must outlast a restart (default: the config's path and .state)"},
    {"admin-token", "TOKEN", "turns the admin API on (default: CAIRN_ADMIN_TOKEN)"},
    {"worker-key", "KEY", "the workers' API key (default: CAIRN_WORKER_KEY, or the API key)"},
    {"handover-key", "KEY", "vouches for prefill servers (default: CAIRN_HANDOVER_KEY)"},
    {"health-interval", "X", "seconds between a replica's checks (default: 1)"},
    {"health-timeout", "X", "seconds for a check, or a connection (default: 5)"},
    {"stall-timeout", "X", "seconds of silence after which a stream is given up (default: 120)"},
    {"dns-interval", "X", "seconds between lookups (default: 5)"},
    {"max-requests", "N", "requests that fill a replica which gives no report (default: 32)"},
    {"request-memory", "SIZE", "for requests' bodies and unsent replies (default: 1G)"},
    {0},
};

static void print_address(const char *url)
{
    printf("cairn's gateway is at %s\n", url);
    fflush(stdout);
}

static void print_address_as_json(const char *url)
{
    print_json(json_pack("{s:s}", "url", url));
    fflush(stdout);
}

/* Gives the flags a list of workers in the config's form. */
static bool list_workers(struct flag_fields *f, const struct arguments *args, struct error *err)
{
    static const struct {
        const char *flag, *key, *pool;
    } kinds[] = {{"prefill", "url", "prefill"},
                 {"decode", "url", "decode"},
                 {"worker", "url", NULL},
                 {"worker-dns", "dns", NULL}};
    json_t *workers = json_array();
    json_object_set_new(f->object, "workers", workers);
    bool ok = true;
    for (size_t k = 0; k < COUNT_OF(kinds) && ok; k++) {
        json_t *urls = flag_list(args, kinds[k].flag);
        for (size_t i = 0; i < json_array_size(urls) && ok; i++) {
            char *url = replica_url(json_string_value(json_array_get(urls, i)), err);
            if (url)
                json_array_append_new(workers,
                                      json_pack("{s:s, s:s*}", kinds[k].key, url, "pool", kinds[k].pool));
            ok = url || error_prefix(err, "--%s", kinds[k].flag);
            free(url);
        }
        json_decref(urls);
    }
    if (!ok)
        err->code = ERR_USAGE;
    return ok;
}

/* A faulty one is left for the config's own check, whose message names the file. */
static void take_from_config(struct flag_fields *f, const json_t *config)
{
    json_t *host = json_member(config, "host"), *port = json_member(config, "port");
    const double number = json_is_number(port) ? json_number_value(port) : -1;
    if (json_is_string(host) && !json_member(f->object, "host"))
        json_object_set(f->object, "host", host);
    if (number >= 0 && number <= UINT16_MAX && !json_member(f->object, "port"))
        json_object_set_new(f->object, "port", json_integer((json_int_t)number));
}

static const char *secret_of(const struct arguments *args, const char *flag, const char *variable,
                             const char *fallback)
{
    return flag_text(args, flag) ? flag_text(args, flag) : environment_or(variable, fallback);
}

static bool is_same(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static bool read_secrets(struct gateway_options *o, const struct arguments *args, struct error *err)
{
    o->admin_token = secret_of(args, "admin-token", "CAIRN_ADMIN_TOKEN", NULL);
    o->worker_key = secret_of(args, "worker-key", "CAIRN_WORKER_KEY", o->access.key);
    o->handover_key = secret_of(args, "handover-key", "CAIRN_HANDOVER_KEY", NULL);
    if (is_same(o->admin_token, o->access.key) || is_same(o->admin_token, o->worker_key))
        return error_set(err, ERR_USAGE, "the admin token must not be an API key, which clients may have");
    if (is_same(o->handover_key, ""))
        return error_set(err, ERR_USAGE, "--handover-key is empty");
    return access_check_key_form(o->admin_token, "the admin token", err) &&
           access_check_key_form(o->worker_key, "the workers' key", err);
}

/* The config's own `state_dir` counts from the config's folder. The caller frees the result. */
static char *choose_state_dir(const struct gateway_options *o, const char *flag)
{
    const char *own = json_string_value(json_member(o->config, "state_dir"));
    if (flag || !o->config_path)
        return flag ? xstrdup(flag) : NULL;
    if (!own)
        return xasprintf("%s.state", o->config_path);
    const char *slash = *own == '/' ? NULL : strrchr(o->config_path, '/');
    return xasprintf("%.*s%s", slash ? (int)(slash + 1 - o->config_path) : 0, o->config_path, own);
}

static bool read_options(struct gateway_options *o, struct flag_fields *f, const struct arguments *args,
                         struct error *err)
{
    if (is_same(flag_text(args, "state-dir"), ""))
        return error_set(err, ERR_USAGE, "--state-dir is empty");
    if (!(o->config = o->config_path ? json_read_object(o->config_path, err) : json_object()))
        return false;
    take_from_config(f, o->config);
    settings_read(&(struct settings){0}, &f->fields);
    o->request_bytes = json_field_size(&f->fields, "request_memory", DEFAULT_REQUEST_BYTES);
    if (!listen_flags_read(f, &o->http, &o->access, &o->drain_s) || !read_secrets(o, args, err) ||
        !list_workers(f, args, err))
        return false;
    return o->config_path || o->admin_token || json_array_size(json_member(f->object, "workers")) ||
           error_set(err, ERR_USAGE, "the gateway would have no workers; give --worker URL or --config FILE");
}

static bool run_gateway(const struct arguments *args, struct error *err)
{
    struct flag_fields f;
    flag_fields_open(&f, &gateway_command, args, err);
    struct gateway_options options = {.config_path = flag_text(args, "config"),
                                      .flags = f.object,
                                      .on_ready = args->json ? print_address_as_json : print_address};
    bool ok = read_options(&options, &f, args, err);
    char *state_dir = choose_state_dir(&options, flag_text(args, "state-dir"));
    options.state_dir = state_dir;
    ok = ok && gateway_run(&options, err);
    free(state_dir);
    json_decref(options.config);
    flag_fields_close(&f);
    return ok;
}

const struct command gateway_command = {
    .name = "gateway",
    .operands = "",
    .summary = "Balance conversations over replicas, roll out versions, and scale",
    .flags = {gateway_flags, listen_flags},
    .run = run_gateway,
};
