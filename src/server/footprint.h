/* The memory that a request may take while it is parsed, rendered and tokenised, judged before any of that.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t footprint_of_body(const char *json, size_t length);

/* Of a body of this length that is all one text. */
uint64_t footprint_of_text(uint64_t length);
