/* Small pieces of JSON that the translators read from a client's body, or make for Chat Completions. */
#pragma once

#include "base/json.h"

/* The client's path for `from`: "input[3]". */
struct origin {
    char text[sizeof(struct json_fields){0}.path + 32];
};

struct origin origin_of(const struct json_fields *from, const char *key /* optional */);

/* A required string, with its length. NULL after a failure. */
const json_t *field_text(const struct json_fields *f, const char *key);

/* Fails, with ERR_UNSUPPORTED, on the object's `type`. */
void field_refuse_type(const struct json_fields *f, const char *reason);

/* A new reference, or NULL for NULL. */
static inline json_t *json_share(const json_t *value)
{
    return json_incref((json_t *)value);
}

/* Each adds a text part to an array of parts, unless the text is empty. */
void parts_add(json_t *parts, const json_t *text);
void parts_add_text(json_t *parts, const char *text);

/* Each adds a part for the string `key` of `from`: a data URL, base64 or an address. A file's name and its
 * MIME type may be NULL. */
void parts_add_image(json_t *parts, const struct json_fields *from, const char *key);
void parts_add_file(json_t *parts, const struct json_fields *from, const char *key, const char *name,
                    const char *type);

/* Fails on the object's `file_id`. */
void field_refuse_file_id(const struct json_fields *f);

/* A new reference to a function's name as `tool_choice` gives it. */
json_t *chosen_function(json_t *name);

/* A new reference to the arguments of a call that the model made. Empty if they are no JSON object. */
json_t *arguments_as_object(const struct buffer *arguments);
