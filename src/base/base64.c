#include "base/base64.h"

#include <string.h>

#include "base/alloc.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

enum { N_DIGITS = 64, SPACE, PADDING, FOREIGN };

void base64_add(struct buffer *out, const void *bytes, size_t length)
{
    const uint8_t *in = bytes;
    for (size_t at = 0; at < length; at += 3) {
        const size_t n_bytes = MIN(length - at, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < n_bytes; i++)
            bits |= (uint32_t)in[at + i] << (16 - 8 * i);
        char group[] = "====";
        for (size_t i = 0; i <= n_bytes; i++)
            group[i] = alphabet[bits >> (18 - 6 * i) & 63];
        buffer_add(out, group, 4);
    }
}

static void list_values(uint8_t values[256])
{
    memset(values, FOREIGN, 256);
    for (int digit = 0; digit < N_DIGITS; digit++)
        values[(uint8_t)alphabet[digit]] = (uint8_t)digit;
    values['-'] = values['+'];
    values['_'] = values['/'];
    values[' '] = values['\t'] = values['\r'] = values['\n'] = SPACE;
    values['='] = PADDING;
}

bool base64_decode(struct buffer *out, const char *text, size_t length, struct error *err)
{
    uint8_t values[256];
    list_values(values);
    out->capacity = out->length + length / 4 * 3 + 3; /* no more, since files are large and are kept */
    out->data = xreallocarray(out->data, out->capacity, 1);
    unsigned bits = 0, n_bits = 0;
    size_t at = 0;
    for (; at < length; at++) {
        const unsigned value = values[(uint8_t)text[at]];
        if (value < N_DIGITS) {
            bits = bits << 6 | value;
            n_bits += 6;
        } else if (value == PADDING && n_bits < 6) {
            n_bits = 0; /* some clients encode a file in pieces, and join them */
        } else if (value != SPACE) {
            break;
        }
        if (n_bits >= 8) {
            n_bits -= 8;
            out->data[out->length++] = (char)(bits >> n_bits);
        }
    }
    out->data[out->length] = '\0';
    if (at < length)
        return error_set(err, ERR_INVALID, "the base64 is broken at character %zu", at + 1);
    return n_bits < 6 || error_set(err, ERR_INVALID, "the base64 is cut short");
}
