#include "invariants.h"

#include <stdio.h>

#include "base/utf8.h"

void broken(const char *promise, const char *file, int line)
{
    fprintf(stderr, "%s:%d: broken promise: %s\n", file, line, promise);
    abort();
}

bool succeeded(bool ok, const struct error *err)
{
    REQUIRE(ok || (err->code != ERR_NONE && *err->message));
    return ok;
}

bool is_utf8(const char *text, size_t length)
{
    return utf8_valid_length(text, length) == length;
}

bool same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a->length == b->length && memcmp(buffer_text(a), buffer_text(b), a->length) == 0;
}

bool same_ids(const struct id_list *a, const struct id_list *b)
{
    return a->count == b->count && (!a->count || memcmp(a->ids, b->ids, a->count * sizeof *a->ids) == 0);
}

json_t *require_json(const char *text, size_t length, size_t jansson_flags)
{
    json_error_t fault;
    json_t *value = json_loadb(
        text, length, jansson_flags | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
    if (value || json_error_code(&fault) == json_error_null_byte_in_key ||
        json_error_code(&fault) == json_error_numeric_overflow ||
        strstr(fault.text, "invalid Unicode '\\uD")) /* half a surrogate pair, which JSON's grammar allows */
        return value;
    fprintf(stderr, "%.*s\n", (int)length, text);
    broken(fault.text, __FILE__, __LINE__);
}

void require_events(const struct buffer *stream)
{
    REQUIRE(is_utf8(stream->data, stream->length) && strlen(buffer_text(stream)) == stream->length);
    for (const char *at = buffer_text(stream); *at;) {
        if (strncmp(at, "event: ", strlen("event: ")) == 0)
            at += strcspn(at, "\n") + 1;
        REQUIRE(strncmp(at, "data: ", strlen("data: ")) == 0);
        at += strlen("data: ");
        const size_t length = strcspn(at, "\r\n");
        if (strncmp(at, "[DONE]", length) != 0)
            json_decref(require_json(at, length, 0));
        REQUIRE(strncmp(at + length, "\n\n", 2) == 0);
        at += length + 2;
    }
}
