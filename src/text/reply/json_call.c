#include "text/reply/json_call.h"

#include <string.h>

#include "text/json_reader.h"

void json_nesting_step(struct json_nesting *n, char c)
{
    if (n->escaped)
        n->escaped = false;
    else if (c == '"')
        n->in_string = !n->in_string;
    else if (n->in_string)
        n->escaped = c == '\\';
    else if (c == '{' || c == '[')
        n->depth++;
    else if ((c == '}' || c == ']') && n->depth > 0)
        n->depth--;
}

struct members {
    struct buffer name;
    size_t arguments_at, arguments_end; /* 0 if there are none */
    bool whole;                         /* or else the text is faulty, or ends too soon */
};

/* Returns whether there is a name that makes a call. The caller frees it. */
static bool read_members(const struct json_call *call, struct members *m)
{
    struct json_reader r = {.text = buffer_text(&call->text), .length = call->text.length};
    struct buffer key = {0};
    for (size_t i = 0; json_next_member(&r, i, &key); i++) {
        const char *word = buffer_text(&key);
        if (json_peek(&r) == '"' && strcmp(word, "name") == 0) {
            json_take_string(&r, &m->name);
        } else if (strcmp(word, "arguments") == 0 || strcmp(word, "parameters") == 0) {
            m->arguments_at = r.at;
            json_skip_value(&r);
            m->arguments_end = r.at;
        } else {
            json_skip_value(&r);
        }
    }
    buffer_free(&key);
    m->whole = !r.fault;
    return m->name.length > 0 &&
           (!call->declared || (m->arguments_at && json_object_get(call->declared, m->name.data)));
}

/* At the first inner brace, which usually opens the arguments. */
static void try_to_stream(struct json_call *call)
{
    struct members m = {0};
    call->stage = CALL_HELD;
    if (read_members(call, &m) && m.arguments_at == call->text.length - 1) {
        output_begin_call(call->out, &m.name);
        output_add(call->out, PIECE_ARGUMENTS, "{", 1);
        call->arguments_at = m.arguments_at;
        call->stage = CALL_STREAMING;
    }
    buffer_free(&m.name);
}

static void stream(struct json_call *call, char c)
{
    output_add(call->out, PIECE_ARGUMENTS, &c, 1);
    if (call->nesting.depth > 1)
        return;
    if (is_json_object(call->text.data + call->arguments_at, call->text.length - call->arguments_at))
        output_end_call(call->out);
    call->stage = CALL_TAIL;
}

/* An untagged object is judged at its first key, so that a reply in JSON is not held back whole. */
static bool has_another_first_key(struct json_call *call)
{
    if (!call->declared || call->stage != CALL_HEAD || call->has_call_key)
        return false;
    const char *text = call->text.data;
    call->has_call_key =
        strstr(text, "\"name\"") || strstr(text, "\"type\"") || strstr(text, "\"parameters\"");
    return !call->has_call_key;
}

bool json_call_take(struct json_call *call, char c)
{
    const struct json_nesting *n = &call->nesting;
    if (call->text.length == 0 && (c == ' ' || c == '\n' || c == '\r' || c == '\t'))
        return true;
    if (call->text.length == 0 ? c != '{' : n->depth == 0)
        return false;
    if (!n->in_string && (c == '<' || (c == ':' && has_another_first_key(call))))
        return false;
    buffer_add_char(&call->text, c);
    json_nesting_step(&call->nesting, c);
    if (call->stage == CALL_STREAMING)
        stream(call, c);
    else if (call->stage == CALL_HEAD && n->depth == 2)
        try_to_stream(call);
    return true;
}

/* Some models write the arguments as a string that holds the object. */
static void copy_arguments(const struct json_call *call, const struct members *m, struct buffer *out)
{
    struct json_reader r = {.text = call->text.data, .length = call->text.length, .at = m->arguments_at};
    if (m->arguments_at == 0)
        buffer_add_text(out, "{}");
    else if (json_peek(&r) == '"')
        json_take_string(&r, out);
    else
        buffer_add(out, r.text + r.at, m->arguments_end - r.at);
}

static bool send_whole(const struct json_call *call)
{
    struct members m = {0};
    struct buffer arguments = {0};
    if (read_members(call, &m) && m.whole)
        copy_arguments(call, &m, &arguments);
    const bool is_call = is_json_object(buffer_text(&arguments), arguments.length);
    if (is_call) {
        output_begin_call(call->out, &m.name);
        output_add(call->out, PIECE_ARGUMENTS, arguments.data, arguments.length);
        output_end_call(call->out);
    }
    buffer_free(&arguments);
    buffer_free(&m.name);
    return is_call;
}

bool json_call_end(struct json_call *call)
{
    const bool is_call = call->stage == CALL_STREAMING || call->stage == CALL_TAIL || send_whole(call);
    if (!is_call)
        output_add(call->out, PIECE_CONTENT, buffer_text(&call->text), call->text.length);
    buffer_truncate(&call->text, 0);
    call->nesting = (struct json_nesting){0};
    call->stage = CALL_HEAD;
    call->has_call_key = false;
    return is_call;
}

void json_call_free(struct json_call *call)
{
    buffer_free(&call->text);
}
