/* Tool calls in a conversation's history. Clients send back the JSON string that they were given, so its
 * values are copied as they are spelt, and the model sees again what it once wrote. */
#include "text/chat/kimi.h"
#include "text/json_reader.h"
#include "text/json_writer.h"

static const char *type_of_json(char first)
{
    switch (first) {
    case '{':
        return "object";
    case '[':
        return "array";
    case 't':
    case 'f':
        return "boolean";
    case 'n':
        return "null";
    default:
        return "number";
    }
}

/* Takes the next value of `r`. A string loses its quotes and escapes. */
static void write_argument(struct xtml *x, const struct buffer *key, struct json_reader *r)
{
    const char first = json_peek(r);
    xtml_begin(x, "argument");
    xtml_attribute(x, "key", key->data, key->length);
    xtml_attribute_text(x, "type", first == '"' ? "string" : type_of_json(first));
    xtml_end(x);
    if (first == '"') {
        struct buffer text = {0};
        json_take_string(r, &text);
        xtml_text(x, text.data, text.length);
        buffer_free(&text);
    } else {
        const size_t start = r->at;
        json_skip_value(r);
        xtml_text(x, r->text + start, r->at - start);
    }
    xtml_close(x, "argument");
}

/* Whatever follows an object is ignored. Text that begins with no whole object, as when a reply was cut
 * short, goes into a `json` element unchanged. */
static void write_arguments(struct xtml *x, const char *text, size_t length)
{
    struct json_reader r = {.text = text, .length = length, .lenient = true}, trial = r;
    if (json_peek(&trial) == '{' && json_skip_value(&trial)) {
        struct buffer key = {0};
        for (size_t i = 0; json_next_member(&r, i, &key); i++)
            write_argument(x, &key, &r);
        buffer_free(&key);
    } else if (length > 0) {
        xtml_begin(x, "json");
        xtml_attribute_text(x, "type", "object");
        xtml_end(x);
        xtml_text(x, text, length);
        xtml_close(x, "json");
    }
}

static void write_call(struct xtml *x, const struct tool_call *call, size_t number)
{
    xtml_begin(x, "call");
    xtml_attribute_string(x, "tool", call->name);
    xtml_attribute_number(x, "index", number);
    xtml_end(x);
    if (json_is_string(call->arguments)) {
        write_arguments(x, json_string_value(call->arguments), json_string_length(call->arguments));
    } else if (call->arguments) {
        struct buffer text = {0};
        json_add_value(&text, call->arguments, JSON_STYLE_SPACED);
        write_arguments(x, text.data, text.length);
        buffer_free(&text);
    }
    xtml_close(x, "call");
}

void kimi_write_calls(struct xtml *x, const struct tool_call *calls, size_t count)
{
    xtml_open(x, "tools");
    for (size_t i = 0; i < count; i++)
        write_call(x, &calls[i], i + 1);
    xtml_close(x, "tools");
}
