#pragma once

#include <string.h>

#include "base/json.h"
#include "base/utf8.h"

/* A new JSON string, with U+FFFD for whatever is not UTF-8: a path, say, or a message that was cut short.
 * NULL gives null. */
static inline json_t *json_repaired(const char *text)
{
    if (!text)
        return json_null();
    struct buffer repaired = {0};
    utf8_add_repaired(&repaired, text, strlen(text), false);
    json_t *string = json_text(&repaired);
    buffer_free(&repaired);
    return string;
}
