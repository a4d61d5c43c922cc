/* Reads the regular expressions of `pattern`: ECMAScript's, without back-references, lookbehind, word
 * boundaries and flags. A pattern may match anywhere in a text unless it is anchored. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "text/grammar/terms.h"

/* Gives the texts that surely match or, if `negated`, those that surely do not: see characters.h. A NUL
 * must follow `text`. */
bool pattern_read(struct terms *t, const char *text, size_t length, bool negated, int *term,
                  struct error *err);

/* The pattern for a value of `format`, or NULL if that is only a note, as "password" and "int32" are. */
const char *pattern_of_format(const char *format);
