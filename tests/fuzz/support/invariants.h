/* The promises that several targets hold the product to. A broken one aborts. */
#pragma once

#include <string.h>

#include "base/alloc.h"
#include "input.h"

#define REQUIRE(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
_Noreturn void broken(const char *promise, const char *file, int line);

/* Returns `ok`. A failure must have a code and a message. `err` starts as `{0}`. */
bool succeeded(bool ok, const struct error *err);

bool is_utf8(const char *text, size_t length);
bool same_bytes(const struct buffer *a, const struct buffer *b);
bool same_ids(const struct id_list *a, const struct id_list *b);

/* Requires JSON, by Jansson's judgement, and returns a new reference. Every number becomes a real. NULL if it
 * meets one of Jansson's own limits. */
json_t *require_json(const char *text, size_t length, size_t jansson_flags);

/* Requires whole server-sent events, whose data are JSON or [DONE]. */
void require_events(const struct buffer *stream);
