#include "protocol/openai/completion.h"

#include "base/alloc.h"

void completion_read(struct completion *c, const struct json_fields *body)
{
    const struct tokenizer *tokenizer = c->x.service->tokenizer;
    json_field_string(body, "model", NULL);
    c->wants_stream = json_field_bool(body, "stream", false);
    const struct json_fields options = json_field_object(body, "stream_options");
    c->wants_usage_chunk = json_field_bool(&options, "include_usage", false);
    c->wants_running_usage = json_field_bool(&options, "continuous_usage_stats", false);
    c->wants_ids = json_field_bool(body, "return_token_ids", !tokenizer);
    c->style = (struct token_style){tokenizer, json_field_bool(body, "return_tokens_as_token_ids", false)};
}

void completion_accept(struct completion *c, const char *id_prefix, const char *object)
{
    exchange_accept(&c->x, c->wants_stream);
    c->id = wire_id_new(id_prefix);
    c->object = object;
    c->wants_logprobs = c->x.requests[0].wants_logprobs;
    c->sent = xcalloc(c->x.n_choices, sizeof *c->sent);
    for (size_t i = 0; c->wants_ids && i < c->x.n_requests; i++)
        c->x.echo_length += c->x.requests[i].prompt.count * c->x.requests[i].n_choices * LISTED_ID_LENGTH;
}

void completion_free(struct completion *c)
{
    free(c->sent);
    exchange_free(&c->x);
}

bool completion_is_behind(const struct completion *c, const struct event *event)
{
    return c->x.streamed && event->kind == EVENT_TOKEN && (c->wants_ids || c->wants_logprobs) &&
           c->sent[event->choice].n_ids < c->x.choices[event->choice].ids.count;
}

struct outcome *completion_gather(struct completion *c, const struct event *event)
{
    c->n_ended += event->kind == EVENT_END;
    return exchange_gather(&c->x, event);
}

json_t *completion_piece(struct completion *c, size_t choice, const char *key, json_t *value,
                         json_t *logprobs)
{
    const struct outcome *o = &c->x.choices[choice];
    json_t *piece =
        json_pack("{s:i, s:o, s:o?, s:s?}", "index", (int)choice, key, value, "logprobs", logprobs,
                  "finish_reason", outcome_succeeded(o) ? finish_reason_name(o->reason) : NULL);
    if (c->wants_ids)
        json_object_set_new(piece, "token_ids", wire_ids(&o->ids, c->sent[choice].n_ids));
    c->sent[choice] = (struct sent){.any_piece = true, .n_ids = o->ids.count};
    return piece;
}

static json_t *usage_as_json(struct usage u)
{
    return json_pack("{s:i, s:i, s:i, s:{s:i}, s:{s:i}}", "prompt_tokens", u.prompt_tokens,
                     "completion_tokens", u.completion_tokens, "total_tokens",
                     u.prompt_tokens + u.completion_tokens, "prompt_tokens_details", "cached_tokens",
                     u.cached_tokens, "completion_tokens_details", "reasoning_tokens", u.reasoning_tokens);
}

static bool carries_usage(const struct completion *c, const json_t *pieces)
{
    if (!c->x.streamed || c->wants_running_usage)
        return true;
    return c->wants_usage_chunk ? json_array_size(pieces) == 0 : c->n_ended == c->x.n_choices;
}

json_t *completion_wrap(const struct completion *c, json_t *pieces)
{
    json_t *reply = json_pack("{s:s, s:s, s:I, s:s, s:o}", "id", c->id.text, "object", c->object, "created",
                              (json_int_t)c->x.created_s, "model", c->x.model_name, "choices", pieces);
    if (carries_usage(c, pieces))
        json_object_set_new(reply, "usage", usage_as_json(exchange_usage(&c->x)));
    else if (c->wants_usage_chunk)
        json_object_set_new(reply, "usage", json_null());
    return reply;
}

void completion_send(struct completion *c, json_t *chunk)
{
    wire_add_event(&c->x.out, NULL, chunk);
}

int completion_open_choice(const struct completion *c)
{
    for (size_t i = 0; i < c->x.n_choices; i++)
        if (!c->x.choices[i].ended)
            return (int)i;
    return -1;
}

bool completion_finish(struct completion *c, const char *cut)
{
    struct fault fault;
    const bool failed = exchange_failed(&c->x, cut, &fault);
    if (!c->x.streamed)
        return !failed;
    if (failed) { /* without [DONE], which a client may take for success */
        completion_send(c, fault_as_json(&fault, DIALECT_OPENAI, NULL));
        return false;
    }
    if (c->wants_usage_chunk)
        completion_send(c, completion_wrap(c, json_array()));
    buffer_add_text(&c->x.out, "data: [DONE]\n\n");
    return false;
}
