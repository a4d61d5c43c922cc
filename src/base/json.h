/* JSON, through Jansson. Strings may hold NULs, so take their length from json_string_length. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

/* Moves past a byte-order mark, which a body has if it was sent from a file. Fails for UTF-16. */
bool json_skip_mark(const char **text, size_t *length, const char *what, struct error *err);

/* Both return a new reference to an object; any other JSON value is an error. `what` names the text in
 * messages. The file may be saved in any way that file_read_text accepts. */
json_t *json_parse_object(const char *text, size_t length, const char *what, struct error *err);
json_t *json_read_object(const char *path, struct error *err);

/* The member, or NULL if it is absent or null, or if `object` is no object. */
json_t *json_member(const json_t *object, const char *key);

/* Whether `value` is exactly this string. */
bool json_is_text(const json_t *value, const char *text);

/* Both return a new reference. The text must be UTF-8. */
json_t *json_ids(const struct id_list *list);
json_t *json_text(const struct buffer *text);

/* Reads typed fields of one object. The first failure sticks: it clears *ok and fills *err, and later
 * calls return their fallback, so a run of reads needs one check at its end. A null field is absent. */
struct json_fields {
    const json_t *object; /* may be NULL, which has no fields */
    char path[128];       /* of the object, for messages: "" or "text_config." */
    enum error_code code; /* of failures */
    bool *ok;
    struct error *err;
};

/* Returns whether the field is there, and fails if it is not. */
bool json_field_require(const struct json_fields *f, const char *key);

/* Fails with "PATH.KEY " and the formatted text. */
void json_field_fail(const struct json_fields *f, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);

/* An integer may be written as 4.0, as tools that know only one kind of number do. */
int64_t json_field_int(const struct json_fields *f, const char *key, int64_t fallback, int64_t min,
                       int64_t max);
double json_field_number(const struct json_fields *f, const char *key, double fallback, double min,
                         double max);
bool json_field_bool(const struct json_fields *f, const char *key, bool fallback);
const char *json_field_string(const struct json_fields *f, const char *key, const char *fallback);
const json_t *json_field_array(const struct json_fields *f, const char *key);
struct json_fields json_field_object(const struct json_fields *f, const char *key);

/* A positive number of bytes, or a text that parse_bytes takes. */
uint64_t json_field_size(const struct json_fields *f, const char *key, uint64_t fallback);

/* Item `index` of the array `key`, which must be an object. */
struct json_fields json_field_item(const struct json_fields *f, const char *key, size_t index);

/* The index of the field's value among `choices`, which end in NULL. */
int json_field_choice(const struct json_fields *f, const char *key, int fallback, const char *const *choices);
