/* Base64. */
#pragma once

#include <stddef.h>

#include "base/buffer.h"

void base64_add(struct buffer *out, const void *bytes, size_t length);

/* Adds the bytes that `text` spells, in either alphabet, with any white space, and with or without padding.
 * Fails with ERR_INVALID. */
bool base64_decode(struct buffer *out, const char *text, size_t length, struct error *err);
