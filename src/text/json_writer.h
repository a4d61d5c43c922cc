/* Writes JSON as Python's json.dumps does with ensure_ascii off, to the byte. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

enum json_style {
    JSON_STYLE_SPACED,         /* {"b": 1, "a": [2, 3]} */
    JSON_STYLE_COMPACT,        /* {"b":1,"a":[2,3]} */
    JSON_STYLE_SORTED_COMPACT, /* {"a":[2,3],"b":1} */
    JSON_STYLE_PORTABLE,       /* compact, but with 1e999 for Python's Infinity, which is not JSON */
};

/* `value` may hold the wide numbers of text/json_reader.h. */
void json_add_value(struct buffer *out, const json_t *value, enum json_style style);
void json_add_string(struct buffer *out, const char *text, size_t length);
