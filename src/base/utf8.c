#include "base/utf8.h"

#include <string.h>

int32_t utf8_next(const char *text, size_t length, size_t *at)
{
    const uint8_t lead = (uint8_t)text[(*at)++];
    if (lead < 0x80)
        return lead;
    if (lead < 0xC2 || lead > 0xF4)
        return UTF8_INVALID;
    const int n_more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    /* The second byte's range is what rules out overlong forms, surrogates and values past U+10FFFF. */
    uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    int32_t code_point = lead & (0x3F >> n_more);
    for (int i = 0; i < n_more; i++, (*at)++) {
        if (*at == length)
            return UTF8_UNFINISHED;
        const uint8_t byte = (uint8_t)text[*at];
        if (byte < lowest || byte > highest)
            return UTF8_INVALID;
        code_point = code_point << 6 | (byte & 0x3F);
        lowest = 0x80;
        highest = 0xBF;
    }
    return code_point;
}

size_t utf8_valid_length(const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        const size_t start = at;
        if (utf8_next(text, length, &at) < 0)
            return start;
    }
    return length;
}

size_t utf8_mark_length(const char *text, size_t length)
{
    return length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

void utf8_add(struct buffer *out, int32_t code_point)
{
    static const uint8_t lead_bits[] = {0x00, 0xC0, 0xE0, 0xF0};
    const int n_more = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)(lead_bits[n_more] | code_point >> 6 * n_more)};
    for (int i = 1; i <= n_more; i++)
        bytes[i] = (uint8_t)(0x80 | (code_point >> 6 * (n_more - i) & 0x3F));
    buffer_add(out, bytes, (size_t)n_more + 1);
}

size_t utf8_add_repaired(struct buffer *out, const char *text, size_t length, bool more_follows)
{
    for (size_t at = 0; at < length;) {
        const size_t start = at;
        const int32_t code_point = utf8_next(text, length, &at);
        if (code_point == UTF8_UNFINISHED && more_follows)
            return start;
        utf8_add(out, code_point < 0 ? UNICODE_REPLACEMENT : code_point);
    }
    return length;
}

void utf8_add_printable(struct buffer *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        const int32_t c = utf8_next(text, length, &at);
        if (c < 0)
            utf8_add(out, UNICODE_REPLACEMENT);
        else if ((c < 0x20 && c != '\n' && c != '\t') || (c >= 0x7F && c < 0xA0))
            buffer_printf(out, "\\x%02x", (unsigned)c);
        else
            utf8_add(out, c);
    }
}
