/* POST /v1/completions: continuations of plain prompts, given as text or as ids. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "protocol/openai/completion.h"
#include "protocol/openai/endpoints.h"
#include "protocol/openai/refusals.h"

enum { DEFAULT_MAX_TOKENS = 16, MAX_ALL_CHOICES = 2048 };

/* Counts characters in a run of tokens, any of which may end inside one. */
struct text_place {
    size_t n_characters;
    struct buffer unfinished;
};

struct text_completion {
    struct completion c;
    bool echoes;
    json_t *prompts;           /* an array, of strings and arrays of ids */
    struct text_place *places; /* for each choice, where its next token begins in its text */
};

static size_t count_characters(const struct buffer *text)
{
    size_t count = 0;
    for (size_t at = 0; at < text->length; count++)
        utf8_next(text->data, text->length, &at);
    return count;
}

/* Moves past a token's bytes, and returns the index of the character in which they begin. */
static size_t advance(struct text_place *place, const char *bytes, size_t length)
{
    struct buffer *run = &place->unfinished;
    const size_t start = run->length;
    size_t offset = place->n_characters, done = 0;
    buffer_add(run, bytes, length);
    for (size_t at = 0; at < run->length && utf8_next(run->data, run->length, &at) != UTF8_UNFINISHED;) {
        place->n_characters++;
        offset += at <= start;
        done = at;
    }
    memmove(run->data, run->data + done, run->length - done);
    buffer_truncate(run, run->length - done);
    return offset;
}

/* Adds a token to the four lists of `logprobs`. Nothing predicts a prompt's first, which has no report. */
static void list_token(json_t *logprobs, struct token_style style, int32_t id,
                       const struct token_report *report, size_t offset)
{
    json_array_append_new(json_object_get(logprobs, "tokens"), token_name(style, id));
    json_array_append_new(json_object_get(logprobs, "token_logprobs"),
                          report ? logprob_as_json(report->token.value) : json_null());
    json_array_append_new(json_object_get(logprobs, "top_logprobs"),
                          report ? token_alternatives(style, report) : json_null());
    json_array_append_new(json_object_get(logprobs, "text_offset"), json_integer((json_int_t)offset));
}

/* How many bytes of a written prompt the next token stands for. A tokenizer may have added the token, or a
 * space before it. */
static size_t bytes_covered(const struct tokenizer *t, int32_t id, const char *rest, size_t n_left)
{
    size_t length;
    const char *bytes = token_bytes(t, id, true, &length);
    if (length <= n_left && memcmp(bytes, rest, length) == 0)
        return length;
    return tokenizer_is_control(t, id) ? 0 : MIN(length - (bytes[0] == ' '), n_left);
}

static void list_prompt(json_t *logprobs, struct text_completion *t, size_t choice, const struct id_list *ids,
                        const json_t *written)
{
    const struct backlog *b = &t->c.backlogs[choice];
    const struct tokenizer *tokenizer = t->c.style.tokenizer;
    for (size_t i = 0, at = 0; i < ids->count && i <= b->n_reports; i++) {
        size_t length;
        const char *bytes = token_bytes(tokenizer, ids->ids[i], true, &length);
        if (json_is_string(written)) {
            bytes = json_string_value(written) + at;
            length = bytes_covered(tokenizer, ids->ids[i], bytes, json_string_length(written) - at);
            at += length;
        }
        list_token(logprobs, t->c.style, ids->ids[i], i > 0 ? &b->reports[i - 1] : NULL,
                   advance(&t->places[choice], bytes, length));
    }
}

static void list_generated(json_t *logprobs, struct text_completion *t, size_t choice)
{
    const struct backlog *b = &t->c.backlogs[choice];
    for (size_t i = 0; i < b->n_reports; i++) {
        const struct token_report *report = &b->reports[i];
        size_t length;
        const char *bytes = token_bytes(t->c.style.tokenizer, report->token.id, false, &length);
        if (!report->in_prompt)
            list_token(logprobs, t->c.style, report->token.id, report,
                       advance(&t->places[choice], bytes, length));
    }
}

static size_t prompt_of(const struct text_completion *t, size_t choice)
{
    return choice / (size_t)t->c.x.requests[0].n_choices;
}

/* Puts the prompt into `text`, and into `logprobs` unless that is NULL. */
static void echo_prompt(struct text_completion *t, size_t choice, struct buffer *text, json_t *logprobs)
{
    const json_t *written = json_array_get(t->prompts, prompt_of(t, choice));
    const struct id_list *ids = &t->c.x.requests[prompt_of(t, choice)].prompt;
    if (json_is_string(written))
        buffer_add(text, json_string_value(written), json_string_length(written));
    else
        tokens_add_text(text, t->c.style.tokenizer, ids->ids, ids->count);
    if (logprobs)
        list_prompt(logprobs, t, choice, ids, written);
    t->places[choice].n_characters = count_characters(text);
    buffer_truncate(&t->places[choice].unfinished, 0);
}

static json_t *make_piece(struct text_completion *t, size_t choice, const char *new_text, size_t length)
{
    const bool first = !t->c.backlogs[choice].begun;
    json_t *logprobs = t->c.wants_logprobs ? json_pack("{s:[], s:[], s:[], s:[]}", "tokens", "token_logprobs",
                                                       "top_logprobs", "text_offset")
                                           : NULL;
    struct buffer text = {0};
    if (first && t->echoes)
        echo_prompt(t, choice, &text, logprobs);
    buffer_add(&text, new_text, length);
    list_generated(logprobs, t, choice);
    json_t *piece = completion_piece(&t->c, choice, "text", json_text(&text), logprobs);
    if (first && t->c.wants_ids)
        json_object_set_new(piece, "prompt_token_ids",
                            json_ids(&t->c.x.requests[prompt_of(t, choice)].prompt));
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
    if (choice >= 0) /* leaves the backlog alone, for the prompt may be only half scored */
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

static struct exchange *open_exchange(const struct exchange_input *input)
{
    struct text_completion *t = exchange_new(sizeof *t, input, DIALECT_OPENAI);
    struct error err;
    json_t *body = exchange_parse(input, &err);
    if (body && read_body(t, body, &err))
        completion_accept(&t->c, "cmpl-", "text_completion");
    else
        exchange_refuse_error(&t->c.x, &err, body, WORDING_COMPLETIONS);
    t->places = xcalloc(t->c.x.n_choices, sizeof *t->places);
    json_decref(body);
    return &t->c.x;
}

static void close_exchange(struct exchange *x)
{
    struct text_completion *t = (struct text_completion *)x;
    for (size_t i = 0; i < x->n_choices; i++)
        buffer_free(&t->places[i].unfinished);
    free(t->places);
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
