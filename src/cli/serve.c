/* `cairn serve`: turns flags into the server's options. */
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/model_flags.h"
#include "net/url.h"
#include "server/handover/peers.h"
#include "server/server.h"
#include "server/statistics.h"

enum { DEFAULT_PORT = 8080, DEFAULT_FETCH_BYTES = 64 << 20, DAY_S = 86400 };

static const struct flag serve_flags[] = {
    {"host", "ADDRESS", "where to listen (default: 127.0.0.1)"},
    {"port", "N", "default: 8080; 0 takes any free one"},
    {"api-key", "KEY", "the key that clients must send (default: CAIRN_API_KEY)"},
    {"allow-no-key", NULL, "listen, or hand over, beyond loopback although there is no key"},
    {"allow-origin", "LIST", "origins whose web pages may call the server, or *"},
    {"allow-host", "LIST", "other names by which a keyless server on loopback is reached"},
    {"tls-cert", "FILE", "serve HTTPS with this PEM certificate chain"},
    {"tls-key", "FILE", "its private key (default: in the same file)"},
    {"model-name", "NAME", "what clients see (default: the hub name or the folder's)"},
    {"text-only", NULL, "leave the vision tower out, and refuse images"},
    {"max-body", "SIZE", "the largest request body (default: 128M)"},
    {"request-memory", "SIZE", "for requests being read (default: up to an eighth of the memory)"},
    {"fetch-hosts", "LIST", "hosts from which a request's URLs are fetched (default: none)"},
    {"fetch-size", "SIZE", "the most that one request may fetch (default: 64M)"},
    {"fetch-timeout", "X", "seconds that one request may spend fetching (default: 20)"},
    {"keep-alive", "X", "seconds of silence before a stream gets an empty event (default: 10)"},
    {"idle-timeout", "X", "seconds that a client may neither send nor read (default: 75)"},
    {"drain-timeout", "X", "seconds for replies to finish after SIGTERM (default: 25)"},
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
    o->http.max_body_bytes = json_field_size(f, "max_body", DEFAULT_BODY_BYTES);
    o->request_bytes = json_field_size(f, "request_memory", 0);
    o->fetch.most_bytes = json_field_size(f, "fetch_size", DEFAULT_FETCH_BYTES);
    o->fetch.timeout_s = json_field_number(f, "fetch_timeout", 20, 0.1, DAY_S);
    o->keep_alive_s = json_field_number(f, "keep_alive", 10, 0.01, DAY_S);
    o->http.idle_s = json_field_number(f, "idle_timeout", 75, 0.1, DAY_S);
    o->drain_s = json_field_number(f, "drain_timeout", 25, 0, DAY_S);
    o->handover.role = 1 + json_field_choice(f, "role", -1, (const char *const[]){"prefill", "decode", NULL});
    o->handover.least_tokens = (int)json_field_int(f, "handover_tokens", 32, 1, INT32_MAX);
    o->handover.timeout_s = json_field_number(f, "handover_timeout", 30, 0.1, DAY_S);
}

static bool read_access(struct server_options *o, const struct arguments *args, int port, struct error *err)
{
    const char *host = flag_text(args, "host"), *key = flag_text(args, "api-key");
    const char *tls_key = flag_text(args, "tls-key");
    o->http.tls_chain = flag_text(args, "tls-cert");
    o->http.tls_key = tls_key ? tls_key : o->http.tls_chain;
    if (tls_key && !o->http.tls_chain)
        return error_set(err, ERR_USAGE, "--tls-key needs --tls-cert");
    o->access = (struct access){.key = key ? key : environment_or("CAIRN_API_KEY", NULL),
                                .origins = flag_text(args, "allow-origin"),
                                .hosts = flag_text(args, "allow-host"),
                                .own_host = host};
    o->fetch.hosts = flag_text(args, "fetch-hosts");
    if (!access_check_settings(&o->access, err) || !fetch_check_rules(&o->fetch, err) ||
        !address_resolve(&o->http.address, host ? host : "127.0.0.1", port, err))
        return false;

    const bool is_loopback = address_is_loopback(&o->http.address);
    if (!is_loopback && !o->access.key && !flag_text(args, "allow-no-key"))
        return error_set(
            err, ERR_USAGE,
            "with --host %s anyone who can reach this machine could use the model; set --api-key "
            "or CAIRN_API_KEY, or pass --allow-no-key",
            host);
    /* A page that has rebound its name still lacks the key; and a public server has names unknown to it. */
    if (!o->access.hosts && (o->access.key || !is_loopback))
        o->access.hosts = "*";
    return true;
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
    bool ok = true;
    for (size_t i = 0; i < json_array_size(args->mentions) && ok; i++) {
        const json_t *mention = json_array_get(args->mentions, i);
        if (!json_is_text(json_array_get(mention, 0), "prefill"))
            continue;
        char *list = xstrdup(json_string_value(json_array_get(mention, 1)));
        for (char *rest = list, *url; ok && (url = strsep(&rest, ", "));)
            ok = !*url || add_peer(o, url, may_leave_loopback, err);
        free(list);
    }
    return ok && (o->n_urls > 0 || error_set(err, ERR_USAGE, "--role decode needs --prefill URL"));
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
    const int port = (int)json_field_int(&f.fields, "port", DEFAULT_PORT, 0, UINT16_MAX);
    bool has_threads = false;
    const bool ok = flag_fields_check(&f) && read_access(&options, args, port, err) &&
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
    .flags = {serve_flags, handover_flags, draft_flags, model_flags},
    .run = serve,
};
