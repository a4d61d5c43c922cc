/* POST /v1/chat/completions. */
#include "base/alloc.h"
#include "protocol/openai/chat_body.h"
#include "protocol/openai/completion.h"
#include "protocol/openai/endpoints.h"
#include "protocol/openai/refusals.h"

struct chat_completion {
    struct completion c;
    struct chat_body body;
    struct wire_list *logprobs; /* for each choice, the entries not yet sent */
};

static json_t *make_piece(struct completion *c, size_t choice, const char *key, json_t *value)
{
    struct wire_list *entries = &((struct chat_completion *)c)->logprobs[choice];
    json_t *logprobs = c->wants_logprobs && (entries->text.length > 0 || !c->x.streamed)
                           ? json_pack("{s:o, s:n}", "content", wire_list_take(entries), "refusal")
                           : NULL;
    return completion_piece(c, choice, key, value, logprobs);
}

static void add_prompt_ids(const struct completion *c, json_t *reply)
{
    if (c->wants_ids)
        json_object_set_new(reply, "prompt_token_ids", wire_ids(&c->x.requests[0].prompt, 0));
}

static void send_delta(struct completion *c, size_t choice, json_t *delta)
{
    const bool first = !c->sent[choice].any_piece;
    json_t *chunk = completion_wrap(c, json_pack("[o]", make_piece(c, choice, "delta", delta)));
    if (first)
        add_prompt_ids(c, chunk);
    completion_send(c, chunk);
}

/* This waits until there is something to say, since load testers time the first token by the first chunk. */
static void begin_choice(struct completion *c, size_t choice)
{
    if (!c->sent[choice].any_piece)
        send_delta(c, choice, json_pack("{s:s, s:s}", "role", "assistant", "content", ""));
}

static bool is_custom(const struct chat_completion *chat, const struct outcome_call *call)
{
    return json_object_get(chat->body.custom_tools, buffer_text(&call->name)) != NULL;
}

/* A call with all of its arguments, or with none yet. */
static json_t *call_as_json(const struct chat_completion *chat, const struct outcome_call *call)
{
    if (is_custom(chat, call))
        return json_pack("{s:s, s:s, s:{s:o, s:o}}", "id", call->id.text, "type", "custom", "custom", "name",
                         json_text(&call->name), "input", custom_input(&call->arguments));
    return json_pack("{s:s, s:s, s:{s:o, s:o}}", "id", call->id.text, "type", "function", "function", "name",
                     json_text(&call->name), "arguments", json_text(&call->arguments));
}

/* What an event adds to its call, or NULL. A custom tool's input is known only once its arguments are. */
static json_t *call_delta(const struct chat_completion *chat, const struct outcome_call *call,
                          const struct event *event)
{
    if (event->kind == EVENT_CALL)
        return call_as_json(chat, call);
    if (event->kind == EVENT_ARGUMENTS && !is_custom(chat, call))
        return json_pack("{s:{s:o}}", "function", "arguments", wire_text(event->text, event->length));
    if (event->kind == EVENT_CALL_END && is_custom(chat, call))
        return json_pack("{s:{s:o}}", "custom", "input", custom_input(&call->arguments));
    return NULL;
}

static json_t *event_as_delta(const struct chat_completion *chat, const struct outcome *o,
                              const struct event *event)
{
    switch (event->kind) {
    case EVENT_TEXT:
        return json_pack("{s:o}", event->channel == CHANNEL_REASONING ? "reasoning_content" : "content",
                         wire_text(event->text, event->length));
    case EVENT_CALL:
    case EVENT_ARGUMENTS:
    case EVENT_CALL_END: {
        json_t *call = call_delta(chat, &o->calls[event->call], event);
        if (!call)
            return NULL;
        json_object_set_new(call, "index", json_integer(event->call));
        return json_pack("{s:[o]}", "tool_calls", call);
    }
    default:
        return outcome_succeeded(o) ? json_object() : NULL;
    }
}

static void take(struct exchange *x, const struct event *event)
{
    struct chat_completion *chat = (struct chat_completion *)x;
    const size_t choice = (size_t)event->choice;
    if (x->streamed && event->kind != EVENT_START && event->kind != EVENT_PROGRESS)
        begin_choice(&chat->c, choice);
    if (completion_is_behind(&chat->c, event))
        send_delta(&chat->c, choice, json_object());
    const struct outcome *o = completion_gather(&chat->c, event);
    if (event->kind == EVENT_TOKEN && chat->c.wants_logprobs)
        wire_list_add(&chat->logprobs[choice], token_as_chat_entry(chat->c.style, &event->token));
    json_t *delta = x->streamed ? event_as_delta(chat, o, event) : NULL;
    if (delta)
        send_delta(&chat->c, choice, delta);
}

static void keep_alive(struct exchange *x)
{
    struct completion *c = (struct completion *)x;
    const int choice = completion_open_choice(c);
    if (choice >= 0 && c->sent[choice].any_piece)
        send_delta(c, (size_t)choice, json_object());
    else if (choice >= 0)
        begin_choice(c, (size_t)choice);
}

static json_t *whole_message(const struct chat_completion *chat, const struct outcome *o)
{
    json_t *calls = json_array();
    for (size_t i = 0; i < o->n_calls; i++)
        if (o->calls[i].complete)
            json_array_append_new(calls, call_as_json(chat, &o->calls[i]));
    json_t *message =
        json_pack("{s:s, s:o, s:o*, s:O*}", "role", "assistant", "content", json_text(&o->content),
                  "reasoning_content", o->reasoning.length > 0 ? json_text(&o->reasoning) : NULL,
                  "tool_calls", json_array_size(calls) > 0 ? calls : NULL);
    json_decref(calls);
    return message;
}

static void finish(struct exchange *x, const char *cut)
{
    struct chat_completion *chat = (struct chat_completion *)x;
    if (!completion_finish(&chat->c, cut))
        return;
    json_t *pieces = json_array();
    for (size_t i = 0; i < x->n_choices; i++)
        json_array_append_new(pieces,
                              make_piece(&chat->c, i, "message", whole_message(chat, &x->choices[i])));
    json_t *reply = completion_wrap(&chat->c, pieces);
    add_prompt_ids(&chat->c, reply);
    wire_add_json(&x->out, reply);
}

static bool read_body(struct chat_completion *chat, json_t *body, struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = err};
    completion_read(&chat->c, &f);
    struct request *r = exchange_add_request(&chat->c.x, &f);
    refuse_for_chat(&f);
    r->n_top_logprobs = (int)json_field_int(&f, "top_logprobs", 0, 0, MAX_TOP_LOGPROBS);
    r->wants_logprobs = json_field_bool(&f, "logprobs", false);
    if (r->n_top_logprobs > 0 && !r->wants_logprobs)
        json_field_fail(&f, "top_logprobs", "needs \"logprobs\": true");
    if (!ok || !chat_body_simplify(&chat->body, body, chat->c.x.request_id, err))
        return false;
    return request_set_chat(r, chat->c.x.service, body, err) || chat_body_blame(&chat->body, err);
}

static struct exchange *open_exchange(const struct exchange_input *input)
{
    struct chat_completion *chat = exchange_new(sizeof *chat, input, DIALECT_OPENAI);
    struct error err;
    json_t *body = exchange_parse(input, &err);
    if (body && read_body(chat, body, &err))
        completion_accept(&chat->c, "chatcmpl-",
                          chat->c.wants_stream ? "chat.completion.chunk" : "chat.completion");
    else
        exchange_refuse_error(&chat->c.x, &err, body, WORDING_CHAT);
    chat->logprobs = xcalloc(chat->c.x.n_choices, sizeof *chat->logprobs);
    json_decref(body);
    return &chat->c.x;
}

static void close_exchange(struct exchange *x)
{
    struct chat_completion *chat = (struct chat_completion *)x;
    for (size_t i = 0; i < x->n_choices; i++)
        wire_list_free(&chat->logprobs[i]);
    free(chat->logprobs);
    chat_body_free(&chat->body);
    completion_free(&chat->c);
}

const struct endpoint chat_completions_endpoint = {.method = "POST",
                                                   .path = "/v1/chat/completions",
                                                   .open = open_exchange,
                                                   .take = take,
                                                   .keep_alive = keep_alive,
                                                   .finish = finish,
                                                   .close = close_exchange};
