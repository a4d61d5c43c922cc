#include "gateway/routes.h"

#include <string.h>

#include "base/alloc.h"
#include "gateway/admin.h"
#include "gateway/checks.h"
#include "gateway/relay.h"

static const char STOPPING[] = "the gateway is shutting down";

static void serve_health(const struct inquiry *q)
{
    inquiry_reply_json(q, 200, json_pack("{s:s}", "status", "ok"));
}

static void serve_ready(const struct inquiry *q)
{
    struct core *c = q->core;
    if (checks_have_sent(c->checks, http_call_id(q->call)))
        inquiry_refuse(q, 508, "it is this gateway itself");
    else if (c->shared.is_stopping)
        inquiry_refuse(q, 503, STOPPING);
    else if (!balancer_is_ready(&c->balancer, &c->shared.fleet))
        inquiry_refuse(q, 503, "no worker is ready");
    else
        inquiry_reply_json(q, 200, json_pack("{s:s}", "status", "ready"));
}

static void serve_metrics(const struct inquiry *q)
{
    struct buffer text = {0};
    gateway_write_metrics(&text, q->core);
    inquiry_reply(q, 200, METRICS_CONTENT_TYPE, text.data, text.length);
    buffer_free(&text);
}

static const struct web_file *find_file(const char *path)
{
    const struct web_file *file = NULL;
    for (const struct gateway_part *const *part = gateway_parts; *part && !file; part++)
        file = (*part)->find_file ? (*part)->find_file(path) : NULL;
    return file;
}

static void serve_file(const struct inquiry *q)
{
    const struct web_file *file = find_file(http_call_path(q->call));
    web_file_add_headers(q->call);
    inquiry_reply(q, 200, file->content_type, file->bytes, file->length);
}

enum guard { OPEN, KEY, TOKEN };

/* The first that matches counts. What is not here, such as a worker's /trace and /handover, is out of reach.
 */
static const struct route {
    const char *path; /* one that ends in "/" takes all below it, but for "/" itself */
    void (*serve)(const struct inquiry *q);
    enum guard guard;
    bool is_page; /* it takes only GET, and is not logged */
    enum api api;
} routes[] = {{"/health", serve_health, OPEN, true, API_OTHER},
              {"/ready", serve_ready, OPEN, true, API_OTHER},
              {"/metrics", serve_metrics, KEY, true, API_OTHER},
              {"/admin/", admin_serve, TOKEN, false, API_OTHER},
              {"/v1/chat/completions", gateway_relay, KEY, false, API_COMPLETIONS},
              {"/v1/completions", gateway_relay, KEY, false, API_COMPLETIONS},
              {"/v1/responses", gateway_relay, KEY, false, API_RESPONSES},
              {"/v1/messages", gateway_relay, KEY, false, API_MESSAGES},
              {"/v1/responses/", gateway_relay, KEY, false, API_OTHER},
              {"/v1/messages/", gateway_relay, KEY, false, API_OTHER},
              {"/v1/models", gateway_relay, KEY, false, API_OTHER},
              {"/v1/", gateway_relay, KEY, false, API_OTHER},
              {"/tokenize", gateway_relay, KEY, false, API_OTHER},
              {"/detokenize", gateway_relay, KEY, false, API_OTHER},
              {"/web/", gateway_relay, OPEN, true, API_OTHER},
              {"/", gateway_relay, OPEN, true, API_OTHER}},
  own_file = {"/status", serve_file, OPEN, true, API_OTHER};

/* A proxy behind us might resolve a ".." and so reach what we do not offer. */
static bool climbs(const char *path)
{
    for (const char *dots = path; (dots = strstr(dots, "..")); dots++)
        if (dots > path && strchr("/\\", dots[-1]) && strchr("/\\;", dots[2]))
            return true;
    return false;
}

static const struct route *find_route(const char *path)
{
    if (find_file(path))
        return &own_file;
    for (size_t i = 0; i < COUNT_OF(routes) && !climbs(path); i++) {
        const size_t length = strlen(routes[i].path);
        const bool takes_more = length > 1 && routes[i].path[length - 1] == '/';
        if (strncmp(routes[i].path, path, length) == 0 && (takes_more || !path[length]))
            return &routes[i];
    }
    return NULL;
}

static bool has_method(const struct http_call *call, const char *method)
{
    return strcmp(http_call_method(call), method) == 0;
}

static struct inquiry inquiry_of(struct core *c, struct http_call *call, const struct route *route)
{
    const bool is_anthropic = http_call_header(call, "Anthropic-Version") ||
                              (route && strncmp(route->path, "/v1/messages", strlen("/v1/messages")) == 0);
    return (struct inquiry){.core = c,
                            .call = call,
                            .route = route ? route->path : "other",
                            .dialect = is_anthropic ? DIALECT_ANTHROPIC : DIALECT_OPENAI,
                            .api = route && has_method(call, "POST") ? route->api : API_OTHER};
}

/* Returns 200, or the status of a refusal. */
static int judge(struct core *c, struct http_call *call, struct error *err)
{
    const struct route *route = find_route(http_call_path(call));
    if (!access_check_site(&c->options->access, call, err))
        return 403;
    if (access_is_preflight(call))
        return 200;
    if (!route) {
        access_refuse_path(call, err);
        return 404;
    }
    const bool is_get = has_method(call, "GET") || has_method(call, "HEAD");
    if (!is_get && (route->is_page || !(has_method(call, "POST") || has_method(call, "DELETE")))) {
        const char *allowed = route->is_page ? "GET, HEAD" : "GET, HEAD, POST, DELETE";
        http_call_add_header(call, "Allow", allowed);
        error_set(err, ERR_INVALID, "%.200s takes only %s", http_call_path(call), allowed);
        return 405;
    }
    if (route->guard == TOKEN)
        return admin_judge(c, call, err);
    if (route->guard == KEY && !access_check_key(&c->options->access, call, err))
        return 401;
    if (route->serve == gateway_relay && c->shared.is_stopping) {
        error_set(err, ERR_BUSY, STOPPING);
        return 503;
    }
    return 200;
}

static void refuse(void *context, struct http_call *call, int status, const char *message)
{
    struct core *c = context;
    const struct inquiry q = inquiry_of(c, call, find_route(http_call_path(call)));
    access_add_headers(&c->options->access, call);
    if (status == 401)
        http_call_add_header(call, "WWW-Authenticate", "Bearer");
    inquiry_refuse(&q, status, message);
}

static bool admit(void *context, struct http_call *call)
{
    struct error err;
    const int status = judge(context, call, &err);
    if (status != 200)
        refuse(context, call, status, err.message);
    return status == 200;
}

static void serve(void *context, struct http_call *call)
{
    struct core *c = context;
    const struct route *route = find_route(http_call_path(call));
    struct inquiry q = inquiry_of(c, call, route);
    const bool is_preflight = !route || access_is_preflight(call);
    access_add_headers(&c->options->access, call);
    q.is_routine = is_preflight || route->is_page || (route->guard == TOKEN && has_method(call, "GET"));
    if (is_preflight)
        inquiry_reply(&q, 204, NULL, NULL, 0);
    else
        route->serve(&q);
}

struct http_handlers gateway_handlers(struct core *c)
{
    return (struct http_handlers){admit, serve, refuse, c};
}
