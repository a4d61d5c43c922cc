/* Writing replies: JSON, server-sent events and ids. A function that is given a `json_t *` releases it. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Compact, on one line. A real reads back as the same double, so a float compares bit for bit. */
void wire_add_json(struct buffer *out, json_t *value);

/* One server-sent event. `name` may be NULL. */
void wire_add_event(struct buffer *out, const char *name, json_t *data);

/* An array with an item for each token. It is kept as text, since a tree would be ten times the size, and it
 * starts as `{0}`. */
struct wire_list {
    struct buffer text;
};

void wire_list_add(struct wire_list *list, json_t *item);

/* Empties the list, and returns a value that stands for the array but that can only be written. */
json_t *wire_list_take(struct wire_list *list);
void wire_list_free(struct wire_list *list);

enum { LISTED_ID_LENGTH = 7 }; /* of a token id in a list, with its comma */

/* Such a value for `ids` from index `first` on. */
json_t *wire_ids(const struct id_list *ids, size_t first);

/* About the memory of a value that has been parsed. */
uint64_t wire_tree_bytes(const json_t *value);

/* A new string, with U+FFFD wherever the bytes are not UTF-8. */
json_t *wire_text(const char *bytes, size_t length);

/* A prefix of at most 15 characters, such as "call_", and 24 random letters and digits. */
struct wire_id {
    char text[40];
};

struct wire_id wire_id_new(const char *prefix);
