/* Reasons are kept in arrays of a fixed size, and go into JSON, which takes only UTF-8. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Like snprintf, but a long text is cut between characters. Returns `reason`. */
const char *reason_format(char *reason, size_t size_bytes, const char *format, ...) PRINTF_LIKE(3, 4);
