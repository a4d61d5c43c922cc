#include "protocol/seal.h"

#include <string.h>

#include "base/base64.h"

static const char tag[] = "Y2Fpcm4x"; /* "cairn1", so that a whole seal is base64 too */
enum { TAG_LENGTH = sizeof tag - 1 };

json_t *seal_make(const char *text, size_t length)
{
    struct buffer digits = {0};
    buffer_add_text(&digits, tag);
    base64_add(&digits, text, length);
    json_t *seal = json_text(&digits);
    buffer_free(&digits);
    return seal;
}

json_t *seal_open(const json_t *seal)
{
    const char *digits = json_string_value(seal);
    const size_t length = json_string_length(seal);
    if (!digits || length % 4 != 0 || strncmp(digits, tag, TAG_LENGTH) != 0) /* ours are padded */
        return NULL;
    struct buffer text = {0};
    struct error ignored;
    const bool ok = base64_decode(&text, digits + TAG_LENGTH, length - TAG_LENGTH, &ignored);
    json_t *opened = ok ? json_text(&text) : NULL;
    buffer_free(&text);
    return opened;
}
