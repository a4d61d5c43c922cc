#include "protocol/openai/tokens.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/utf8.h"

const char *token_bytes(const struct tokenizer *t, int32_t id, bool spelled, size_t *length)
{
    *length = 0;
    const char *bytes =
        t && (spelled || !tokenizer_is_control(t, id)) ? tokenizer_bytes(t, id, length) : NULL;
    return bytes ? bytes : "";
}

void tokens_add_text(struct buffer *out, const struct tokenizer *t, const int32_t *ids, size_t count)
{
    struct buffer joined = {0};
    for (size_t i = 0; i < count; i++) {
        size_t length;
        const char *bytes = token_bytes(t, ids[i], true, &length);
        buffer_add(&joined, bytes, length);
    }
    utf8_add_repaired(out, buffer_text(&joined), joined.length, false);
    buffer_free(&joined);
}

uint64_t tokens_written_length(const struct tokenizer *t, const struct id_list *ids)
{
    enum { ESCAPE_LENGTH = 6 };
    uint64_t total = 0;
    for (size_t i = 0; i < ids->count; i++) {
        size_t length;
        const char *bytes = token_bytes(t, ids->ids[i], true, &length);
        const bool is_text = utf8_valid_length(bytes, length) == length;
        total += is_text ? 0 : strlen("bytes:");
        for (size_t j = 0; j < length; j++)
            total += !is_text || (unsigned char)bytes[j] < ' ' ? ESCAPE_LENGTH
                                                               : 1 + (bytes[j] == '"' || bytes[j] == '\\');
    }
    return total;
}

json_t *bytes_as_json(const char *bytes, size_t length)
{
    json_t *array = json_array();
    for (size_t i = 0; i < length; i++)
        json_array_append_new(array, json_integer((unsigned char)bytes[i]));
    return array;
}

json_t *token_name(struct token_style style, int32_t id)
{
    size_t length;
    const char *bytes = token_bytes(style.tokenizer, id, true, &length);
    if (style.as_ids || length == 0)
        return json_sprintf("token_id:%d", id);
    if (utf8_valid_length(bytes, length) == length && !memchr(bytes, 0, length))
        return json_stringn(bytes, length);
    struct buffer escaped = {0};
    buffer_add_text(&escaped, "bytes:");
    for (size_t i = 0; i < length; i++)
        buffer_printf(&escaped, "\\x%02x", (unsigned char)bytes[i]);
    json_t *name = json_text(&escaped);
    buffer_free(&escaped);
    return name;
}

json_t *logprob_as_json(float logprob)
{
    return json_real(fmaxf(logprob, -FLT_MAX)); /* JSON has no infinity */
}

static json_t *describe(struct token_style style, struct scored_token token)
{
    size_t length;
    const char *bytes = token_bytes(style.tokenizer, token.id, false, &length);
    return json_pack("{s:o, s:i, s:o, s:o}", "token",
                     length > 0 || style.as_ids ? token_name(style, token.id) : json_string(""), "id",
                     token.id, "logprob", logprob_as_json(token.value), "bytes",
                     bytes_as_json(bytes, length));
}

json_t *token_as_chat_entry(struct token_style style, const struct token_report *report)
{
    json_t *entry = describe(style, report->token), *top = json_array();
    for (int i = 0; i < report->n_top; i++)
        json_array_append_new(top, describe(style, report->top[i]));
    json_object_set_new(entry, "top_logprobs", top);
    return entry;
}

json_t *token_alternatives(struct token_style style, const struct token_report *report)
{
    json_t *by_name = json_object();
    for (int i = 0; i <= report->n_top; i++) {
        const struct scored_token token = i < report->n_top ? report->top[i] : report->token;
        json_t *name = token_name(style, token.id);
        if (!json_object_get(by_name, json_string_value(name)))
            json_object_set_new(by_name, json_string_value(name), logprob_as_json(token.value));
        json_decref(name);
    }
    return by_name;
}
