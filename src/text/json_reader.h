/* Reads JSON as Python does, since tokenizer files and chat prompts are defined by Python programs.
 * Jansson's own parser cannot stand in: it refuses integers beyond 64 bits, which ordinary tokenizer
 * configs and tool schemas hold; it cannot say where in the text a value lies; and it would build a tree
 * for every entry of a vocabulary.
 *
 * A reader is a cursor. The first fault sticks, and every later call fails. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

struct json_reader {
    const char *text; /* valid UTF-8 */
    size_t length, at;
    bool lenient; /* also takes NaN, Infinity, and raw control characters in strings */
    int depth;
    const char *fault; /* what is wrong at `at`, or NULL */
};

/* Moves to the next value, and returns its first character, or NUL at the end. */
char json_peek(struct json_reader *r);

/* Walk an object or an array: `for (size_t i = 0; json_next_item(r, i); i++)` reads one value a turn.
 * They return false after the closing bracket, and at a fault. `key` is overwritten, or NULL. */
bool json_next_member(struct json_reader *r, size_t index, struct buffer *key);
bool json_next_item(struct json_reader *r, size_t index);

/* Overwrites `out`, which may be NULL. Half a surrogate pair becomes U+FFFD. */
bool json_take_string(struct json_reader *r, struct buffer *out);
json_t *json_take_value(struct json_reader *r); /* a new reference */
bool json_skip_value(struct json_reader *r);

/* Requires the end of the text. Fills `err` if the reader has met a fault, naming the text `what`. */
bool json_reader_finish(struct json_reader *r, const char *what, struct error *err);

/* Like json_parse_object and json_read_object, through this reader. */
json_t *json_parse_wide(const char *text, size_t length, const char *what, struct error *err);
json_t *json_read_wide(const char *path, struct error *err);

/* A number that Jansson cannot hold is kept as an object with one member, under a key that no JSON text
 * can spell. Returns such a number as Python prints it, and NULL for any other value. */
const char *json_wide_number(const json_t *value);

/* Makes such an object. json_add_value copies its spelling, which may be that of any JSON value. */
json_t *json_verbatim(const char *spelling);
