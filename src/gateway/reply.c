#include "gateway/reply.h"

#include <string.h>

#include "base/alloc.h"
#include "base/json_repaired.h"

static const char *const CLOSING_TYPES[] = {"message_stop", "response.completed", "response.incomplete",
                                            NULL};
static const char *const ERROR_TYPES[] = {"error", "response.failed", NULL};

static void read_id(struct reply *r, struct span response)
{
    if (r->api != API_RESPONSES || *r->response_id)
        return;
    const struct span id = skim_unquote(skim_member(response, "id"));
    if (span_length(id) && span_length(id) < sizeof r->response_id)
        memcpy(r->response_id, id.at, span_length(id));
}

/* In OpenAI's first form, which is all that other servers can be relied on for. */
static void read_usage(struct reply *r, struct span usage)
{
    const int64_t prompt = skim_count(skim_member(usage, "prompt_tokens"));
    const int64_t generated = skim_count(skim_member(usage, "completion_tokens"));
    const int64_t cached =
        skim_count(skim_member(skim_member(usage, "prompt_tokens_details"), "cached_tokens"));
    if (r->has_figures || prompt < 0 || generated < 0)
        return;
    r->figures = (struct figures){0, prompt, MIN(MAX(cached, 0), prompt), generated, 0, 0};
    r->has_usage = true;
}

void reply_read_body(struct reply *r, const struct buffer *body)
{
    const struct span all = skim_text(buffer_text(body), body->length);
    read_id(r, all);
    if (!r->has_figures)
        read_usage(r, skim_member(all, "usage"));
}

static bool has_text(struct span choice)
{
    struct span rest = skim_enter(skim_member(choice, "delta")), key, value;
    while (skim_next(&rest, &key) && skim_next(&rest, &value))
        if (!skim_is(key, "role") && !skim_is_empty(value))
            return true;
    return !skim_is_empty(skim_member(choice, "text"));
}

static bool is_delta(struct span type)
{
    const size_t length = strlen("delta\"");
    return span_length(type) > length &&
           span_starts_with((struct span){type.end - length, type.end}, "delta\"");
}

static void read_data(struct reply *r, struct span data)
{
    r->is_over |= span_starts_with(data, "[DONE]");
    struct span rest = skim_kind(data) == '{' ? skim_enter(data) : (struct span){0}, usage = {0}, key, value;
    bool brings_text = false;
    while (skim_next(&rest, &key) && skim_next(&rest, &value)) {
        if (skim_is(key, "choices")) {
            brings_text = has_text(skim_first(value));
            r->has_finished |= !skim_is_empty(skim_member(skim_first(value), "finish_reason"));
        } else if (skim_is(key, "type")) {
            brings_text |= is_delta(value) && !skim_is(value, "message_delta");
            r->is_over |= skim_is_among(value, CLOSING_TYPES);
            r->has_error |= skim_is_among(value, ERROR_TYPES);
        } else if (skim_is(key, "error")) {
            r->has_error |= !skim_is_empty(value);
        } else if (skim_is(key, "sequence_number")) {
            r->n_events = skim_count(value) + 1;
        } else if (skim_is(key, "response")) {
            read_id(r, value);
        } else if (skim_is(key, "usage")) {
            usage = value;
        }
    }
    r->n_deltas += brings_text;
    r->has_token |= brings_text;
    read_usage(r, usage);
}

static void read_name(struct reply *r, struct span name)
{
    for (const char *const *type = CLOSING_TYPES; *type; type++)
        r->is_over |= span_starts_with(name, *type);
    r->has_error |= span_starts_with(name, "error");
}

static struct span after(struct span line, const char *field)
{
    return skim_text(line.at + strlen(field), span_length(line) - strlen(field));
}

/* Returns whether the event is for the client. */
static bool read_event(struct reply *r, struct span event)
{
    if (span_starts_with(event, FIGURES_COMMENT)) {
        const struct span text = after(event, FIGURES_COMMENT);
        if (figures_parse(text.at, span_length(text), &r->figures)) {
            r->has_figures = true;
            r->has_token |= r->figures.generated_tokens > 0;
        }
        return false;
    }
    while (span_length(event)) {
        const char *feed = memchr(event.at, '\n', span_length(event));
        const struct span line = {event.at, feed ? feed : event.end};
        if (span_starts_with(line, "data:"))
            read_data(r, after(line, "data:"));
        else if (span_starts_with(line, "event:"))
            read_name(r, after(line, "event:"));
        event.at = feed ? feed + 1 : event.end;
    }
    r->is_over |= r->has_error;
    return true;
}

void reply_sift(struct reply *r, struct buffer *pending, struct buffer *out)
{
    const char *text = buffer_text(pending);
    size_t event_at = 0;
    for (const char *feed; (feed = memchr(text + r->searched, '\n', pending->length - r->searched));) {
        const char *line = text + r->line_at;
        r->searched = r->line_at = (size_t)(feed + 1 - text);
        if (feed - line > (*line == '\r'))
            continue;
        if (read_event(r, (struct span){text + event_at, feed + 1}))
            buffer_add(out, text + event_at, r->line_at - event_at);
        event_at = r->line_at;
    }
    r->line_at -= event_at;
    r->searched = pending->length - event_at;
    if (!r->searched) {
        buffer_free(pending); /* so a stream that waits holds no memory */
    } else if (event_at) {
        memmove(pending->data, text + event_at, r->searched);
        buffer_truncate(pending, r->searched);
    }
}

bool reply_end_stream(struct reply *r, struct buffer *pending, struct buffer *out, bool is_framed)
{
    struct reply last = *r;
    const bool has_whole_lines = r->line_at == pending->length;
    if (pending->length && (is_framed || has_whole_lines) &&
        read_event(&last, (struct span){pending->data, pending->data + pending->length}) &&
        ((last.is_over && !last.has_error && memmem(pending->data, pending->length, "[DONE]", 6)) ||
         (is_framed && r->api == API_OTHER))) {
        *r = last;
        buffer_add(out, pending->data, pending->length);
        buffer_free(pending);
    }
    return r->is_over || (is_framed && !pending->length && (r->api == API_OTHER || r->has_finished));
}

static void add_event(struct buffer *out, const char *name, json_t *data)
{
    char *text = json_dumps(data, JSON_COMPACT);
    if (name)
        buffer_printf(out, "event: %s\n", name);
    buffer_printf(out, "data: %s\n\n", text);
    free(text);
    json_decref(data);
}

static void add_numbered(struct buffer *out, const char *type, int64_t number, json_t *fields)
{
    json_t *data = json_pack("{s:s, s:I}", "type", type, "sequence_number", (json_int_t)number);
    json_object_update_new(data, fields);
    add_event(out, type, data);
}

void reply_add_error(const struct reply *r, struct buffer *out, enum dialect dialect, int status,
                     const char *message, const char *request_id)
{
    if (r->api != API_OTHER)
        dialect = r->api == API_MESSAGES ? DIALECT_ANTHROPIC : DIALECT_OPENAI;
    json_t *body = api_error_json(dialect, &(struct api_error){status, message, NULL, NULL, request_id});
    if (r->api != API_RESPONSES) {
        add_event(out, dialect == DIALECT_ANTHROPIC ? "error" : NULL, body);
        return;
    }
    json_t *response = json_pack("{s:o, s:s, s:s, s:[]}", "id", json_repaired(r->response_id), "object",
                                 "response", "status", "failed", "output");
    api_error_fail_response(body, response);
    add_numbered(out, "error", r->n_events, body);
    add_numbered(out, "response.failed", r->n_events + 1, json_pack("{s:o}", "response", response));
}
