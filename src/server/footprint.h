/* The memory that a request may take, judged before it is taken. The figures follow the costliest bodies that
 * were measured, with Kimi's chat format and with SmolLM2's template. */
#pragma once

#include "protocol/protocol.h"

/* While the body is parsed, rendered and tokenised. The tokenizer may be NULL. */
uint64_t footprint_of_body(const char *json, size_t length, const struct tokenizer *t);

/* The same for a body of this length that is all ordinary text. */
uint64_t footprint_of_text(uint64_t length);

/* Once the body is gone; and what each event adds. */
uint64_t footprint_of_exchange(const struct exchange *x);
uint64_t footprint_of_event(const struct exchange *x, const struct event *event);
