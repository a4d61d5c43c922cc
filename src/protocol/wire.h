/* Writing replies: JSON, server-sent events and ids. A function that is given a `json_t *` releases it. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Compact, on one line. A real has the fewest digits that read back as the same double, so a float that
 * was widened compares bit for bit. */
void wire_add_json(struct buffer *out, json_t *value);

/* One server-sent event. `name` may be NULL. */
void wire_add_event(struct buffer *out, const char *name, json_t *data);

/* A new string, with U+FFFD wherever the bytes are not UTF-8. */
json_t *wire_text(const char *bytes, size_t length);

/* A prefix of at most 15 characters, such as "call_", and 24 random letters and digits. */
struct wire_id {
    char text[40];
};

struct wire_id wire_id_new(const char *prefix);
