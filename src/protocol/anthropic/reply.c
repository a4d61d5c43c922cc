/* A stream is
 *
 *     message_start, (content_block_start, content_block_delta..., content_block_stop)..., message_delta,
 *     message_stop
 *
 * A whole reply takes the same steps in silence, and holds the blocks that were stopped. A call that was cut
 * short is never stopped, since that is the moment at which an agent runs it. */
#include <time.h>

#include "protocol/anthropic/anthropic.h"
#include "protocol/seal.h"

enum { PING_SECONDS = 120 };

enum block_kind { BLOCK_NONE, BLOCK_THINKING, BLOCK_TEXT, BLOCK_TOOL_USE };

struct reply {
    struct exchange base;
    struct anthropic_options options;
    struct wire_id id;
    bool started;
    json_t *content; /* the blocks that were stopped */

    int n_blocks;
    enum block_kind open; /* the last of them */
    struct buffer text;   /* its thinking, text or arguments */
    json_t *call;         /* its id and name */
};

static void send_event(struct reply *r, const char *type, json_t *fields)
{
    if (r->base.streamed) {
        json_t *data = json_pack("{s:s}", "type", type);
        json_object_update(data, fields);
        wire_add_event(&r->base.out, type, data);
    }
    json_decref(fields);
}

/* The three kinds of input add up to the prompt. Writing to the cache is free, so it counts as plain input.
 */
static json_t *usage_json(const struct reply *r)
{
    const struct usage u = exchange_usage(&r->base);
    return json_pack("{s:i, s:i, s:i, s:i, s:{s:i}}", "input_tokens", u.prompt_tokens - u.cached_tokens,
                     "cache_creation_input_tokens", 0, "cache_read_input_tokens", u.cached_tokens,
                     "output_tokens", u.completion_tokens, "output_tokens_details", "thinking_tokens",
                     u.reasoning_tokens);
}

static json_t *message_json(const struct reply *r)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:O, s:n, s:n, s:o}", "id", r->id.text, "type", "message", "role",
                     "assistant", "model", r->base.model_name, "content", r->content, "stop_reason",
                     "stop_sequence", "usage", usage_json(r));
}

/* This waits for the first event, which tells how much of the prompt was cached. */
static void start_message(struct reply *r)
{
    if (!r->started)
        send_event(r, "message_start", json_pack("{s:o}", "message", message_json(r)));
    r->started = true;
}

/* The open block, as far as it has come. */
static json_t *block_json(const struct reply *r)
{
    if (r->open == BLOCK_TEXT)
        return json_pack("{s:s, s:o}", "type", "text", "text", json_text(&r->text));
    if (r->open == BLOCK_THINKING)
        return json_pack("{s:s, s:o, s:s}", "type", "thinking", "thinking",
                         r->options.hides_thinking ? json_string("") : json_text(&r->text), "signature", "");
    json_t *block = json_copy(r->call);
    json_object_set_new(block, "input", arguments_as_object(&r->text));
    return block;
}

static void send_delta(struct reply *r, const char *type, const char *key, json_t *value)
{
    send_event(r, "content_block_delta",
               json_pack("{s:i, s:{s:s, s:o}}", "index", r->n_blocks - 1, "delta", "type", type, key, value));
}

static void send_piece(struct reply *r, const char *text, size_t length)
{
    static const char *const names[][2] = {[BLOCK_THINKING] = {"thinking_delta", "thinking"},
                                           [BLOCK_TEXT] = {"text_delta", "text"},
                                           [BLOCK_TOOL_USE] = {"input_json_delta", "partial_json"}};
    send_delta(r, names[r->open][0], names[r->open][1], wire_text(text, length));
}

static void stop_block(struct reply *r)
{
    json_t *block = block_json(r);
    if (r->open == BLOCK_THINKING) { /* clients drop thinking that has no signature */
        json_t *seal = seal_make(buffer_text(&r->text), r->options.hides_thinking ? r->text.length : 0);
        json_object_set(block, "signature", seal);
        send_delta(r, "signature_delta", "signature", seal);
    }
    json_array_append_new(r->content, block);
    send_event(r, "content_block_stop", json_pack("{s:i}", "index", r->n_blocks - 1));
    r->open = BLOCK_NONE;
}

static void stop_prose(struct reply *r)
{
    if (r->open == BLOCK_THINKING || r->open == BLOCK_TEXT)
        stop_block(r);
}

static void start_block(struct reply *r, enum block_kind kind)
{
    stop_prose(r);
    r->open = kind;
    buffer_truncate(&r->text, 0);
    send_event(r, "content_block_start",
               json_pack("{s:i, s:o}", "index", r->n_blocks++, "content_block", block_json(r)));
}

static void add_piece(struct reply *r, enum block_kind kind, const struct event *event)
{
    if (r->open != kind)
        start_block(r, kind);
    buffer_add(&r->text, event->text, event->length);
    if (kind != BLOCK_THINKING || !r->options.hides_thinking)
        send_piece(r, event->text, event->length);
}

static void take(struct exchange *x, const struct event *event)
{
    struct reply *r = (struct reply *)x;
    exchange_gather(x, event);
    start_message(r);
    if (event->kind == EVENT_TEXT) {
        add_piece(r, event->channel == CHANNEL_REASONING ? BLOCK_THINKING : BLOCK_TEXT, event);
    } else if (event->kind == EVENT_CALL) {
        json_decref(r->call);
        r->call = json_pack("{s:s, s:s, s:o}", "type", "tool_use", "id", wire_id_new("toolu_").text, "name",
                            wire_text(event->text, event->length));
        start_block(r, BLOCK_TOOL_USE);
    } else if (event->kind == EVENT_ARGUMENTS) {
        add_piece(r, BLOCK_TOOL_USE, event);
    } else if (event->kind == EVENT_CALL_END) {
        stop_block(r);
    }
}

/* Claude Code gives up after ten minutes of nothing but pings. It does count an empty delta, and a
 * message_delta without a reason. Other clients may not expect that one, so it is kept for long waits. */
static void keep_alive(struct exchange *x)
{
    struct reply *r = (struct reply *)x;
    start_message(r);
    if (r->open != BLOCK_NONE)
        send_piece(r, "", 0);
    else if (time(NULL) - x->created_s < PING_SECONDS)
        send_event(r, "ping", json_object());
    else
        send_event(r, "message_delta",
                   json_pack("{s:{s:n, s:n}, s:{s:i}}", "delta", "stop_reason", "stop_sequence", "usage",
                             "output_tokens", 0));
}

static json_t *ending_json(const struct reply *r)
{
    const struct outcome *o = r->base.choices;
    const char *reason = "end_turn";
    json_t *sequence = NULL;
    if (o->reason == FINISH_LENGTH) {
        const bool lowered = r->base.requests->max_tokens < r->options.max_tokens;
        reason = lowered ? "model_context_window_exceeded" : "max_tokens";
    } else if (o->reason == FINISH_TOOL_CALLS) {
        reason = "tool_use";
    } else if (o->end_text.length > 0) {
        reason = "stop_sequence";
        sequence = json_text(&o->end_text);
    }
    return json_pack("{s:s, s:o?}", "stop_reason", reason, "stop_sequence", sequence);
}

static void finish(struct exchange *x, const char *cut)
{
    struct reply *r = (struct reply *)x;
    struct fault fault;
    if (exchange_failed(x, cut, &fault)) {
        send_event(r, "error", fault_as_json(&fault, x->dialect, x->request_id));
        return;
    }
    stop_prose(r);
    if (x->streamed) {
        send_event(r, "message_delta",
                   json_pack("{s:o, s:o}", "delta", ending_json(r), "usage", usage_json(r)));
        send_event(r, "message_stop", json_object());
    } else {
        json_t *message = message_json(r);
        json_object_update_new(message, ending_json(r));
        wire_add_json(&x->out, message);
    }
}

static struct exchange *open_message(const struct exchange_input *input)
{
    struct reply *r = exchange_new(sizeof *r, input, DIALECT_ANTHROPIC);
    r->id = wire_id_new("msg_");
    r->content = json_array();
    if (anthropic_read(&r->base, input, NULL, &r->options))
        exchange_accept(&r->base, r->options.streamed);
    return &r->base;
}

static void close_message(struct exchange *x)
{
    struct reply *r = (struct reply *)x;
    json_decref(r->content);
    json_decref(r->call);
    buffer_free(&r->text);
    exchange_free(x);
}

static struct exchange *open_count(const struct exchange_input *input)
{
    struct exchange *x = exchange_new(sizeof *x, input, DIALECT_ANTHROPIC);
    struct anthropic_options unused = {0};
    int n_tokens;
    if (anthropic_read(x, input, &n_tokens, &unused))
        wire_add_json(&x->out, json_pack("{s:i}", "input_tokens", n_tokens));
    return x;
}

const struct endpoint anthropic_messages_endpoint = {
    .method = "POST",
    .path = "/v1/messages",
    .dialect = DIALECT_ANTHROPIC,
    .open = open_message,
    .take = take,
    .keep_alive = keep_alive,
    .finish = finish,
    .close = close_message,
};

const struct endpoint anthropic_count_endpoint = {
    .method = "POST",
    .path = "/v1/messages/count_tokens",
    .dialect = DIALECT_ANTHROPIC,
    .open = open_count,
    .close = exchange_free,
};
