/* Reasoning in the opaque strings that clients send back unread: `encrypted_content` and `signature`.
 * A seal hides nothing and proves nothing. It is a tag and base64, so any replica can open it. */
#pragma once

#include "base/json.h"

/* Both return a new string. */
json_t *seal_make(const char *text, size_t length);
json_t *seal_open(const json_t *seal); /* NULL for what is not ours, such as a vendor's */
