#include "server/visit.h"

#include "base/clock.h"
#include "base/log.h"

static void record(const struct visit *v, int status)
{
    if (http_call_is_abandoned(v->call))
        status = STATUS_CLIENT_LEFT;
    tallies_add(&v->server->statistics.tallies, v->route, status);
    if (v->is_routine)
        return;
    /* A protocol's error may quote the request, so it is not logged. */
    struct buffer details = {0};
    if (v->usage.prompt_tokens)
        buffer_printf(&details, " prompt=%d cached=%d generated=%d", v->usage.prompt_tokens,
                      v->usage.cached_tokens, v->usage.completion_tokens);
    if (v->handover)
        buffer_printf(&details, " handover=%s", v->handover);
    const bool is_told = status == 503 && v->server->phase == PHASE_FAILED; /* the cause has its own line */
    if (v->remark)
        buffer_printf(&details, " (%s)", is_told ? "a rank has failed" : v->remark);
    log_note("%s %.16s %.100s %d %.3fs%s", http_call_id(v->call), http_call_method(v->call),
             http_call_path(v->call), status, clock_seconds() - http_call_started_s(v->call),
             buffer_text(&details));
    buffer_free(&details);
}

void visit_reply(const struct visit *v, int status, const char *type, const void *body, size_t length)
{
    record(v, status);
    if (status == 429 || status == 503)
        http_call_add_header(v->call, "Retry-After", "1");
    if (v->server->phase == PHASE_DRAINING || v->server->phase == PHASE_FAILED)
        http_call_add_header(v->call, "Connection", "close");
    http_call_add_header(v->call, "X-Content-Type-Options", "nosniff");
    http_call_reply(v->call, status, type, body, length);
}

void visit_refuse(const struct visit *v, int status, const char *message)
{
    struct buffer body = {0};
    api_error_write(&body, v->dialect, status, message, http_call_id(v->call));
    struct visit refused = *v;
    refused.remark = status == 404 ? NULL : message;
    visit_reply(&refused, status, "application/json", body.data, body.length);
    buffer_free(&body);
}

void visit_end_stream(const struct visit *v, int status)
{
    record(v, status);
    http_call_end(v->call);
}

void visit_drop(const struct visit *v, int status)
{
    record(v, status);
    http_call_drop(v->call);
}
