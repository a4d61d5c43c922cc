#include "server/routes.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "net/fleet_wire.h"
#include "server/handover/dispatch.h"
#include "server/relay.h"
#include "server/tracing.h"
#include "server/web/web.h"

static void reply_status(const struct visit *v, const char *body)
{
    visit_reply(v, 200, "application/json", body, strlen(body));
}

static void serve_health(const struct visit *v)
{
    if (v->server->phase == PHASE_FAILED)
        visit_refuse(v, 503, why_not_ready(v->server));
    else
        reply_status(v, "{\"status\":\"ok\"}");
}

static void serve_report(const struct visit *v)
{
    json_t *reply = json_pack("{s:s, s:o}", "status", "ready", "report", statistics_report(v->server));
    char *text = json_dumps(reply, JSON_COMPACT);
    reply_status(v, text);
    free(text);
    json_decref(reply);
}

static void serve_ready(const struct visit *v)
{
    if (why_not_ready(v->server))
        visit_refuse(v, 503, why_not_ready(v->server));
    else if (http_call_header(v->call, FIGURES_HEADER) &&
             access_check_key(&v->server->options->access, v->call, &(struct error){0}))
        serve_report(v);
    else
        reply_status(v, "{\"status\":\"ready\"}");
}

static void serve_metrics(const struct visit *v)
{
    struct buffer text = {0};
    statistics_write(&text, v->server);
    visit_reply(v, 200, METRICS_CONTENT_TYPE, text.data, text.length);
    buffer_free(&text);
}

static void serve_file(const struct visit *v)
{
    const struct web_file *file = web_find(http_call_path(v->call));
    web_file_add_headers(v->call);
    visit_reply(v, 200, file->content_type, file->bytes, file->length);
}

/* What the server answers by itself, to GET. */
static const struct page {
    const char *path;
    bool is_public;
    void (*serve)(const struct visit *v);
} pages[] = {{"/health", true, serve_health},
             {"/ready", true, serve_ready},
             {"/metrics", false, serve_metrics},
             {"/trace", false, tracing_start}},
  web_page = {"/", true, serve_file};

/* At most one of `page`, `endpoint` and `is_handover` is set. */
struct destination {
    struct visit visit;
    const struct page *page;
    const struct endpoint *endpoint;
    bool is_handover;
    char allowed[64]; /* the methods that the path takes; empty if it is unknown */
};

static bool path_matches(const char *pattern, const char *path)
{
    const size_t length = strlen(pattern);
    return strncmp(pattern, path, length) == 0 && (pattern[length - 1] == '/' || !path[length]);
}

/* Notes that the path takes this method, and returns whether the call has it. */
static bool offer(struct destination *d, const char *method)
{
    const bool is_get = strcmp(method, "GET") == 0;
    const size_t used = strlen(d->allowed);
    snprintf(d->allowed + used, sizeof d->allowed - used, "%s%s%s", used ? ", " : "", method,
             is_get ? ", HEAD" : "");
    const char *asked = http_call_method(d->visit.call);
    return strcmp(asked, method) == 0 || (is_get && strcmp(asked, "HEAD") == 0);
}

static struct destination find_destination(struct server *s, struct http_call *call)
{
    const char *path = http_call_path(call);
    struct destination d = {.visit = {.server = s, .call = call, .route = "other"}};
    if (http_call_header(call, "Anthropic-Version"))
        d.visit.dialect = DIALECT_ANTHROPIC;

    const struct page *page = web_find(path) ? &web_page : NULL;
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        if (strcmp(pages[i].path, path) == 0)
            page = &pages[i];
    if (page) {
        d.visit.route = page->path;
        d.page = offer(&d, "GET") ? page : NULL;
    }
    if (path_matches(HANDOVER_PREFIX, path)) {
        d.visit.route = HANDOVER_PREFIX;
        d.is_handover = offer(&d, "GET") || offer(&d, "POST");
    }
    for (const struct endpoint *const *e = endpoints; *e && !page && !d.endpoint; e++) {
        if (!path_matches((*e)->path, path))
            continue;
        d.visit.route = (*e)->path;
        if ((*e)->dialect != DIALECT_OPENAI)
            d.visit.dialect = (*e)->dialect;
        d.endpoint = offer(&d, (*e)->method) ? *e : NULL;
    }
    return d;
}

/* Returns 200, or the status of a refusal. */
static int judge(const struct destination *d, struct error *err)
{
    struct server *s = d->visit.server;
    struct http_call *call = d->visit.call;
    if (!access_check_site(&s->options->access, call, err))
        return 403;
    if (access_is_preflight(call))
        return 200;
    if (!*d->allowed) {
        access_refuse_path(call, err);
        return 404;
    }
    if (d->is_handover)
        return dispatch_judge(s, call, err);
    if (!d->page && !d->endpoint) {
        http_call_add_header(call, "Allow", d->allowed);
        error_set(err, ERR_INVALID, "%.200s takes only %s", http_call_path(call), d->allowed);
        return 405;
    }
    if (!(d->page && d->page->is_public) && !access_check_key(&s->options->access, call, err)) {
        http_call_add_header(call, "WWW-Authenticate", "Bearer");
        return 401;
    }
    if (d->endpoint && why_not_ready(s)) {
        error_set(err, ERR_BUSY, "%s", why_not_ready(s));
        return 503;
    }
    return 200;
}

static void refuse(void *context, struct http_call *call, int status, const char *message)
{
    struct server *s = context;
    struct destination d = find_destination(s, call);
    access_add_headers(&s->options->access, call);
    /* A decode server asks again and again while this one loads. */
    d.visit.is_routine = d.is_handover && status == 503 && strcmp(http_call_method(call), "GET") == 0;
    visit_refuse(&d.visit, status, message);
}

static bool admit(void *context, struct http_call *call)
{
    notice_failure(context);
    const struct destination d = find_destination(context, call);
    struct error err;
    const int status = judge(&d, &err);
    if (status != 200)
        refuse(context, call, status, err.message);
    return status == 200;
}

static void serve(void *context, struct http_call *call)
{
    struct server *s = context;
    struct destination d = find_destination(s, call);
    access_add_headers(&s->options->access, call);
    d.visit.is_routine = !d.endpoint && !d.is_handover;
    if (d.endpoint && d.endpoint->flag_header)
        http_call_add_header(call, d.endpoint->flag_header, "true");
    if (d.endpoint)
        relay_start(&d.visit, d.endpoint);
    else if (d.is_handover)
        dispatch_start(&d.visit);
    else if (d.page)
        d.page->serve(&d.visit);
    else
        visit_reply(&d.visit, 204, NULL, NULL, 0); /* a preflight */
}

struct http_handlers routes_handlers(struct server *s)
{
    return (struct http_handlers){admit, serve, refuse, s};
}
