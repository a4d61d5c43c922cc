/* Reads a JSON number a character at a time, and takes a character only if the number can still end within
 * its range. The arithmetic is exact, in units of 1e-18. A number has at most 19 digits before its point and
 * 18 after; one with a fraction has at most 15 before, so that a reader's rounding cannot carry it over a
 * bound. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"

typedef __int128 decimal;

struct number_range {
    decimal min, max, step;      /* the multiples of step from min to max */
    double rough_min, rough_max; /* the bounds for numbers with an exponent, and for constants */
    double divisor;              /* a multipleOf that was written as a float, or 0 */
    bool is_integer;             /* no point and no exponent */
};

struct number_range number_range_all(bool is_integer);
struct number_range number_range_between(int first, int last); /* of integers */

/* These narrow a range by a JSON number. The second is false if it cannot. */
void number_range_bound(struct number_range *r, const json_t *bound, bool is_upper, bool is_exclusive);
bool number_range_multiple(struct number_range *r, const json_t *divisor);

bool number_range_is_empty(const struct number_range *r);
bool number_range_holds(const struct number_range *r, const json_t *number);

/* For a range of integers: the first and the last, if both fit. */
bool number_range_ends(const struct number_range *r, int64_t *first, int64_t *last, int64_t *step);

/* Whether `value` is a number, even one too wide for Jansson, and the nearest double. */
bool number_read(const json_t *value, double *nearest);

struct number_place { /* starts as zeros */
    uint64_t whole, fraction;
    uint8_t phase, n_digits; /* of the fraction or the exponent */
    uint8_t exponent;
    bool is_negative, exponent_is_negative;
};

/* After false, the place means nothing. */
bool number_take(const struct number_range *r, struct number_place *p, int symbol);
bool number_may_end(const struct number_range *r, const struct number_place *p);
