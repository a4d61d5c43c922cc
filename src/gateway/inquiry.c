#include "gateway/inquiry.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"

static void record(const struct inquiry *q, int status)
{
    tallies_add(&q->core->statistics.tallies, q->route, status);
    if (!q->is_routine)
        log_note("%s %.16s %.100s %d %.3fs%s%s", http_call_id(q->call), http_call_method(q->call),
                 http_call_path(q->call), status, clock_seconds() - http_call_started_s(q->call),
                 q->remark ? " " : "", q->remark ? q->remark : "");
}

void inquiry_reply(const struct inquiry *q, int status, const char *type, const void *body, size_t length)
{
    record(q, status);
    if (q->core->shared.is_stopping)
        http_call_add_header(q->call, "Connection", "close");
    http_call_add_header(q->call, "X-Content-Type-Options", "nosniff");
    http_call_reply(q->call, status, type, body, length);
}

void inquiry_reply_json(const struct inquiry *q, int status, json_t *body)
{
    char *text = json_dumps(body, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(body);
    http_call_add_header(q->call, "Cache-Control", "no-store");
    if (text)
        inquiry_reply(q, status, "application/json", text, strlen(text));
    else
        inquiry_refuse(q, 500, "the reply could not be written as JSON");
    free(text);
}

void inquiry_refuse(const struct inquiry *q, int status, const char *message)
{
    struct buffer body = {0};
    api_error_write(&body, q->dialect, status, message, http_call_id(q->call));
    if (status == 429 || status == 503)
        http_call_add_header(q->call, "Retry-After", "1");
    struct inquiry refused = *q;
    if (!q->remark && status != 404)
        refused.remark = message;
    inquiry_reply(&refused, status, "application/json", body.data, body.length);
    buffer_free(&body);
}

void inquiry_end_stream(const struct inquiry *q, int status)
{
    record(q, status);
    http_call_end(q->call);
}

void inquiry_drop(const struct inquiry *q, int status)
{
    record(q, status);
    http_call_drop(q->call);
}
