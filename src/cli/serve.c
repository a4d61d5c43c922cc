/* `cairn serve`: turns flags into the server's options. */
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/listen_flags.h"
#include "net/fleet_wire.h"
#include "net/url.h"
#include "server/handover/peers.h"
#include "server/server.h"
#include "server/statistics.h"

enum { DEFAULT_FETCH_BYTES = 64 << 20 };

static const struct flag serve_flags[] = {
    {"model-name", "NAME", "what clients see (default: the hub name or the folder's)"},
    {"version-name", "NAME", "its version, for a gateway (default: CAIRN_VERSION_NAME)"},
    {"text-only", NULL, "leave the vision tower out, and refuse images"},
    {"request-memory", "SIZE", "for requests being read (default: up to an eighth of the memory)"},
    {"fetch-hosts", "LIST", "hosts from which a request's URLs are fetched (default: none)"},
    {"fetch-size", "SIZE", "the most that one request may fetch (default: 64M)"},
    {"fetch-timeout", "X", "seconds that one request may spend fetching (default: 20)"},
    {"keep-alive", "X", "seconds of silence before a stream gets an empty event (default: 10)"},
    {"max-sequences", "N", "sequences that run at once (default: 32)"},
    {"max-queue", "N", "sequences that may wait; more get status 429 (default: 256)"},
    {"cache-tokens", "N", "tokens that the cache holds in memory"},
    {"snapshot-memory", "SIZE", "for snapshots of recurrent state"},
    {"cache-dir", "FOLDER", "keep the prefix cache on disk too, and across restarts"},
    {"cache-dir-size", "SIZE", "the most to keep there (default: 64G)"},
    {0},
};

static const struct flag handover_flags[] = {
    {"role", "prefill|decode", "prefill prompts for other servers, or have them prefilled by others"},
    {"prefill", "URL", "a decode server's prefill server; repeat it, or list several with commas"},
    {"handover-key", "KEY", "their shared secret (default: CAIRN_HANDOVER_KEY, or the API key)"},
    {"handover-tokens", "N", "the fewest uncached tokens for which a decode server asks (default: 32)"},
    {"handover-timeout", "X", "seconds that the other server may stall (default: 30)"},
    {0},
};

static void print_address(const char *url, const struct service *service)
{
    (void)service;
    printf("cairn is ready at %s\n", url);
    fflush(stdout);
}

static void print_address_as_json(const char *url, const struct service *service)
{
    const struct budget *b = &service->budget;
    const struct layout *l = &b->layout;
    const struct capacity c = capacity_of(b);
    print_json(json_pack("{s:s, s:i, s:I, s:i, s:{s:i, s:i, s:i, s:i, s:i}}", "url", url, "context_tokens",
                         b->context_tokens, "cache_tokens", (json_int_t)c.cache_tokens, "sequences",
                         c.n_sequences, "layout", "tp", l->tp, "pp", l->pp, "ep", l->ep, "dp", l->dp, "cp",
                         l->cp));
    fflush(stdout);
}

/* A folder goes by its last name: clients have no business with the path. A link keeps its own, since it
 * may lead to a folder that is named by a hash. */
static void choose_name(struct buffer *out, const char *model, const char *given)
{
    char *path = xstrdup(model), *resolved = NULL;
    const char *name = given ? given : folder_exists(model) ? basename(path) : model;
    if (!given && !name[strspn(name, ".")] && (resolved = realpath(model, NULL)))
        name = basename(resolved);
    buffer_add_text(out, "");
    utf8_add_repaired(out, name, strlen(name), false);
    free(resolved);
    free(path);
}

static void read_limits(struct server_options *o, const struct json_fields *f)
{
    o->service = service_options_read_serving(f);
    o->request_bytes = json_field_size(f, "request_memory", 0);
    o->fetch.hosts = json_string_value(json_member(f->object, "fetch_hosts"));
    o->fetch.most_bytes = json_field_size(f, "fetch_size", DEFAULT_FETCH_BYTES);
    o->fetch.timeout_s = json_field_number(f, "fetch_timeout", 20, 0.1, DAY_S);
    o->keep_alive_s = json_field_number(f, "keep_alive", 10, 0.01, DAY_S);
    o->handover.role = 1 + json_field_choice(f, "role", -1, (const char *const[]){"prefill", "decode", NULL});
    o->handover.least_tokens = (int)json_field_int(f, "handover_tokens", 32, 1, INT32_MAX);
    o->handover.timeout_s = json_field_number(f, "handover_timeout", 30, 0.1, DAY_S);
}

static bool read_version(struct server_options *o, const struct arguments *args, struct error *err)
{
    const char *name = flag_text(args, "version-name");
    o->version_name = name ? name : environment_or("CAIRN_VERSION_NAME", NULL);
    if (!o->version_name || version_check_name(o->version_name, err))
        return true;
    err->code = ERR_USAGE;
    return error_prefix(err, name ? "--version-name" : "CAIRN_VERSION_NAME");
}

/* A message never repeats the URL, which may hold a password. */
static bool add_peer(struct handover_options *o, const char *url, bool may_leave_loopback, struct error *err)
{
    if (peers_find(o, url) >= 0)
        return true;
    if (o->n_urls == MAX_PEERS)
        return error_set(err, ERR_USAGE, "--prefill may name at most %d servers", MAX_PEERS);
    char *base = url_base(url);
    if (!base)
        return error_set(err, ERR_USAGE,
                         "--prefill takes URLs such as http://10.0.0.2:8080, without a user or a query");
    o->urls[o->n_urls++] = base;
    return may_leave_loopback || url_is_loopback(base) ||
           error_set(err, ERR_USAGE,
                     "with --prefill %s anyone on the way there could forge a prompt's cache; set "
                     "--handover-key or CAIRN_HANDOVER_KEY, or pass --allow-no-key",
                     base);
}

static bool read_peers(struct handover_options *o, const struct arguments *args, struct error *err)
{
    const bool may_leave_loopback = *o->secret || flag_text(args, "allow-no-key");
    json_t *urls = flag_list(args, "prefill");
    bool ok = true;
    for (size_t i = 0; i < json_array_size(urls) && ok; i++)
        ok = add_peer(o, json_string_value(json_array_get(urls, i)), may_leave_loopback, err);
    json_decref(urls);
    return ok &&
           (o->n_urls > 0 || o->takes_vouchers ||
            error_set(
                err, ERR_USAGE,
                "--role decode needs --prefill URL, or a --handover-key with which a gateway names them"));
}

/* A prefill server beyond loopback has met the rule for the API key, which is also its secret's fallback. */
static bool read_handover(struct handover_options *o, const char *api_key, const struct arguments *args,
                          struct error *err)
{
    static const char *const decoder_flags[] = {"prefill", "handover-tokens"};
    for (size_t i = 0; i < COUNT_OF(decoder_flags); i++)
        if (o->role != HANDOVER_DECODE && flag_text(args, decoder_flags[i]))
            return error_set(err, ERR_USAGE, "--%s needs --role decode", decoder_flags[i]);
    for (const struct flag *flag = handover_flags; flag->name; flag++)
        if (o->role == HANDOVER_NONE && flag_text(args, flag->name))
            return error_set(err, ERR_USAGE, "--%s needs --role prefill or --role decode", flag->name);
    const char *key = flag_text(args, "handover-key");
    if (key && !*key)
        return error_set(err, ERR_USAGE, "--handover-key is empty");
    o->secret = key ? key : environment_or("CAIRN_HANDOVER_KEY", api_key ? api_key : "");
    o->takes_vouchers = *o->secret && (!api_key || strcmp(o->secret, api_key) != 0);
    return o->role != HANDOVER_DECODE || read_peers(o, args, err);
}

static bool serve(const struct arguments *args, struct error *err)
{
    struct flag_fields f;
    flag_fields_open(&f, &serve_command, args, err);
    struct buffer name = {0};
    choose_name(&name, args->operands[0], flag_text(args, "model-name"));
    struct server_options options = {.model = args->operands[0],
                                     .model_name = name.data,
                                     .on_ready = args->json ? print_address_as_json : print_address};
    read_limits(&options, &f.fields);
    bool has_threads = false;
    const bool ok = listen_flags_read(&f, &options.http, &options.access, &options.drain_s) &&
                    fetch_check_rules(&options.fetch, err) && read_version(&options, args, err) &&
                    read_handover(&options.handover, options.access.key, args, err) &&
                    server_run(&options, &has_threads, err);
    if (has_threads && !ok)
        log_error("%s", err->message);
    if (has_threads)
        _exit(ok ? EXIT_SUCCESS : EXIT_FAILURE);
    for (int i = 0; i < options.handover.n_urls; i++)
        free(options.handover.urls[i]);
    buffer_free(&name);
    flag_fields_close(&f);
    return ok;
}

const struct command serve_command = {
    .name = "serve",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Serve a model over OpenAI's and Anthropic's APIs, and a web page",
    .flags = {listen_flags, serve_flags, handover_flags, draft_flags, model_flags},
    .run = serve,
};
