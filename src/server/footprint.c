#include "server/footprint.h"

#include <stdbool.h>

enum {
    FIXED_BYTES = 128 << 10, /* a thread's stack, as far as it is touched, and small things */
    PER_BYTE = 2,            /* the body as it came, and in one piece */
    PER_TEXT_BYTE = 10,      /* copies of a string in the tree and the prompt, and its ids */
    PER_VALUE = 96, /* a node and its place in its parent, in the tree and in one translation of it */
    PER_CONTAINER = 320,
};

uint64_t footprint_of_body(const char *json, size_t length)
{
    uint64_t total = FIXED_BYTES + PER_BYTE * (uint64_t)length;
    bool in_string = false, escaped = false;
    for (size_t i = 0; i < length; i++) {
        const char c = json[i];
        if (c == '"' && !escaped)
            in_string = !in_string;
        else if (in_string)
            total += PER_TEXT_BYTE;
        else if (c == ',' || c == ':')
            total += PER_VALUE;
        else if (c == '{' || c == '[')
            total += PER_CONTAINER;
        escaped = in_string && c == '\\' && !escaped;
    }
    return total;
}

uint64_t footprint_of_text(uint64_t length)
{
    return FIXED_BYTES + (PER_BYTE + PER_TEXT_BYTE) * length;
}
