/* POST /v1/completions: continuations of plain prompts, given as text or as ids. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "protocol/openai/completion.h"
#include "protocol/openai/endpoints.h"
#include "protocol/openai/listing.h"
#include "protocol/openai/refusals.h"

enum {
    DEFAULT_MAX_TOKENS = 16,
    MAX_ALL_CHOICES = 2048,
    /* Each prompt has its own copy of these. */
    MAX_ALL_BIASES = 1 << 20,
    MAX_ALL_STOP_BYTES = 8 << 20,
};

struct text_completion {
    struct completion c;
    bool echoes;
    json_t *prompts;          /* an array, of strings and arrays of ids */
    struct listing *listings; /* one for each choice */
};

static size_t prompt_of(const struct text_completion *t, size_t choice)
{
    return choice / (size_t)t->c.x.requests[0].n_choices;
}

static json_t *make_piece(struct text_completion *t, size_t choice, const char *new_text, size_t length)
{
    const bool first = !t->c.sent[choice].any_piece;
    const json_t *written = json_array_get(t->prompts, prompt_of(t, choice));
    const struct id_list *prompt = &t->c.x.requests[prompt_of(t, choice)].prompt;
    struct buffer text = {0};
    if (first && t->echoes && json_is_string(written))
        buffer_add(&text, json_string_value(written), json_string_length(written));
    else if (first && t->echoes)
        tokens_add_text(&text, t->c.style.tokenizer, prompt->ids, prompt->count);
    buffer_add(&text, new_text, length);
    json_t *logprobs = t->c.wants_logprobs ? listing_take(&t->listings[choice]) : NULL;
    json_t *piece = completion_piece(&t->c, choice, "text", json_text(&text), logprobs);
    if (first && t->c.wants_ids)
        json_object_set_new(piece, "prompt_token_ids", wire_ids(prompt, 0));
    buffer_free(&text);
    return piece;
}

static void send_piece(struct text_completion *t, json_t *piece)
{
    completion_send(&t->c, completion_wrap(&t->c, json_pack("[o]", piece)));
}

static void take(struct exchange *x, const struct event *event)
{
    struct text_completion *t = (struct text_completion *)x;
    const size_t choice = (size_t)event->choice;
    if (completion_is_behind(&t->c, event))
        send_piece(t, make_piece(t, choice, "", 0));
    const struct outcome *o = completion_gather(&t->c, event);
    if (event->kind == EVENT_TOKEN && t->c.wants_logprobs)
        listing_add(&t->listings[choice], &event->token);
    const bool never_has_text =
        event->kind == EVENT_TOKEN && !event->token.in_prompt && !t->c.style.tokenizer;
    if (x->streamed && event->kind == EVENT_TEXT)
        send_piece(t, make_piece(t, choice, event->text, event->length));
    else if (x->streamed && (never_has_text || outcome_succeeded(o)))
        send_piece(t, make_piece(t, choice, "", 0));
}

static void keep_alive(struct exchange *x)
{
    struct text_completion *t = (struct text_completion *)x;
    const int choice = completion_open_choice(&t->c);
    if (choice >= 0) /* not through make_piece, for the prompt may be only half scored */
        send_piece(
            t, json_pack("{s:i, s:s, s:n, s:n}", "index", choice, "text", "", "logprobs", "finish_reason"));
}

static void finish(struct exchange *x, const char *cut)
{
    struct text_completion *t = (struct text_completion *)x;
    if (!completion_finish(&t->c, cut))
        return;
    json_t *pieces = json_array();
    for (size_t i = 0; i < x->n_choices; i++) {
        const struct buffer *content = &x->choices[i].content;
        json_array_append_new(pieces, make_piece(t, i, buffer_text(content), content->length));
    }
    wire_add_json(&x->out, completion_wrap(&t->c, pieces));
}

/* Makes an error about a prompt begin with that prompt's field, `name`. */
static bool blame_prompt(struct error *err, const char *name)
{
    const struct error cause = *err;
    if (strncmp(cause.message, "prompt[", strlen("prompt[")) == 0)
        return error_set(err, cause.code, "%s%s", name, cause.message + strlen("prompt"));
    return error_prefix(err, "%s", name);
}

static bool add_prompt(struct text_completion *t, const struct json_fields *body, const json_t *prompt,
                       const char *name)
{
    const struct service *s = t->c.x.service;
    struct request *r = exchange_add_request(&t->c.x, body);
    if (!json_member(body->object, "max_tokens") && !json_member(body->object, "max_completion_tokens"))
        r->max_tokens = DEFAULT_MAX_TOKENS;
    r->n_top_logprobs = (int)json_field_int(body, "logprobs", 0, 0, MAX_TOP_LOGPROBS);
    r->wants_logprobs = json_member(body->object, "logprobs") != NULL;
    r->scores_prompt = t->echoes && r->wants_logprobs;
    const unsigned flags =
        ENCODE_CONTROL | (json_field_bool(body, "add_special_tokens", true) ? ENCODE_FRAME : 0);
    if (json_array_size(t->prompts) * (size_t)r->n_choices > MAX_ALL_CHOICES)
        json_field_fail(body, "prompt", "has too many entries: with n, they may make %d choices",
                        MAX_ALL_CHOICES);
    if (json_array_size(t->prompts) * r->sampling.n_biases > MAX_ALL_BIASES)
        json_field_fail(body, "logit_bias", "is too long for so many prompts; send fewer at a time");
    if (json_array_size(t->prompts) * stop_set_bytes(&r->stops) > MAX_ALL_STOP_BYTES)
        json_field_fail(body, "stop", "is too long for so many prompts; send fewer at a time");
    if (!json_is_string(prompt) && !json_is_array(prompt))
        json_field_fail(body, name, "must be a string or an array of token ids");
    if (!*body->ok)
        return false;
    const bool ok = json_is_array(prompt) ? request_set_ids(r, s, prompt, body->err)
                                          : request_set_text(r, s, json_string_value(prompt),
                                                             json_string_length(prompt), flags, body->err);
    return ok || blame_prompt(body->err, name);
}

static bool read_body(struct text_completion *t, const json_t *body, struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = err};
    completion_read(&t->c, &f);
    refuse_for_text(&f);
    t->echoes = json_field_bool(&f, "echo", false);
    if (!json_field_require(&f, "prompt"))
        return false;

    json_t *prompt = json_member(body, "prompt");
    const json_t *first = json_array_get(prompt, 0);
    const bool several = json_is_string(first) || json_is_array(first);
    t->prompts = several ? json_incref(prompt) : json_pack("[O]", prompt);
    for (size_t i = 0; i < json_array_size(t->prompts) && ok; i++) {
        char name[32] = "prompt";
        if (several)
            snprintf(name, sizeof name, "prompt[%zu]", i);
        ok = add_prompt(t, &f, json_array_get(t->prompts, i), name);
    }
    return ok;
}

static void accept_prompts(struct text_completion *t)
{
    completion_accept(&t->c, "cmpl-", "text_completion");
    t->c.x.kept_bytes = wire_tree_bytes(t->prompts);
    for (size_t i = 0; t->echoes && i < t->c.x.n_requests; i++) {
        const struct request *r = &t->c.x.requests[i];
        t->c.x.echo_length += r->n_choices * tokens_written_length(t->c.style.tokenizer, &r->prompt);
    }
    t->listings = xcalloc(t->c.x.n_choices, sizeof *t->listings);
    for (size_t i = 0; i < t->c.x.n_choices; i++) {
        const struct request *r = &t->c.x.requests[prompt_of(t, i)];
        t->listings[i].style = t->c.style;
        if (r->scores_prompt)
            listing_echo(&t->listings[i], &r->prompt, json_array_get(t->prompts, prompt_of(t, i)));
    }
}

static struct exchange *open_exchange(const struct exchange_input *input)
{
    struct text_completion *t = exchange_new(sizeof *t, input, DIALECT_OPENAI);
    struct error err;
    json_t *body = exchange_parse(input, &err);
    if (body && read_body(t, body, &err))
        accept_prompts(t);
    else
        exchange_refuse_error(&t->c.x, &err, body, WORDING_COMPLETIONS);
    json_decref(body);
    return &t->c.x;
}

static void close_exchange(struct exchange *x)
{
    struct text_completion *t = (struct text_completion *)x;
    for (size_t i = 0; i < x->n_choices; i++)
        listing_free(&t->listings[i]);
    free(t->listings);
    json_decref(t->prompts);
    completion_free(&t->c);
}

const struct endpoint text_completions_endpoint = {.method = "POST",
                                                   .path = "/v1/completions",
                                                   .open = open_exchange,
                                                   .take = take,
                                                   .keep_alive = keep_alive,
                                                   .finish = finish,
                                                   .close = close_exchange};
