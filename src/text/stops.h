/* Stop strings: ends a text before the first of them to be completed, although it arrives in pieces.
 * Each byte costs a constant time for each string, on average (Knuth, Morris and Pratt). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024 };

struct stop {
    char *text;
    size_t length;
    uint16_t *borders; /* for each n: the longest proper prefix of the first n bytes that also ends them */
};

/* Starts as `{0}`. */
struct stop_set {
    struct stop *stops;
    size_t count;
};

/* The text is UTF-8 and not empty, and the caller keeps to the limits. */
void stop_set_add(struct stop_set *set, const char *text, size_t length);
uint64_t stop_set_bytes(const struct stop_set *set);
void stop_set_free(struct stop_set *set);

/* One text's place. The other members start as 0. */
struct stop_filter {
    const struct stop_set *set;
    const struct stop *found; /* once it is set, nothing more passes */
    uint16_t n_matched[MAX_STOPS];
    struct buffer held;
};

/* Takes whole characters, and adds to `out` those that can no longer be part of a stop string. */
void stop_filter_pass(struct stop_filter *f, const char *text, size_t length, struct buffer *out);

/* At a break in the text, or its end: adds to `out` what was held back. */
void stop_filter_flush(struct stop_filter *f, struct buffer *out);
void stop_filter_free(struct stop_filter *f);
