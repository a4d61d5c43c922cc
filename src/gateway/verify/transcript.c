#include "gateway/verify/transcript.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "gateway/verify/deviation.h"

/* Servers write minus infinity each in their own way, and may round a certainty to just above 0. */
static const double LEAST_LOGPROB = -100, GREATEST_LOGPROB = 1e-3;

enum { MAX_LISTED_TOKENS = 64 }; /* at a position */

struct gathering {
    enum asking asking;
    json_t *transcript, *positions;
    struct buffer calls;
    struct error *err;
};

enum asking asking_of(const json_t *request)
{
    if (json_member(request, "messages"))
        return ASKING_CHAT;
    return json_is_true(json_member(request, "echo")) ? ASKING_SCORES : ASKING_COMPLETION;
}

const char *reply_error_message(const json_t *reply)
{
    const json_t *error = json_member(reply, "error");
    const json_t *message = json_is_string(error) ? error : json_member(error ? error : reply, "message");
    return json_string_value(message ? message : json_member(reply, "detail"));
}

static json_t *token_of(const char *name, size_t length)
{
    static const char prefix[] = "token_id:";
    const size_t n_digits = length - strlen(prefix);
    if (length > strlen(prefix) && n_digits < 10 && memcmp(name, prefix, strlen(prefix)) == 0 &&
        strspn(name + strlen(prefix), "0123456789") == n_digits)
        return json_integer(strtol(name + strlen(prefix), NULL, 10));
    return json_stringn(name, length);
}

static bool is_logprob(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) <= GREATEST_LOGPROB;
}

static bool lacks_logprob(const struct gathering *g)
{
    return error_set(g->err, ERR_NUMERIC, "token %zu has no valid log-probability",
                     json_array_size(g->positions) - 1);
}

static json_t *begin_position(struct gathering *g)
{
    json_t *position = json_array();
    json_array_append_new(g->positions, position);
    return position;
}

/* Takes `token`, which is NULL if the reply names none. */
static bool list_token(struct gathering *g, json_t *position, json_t *token, const json_t *logprob)
{
    const bool ok = token && is_logprob(logprob);
    if (ok && json_array_size(position) / 2 < MAX_LISTED_TOKENS && isnan(position_logprob(position, token))) {
        json_array_append(position, token);
        json_array_append_new(position, json_real(fmax(json_number_value(logprob), LEAST_LOGPROB)));
    }
    json_decref(token);
    return ok || lacks_logprob(g);
}

static json_t *named_token(const json_t *name)
{
    return json_is_string(name) ? token_of(json_string_value(name), json_string_length(name)) : NULL;
}

static bool list_entry(struct gathering *g, json_t *position, const json_t *entry)
{
    json_t *id = json_member(entry, "id");
    json_t *token = json_is_integer(id) ? json_incref(id) : named_token(json_member(entry, "token"));
    return list_token(g, position, token, json_member(entry, "logprob"));
}

/* A chat's form: an object for each token. */
static bool take_entries(struct gathering *g, const json_t *entries)
{
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *top = json_member(entry, "top_logprobs");
        json_t *position = begin_position(g);
        ok = list_entry(g, position, entry);
        for (size_t j = 0; ok && j < json_array_size(top); j++)
            ok = list_entry(g, position, json_array_get(top, j));
    }
    return ok;
}

/* A plain completion's form: parallel arrays. */
static bool take_columns(struct gathering *g, const json_t *logprobs)
{
    const json_t *names = json_member(logprobs, "tokens"), *values = json_member(logprobs, "token_logprobs");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        json_t *position = begin_position(g), *token = named_token(json_array_get(names, i));
        if (token && g->asking == ASKING_SCORES && json_array_size(g->positions) == 1) {
            json_array_append_new(position, token);
            continue;
        }
        ok = list_token(g, position, token, json_array_get(values, i));
        json_t *top = json_array_get(json_member(logprobs, "top_logprobs"), i);
        for (void *at = json_object_iter(top); ok && at; at = json_object_iter_next(top, at))
            ok = list_token(g, position, token_of(json_object_iter_key(at), json_object_iter_key_len(at)),
                            json_object_iter_value(at));
    }
    return ok;
}

static void take_calls(struct gathering *g, const json_t *calls)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = json_member(json_array_get(calls, i), "function");
        const char *name = json_string_value(json_member(function, "name"));
        const char *arguments = json_string_value(json_member(function, "arguments"));
        if (name && *name)
            buffer_printf(&g->calls, "%s%s ", g->calls.length ? "\n" : "", name);
        if (arguments)
            buffer_add_text(&g->calls, arguments);
    }
}

static void keep(struct gathering *g, const json_t *from, const char *key, json_type type)
{
    json_t *value = json_member(from, key);
    if (value && json_typeof(value) == type)
        json_object_set(g->transcript, key, value);
}

static bool take_chunk(struct gathering *g, const json_t *chunk)
{
    if (json_member(chunk, "error")) {
        const char *message = reply_error_message(chunk);
        return error_set(g->err, ERR_NUMERIC, "the reply failed: %.500s",
                         message ? message : "for no reason");
    }
    const json_t *usage = json_member(chunk, "usage"),
                 *choice = json_array_get(json_member(chunk, "choices"), 0);
    keep(g, usage, "prompt_tokens", JSON_INTEGER);
    keep(g, json_member(usage, "prompt_tokens_details"), "cached_tokens", JSON_INTEGER);
    keep(g, choice, "finish_reason", JSON_STRING);
    take_calls(g, json_member(json_member(choice, "delta"), "tool_calls"));
    take_calls(g, json_member(json_member(choice, "message"), "tool_calls"));
    const json_t *logprobs = json_member(choice, "logprobs"), *entries = json_member(logprobs, "content");
    return entries ? take_entries(g, entries) : take_columns(g, logprobs);
}

static bool take_json(struct gathering *g, const char *text, size_t length)
{
    json_t *chunk = json_parse_object(text, length, "the reply", g->err);
    if (!chunk)
        g->err->code = ERR_NUMERIC; /* as for a bare NaN, which Python writes */
    const bool ok = chunk && take_chunk(g, chunk);
    json_decref(chunk);
    return ok;
}

static bool take_events(struct gathering *g, const char *body, size_t length)
{
    for (const char *line = body, *end = body + length; line < end;) {
        const char *line_end = memchr(line, '\n', (size_t)(end - line));
        line_end = line_end ? line_end : end;
        if (strncmp(line, "data:", strlen("data:")) == 0) {
            const char *data = line + strlen("data:");
            if (strncmp(data + strspn(data, " "), "[DONE]", strlen("[DONE]")) == 0)
                return true;
            if (!take_json(g, data, (size_t)(line_end - data)))
                return false;
        }
        line = line_end + 1;
    }
    return error_set(g->err, ERR_NUMERIC, "the reply is neither JSON nor a whole stream of events");
}

json_t *transcript_parse(const char *body, size_t length, enum asking asking, struct error *err)
{
    struct gathering g = {
        .asking = asking, .transcript = json_object(), .positions = json_array(), .err = err};
    bool ok =
        body[strspn(body, " \t\r\n")] == '{' ? take_json(&g, body, length) : take_events(&g, body, length);
    if (ok && json_array_size(g.positions) == 0)
        ok = error_set(err, ERR_NUMERIC, "the reply has no log-probabilities");
    if (g.calls.length)
        json_object_set_new(g.transcript, "tool_calls", json_text(&g.calls));
    json_object_set_new(g.transcript, "positions", g.positions);
    buffer_free(&g.calls);
    if (ok)
        return g.transcript;
    json_decref(g.transcript);
    return NULL;
}

static bool is_position(const json_t *position, bool stands_alone)
{
    const size_t size = json_array_size(position);
    bool ok = stands_alone ? size == 1 : size > 0 && size % 2 == 0 && size / 2 <= MAX_LISTED_TOKENS;
    for (size_t i = 0; ok && i < size; i++) {
        const json_t *item = json_array_get(position, i);
        ok = i % 2 ? is_logprob(item) && json_number_value(item) >= LEAST_LOGPROB
                   : json_is_integer(item) || json_is_string(item);
    }
    return ok;
}

void transcript_check(const struct json_fields *f, enum asking asking)
{
    json_field_int(f, "prompt_tokens", 0, 0, INT32_MAX);
    json_field_string(f, "finish_reason", NULL);
    json_field_string(f, "tool_calls", NULL);
    const json_t *positions = json_field_array(f, "positions");
    if (json_array_size(positions) <= (asking == ASKING_SCORES))
        json_field_fail(f, "positions", "has no log-probabilities");
    for (size_t i = 0; *f->ok && i < json_array_size(positions); i++)
        if (!is_position(json_array_get(positions, i), asking == ASKING_SCORES && i == 0))
            json_field_fail(f, "positions", "has a faulty entry, number %zu", i);
}
