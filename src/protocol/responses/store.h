/* The latest responses, for `previous_response_id` and item references.
 *
 * A process has one store, in memory, which any thread may use. It holds at most STORE_BYTES, and forgets
 * what was used longest ago. Each record has its whole conversation, so none depends on another. Whoever
 * knows an id may read its record; ids are random.
 *
 * An item's id is a prefix, the random part of its response's id, and a number, so it leads to the record. */
#pragma once

#include "protocol/wire.h"
#include "request/meter.h"

enum { STORE_BYTES = 32 << 20 };

/* Copies the JSON texts of a response and of {"input": items}. What is too large is not kept. */
void store_add(const char *response_id, const struct buffer *response, const struct buffer *history);
bool store_remove(const char *response_id);

/* Each returns a new reference, or NULL, also if the meter refuses; its owner knows of that.
 * A conversation is an array of the input and output items. */
json_t *store_find_response(const char *response_id, struct meter meter);
json_t *store_find_conversation(const char *response_id, struct meter meter);
json_t *store_find_output(const char *item_id,
                          struct meter meter); /* of the response that such an item would be in */

struct wire_id store_new_response_id(void);
json_t *store_item_id(const char *prefix, const struct wire_id *response_id, int index); /* a new string */
