#include "protocol/seal.h"

#include <limits.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/alloc.h"

static const char tag[] = "Y2Fpcm4x"; /* "cairn1", so that a whole seal is base64 too */
enum { TAG_LENGTH = sizeof tag - 1 };

json_t *seal_make(const char *text, size_t length)
{
    unsigned char *bytes = xmalloc(TAG_LENGTH + 4 * CEIL_DIV(length, 3) + 1);
    memcpy(bytes, tag, sizeof tag);
    EVP_EncodeBlock(bytes + TAG_LENGTH, (const unsigned char *)text, (int)length);
    json_t *seal = json_string((const char *)bytes);
    free(bytes);
    return seal;
}

json_t *seal_open(const json_t *seal)
{
    const char *text = json_string_value(seal);
    const size_t length = json_string_length(seal);
    if (!text || length > INT_MAX || strncmp(text, tag, TAG_LENGTH) != 0)
        return NULL;
    unsigned char *bytes = xmalloc(length);
    int n_bytes = EVP_DecodeBlock(bytes, (const unsigned char *)text + TAG_LENGTH, (int)length - TAG_LENGTH);
    n_bytes -= (text[length - 1] == '=') + (text[length - 2] == '='); /* OpenSSL counts the padding */
    json_t *opened = n_bytes >= 0 ? json_stringn((const char *)bytes, (size_t)n_bytes) : NULL;
    free(bytes);
    return opened;
}
