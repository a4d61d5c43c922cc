/* Judges a value by a JSON Schema, with none of the product's code. Both have only reals as numbers. */
#pragma once

#include <jansson.h>

/* In this order, "and" is the least and "or" the greatest. Patterns, formats and multiples of
 * fractions are undecided. */
enum verdict { INVALID, UNDECIDED, VALID };

enum verdict validate(const json_t *schema, const json_t *value);
