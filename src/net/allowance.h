/* A number of bytes that many holders share, from any thread. The last eighth is kept for small holders, so
 * that a few large ones cannot shut them out. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct allowance {
    uint64_t limit_bytes;
    _Atomic uint64_t used_bytes;
};

/* The most that one holder can ever get. */
uint64_t allowance_largest(const struct allowance *a);

/* Changes a holding to `wanted_bytes`. Shrinking always succeeds; on false, nothing changed. */
bool allowance_try(struct allowance *a, uint64_t *held_bytes, uint64_t wanted_bytes);

/* The same for memory that is in use already: it may pass the limit. */
void allowance_set(struct allowance *a, uint64_t *held_bytes, uint64_t wanted_bytes);

/* Adds such memory. False if the holder should let go: it is a large one, and has more than any one can get
 * or finds the limit passed. */
bool allowance_grow(struct allowance *a, uint64_t *held_bytes, uint64_t more_bytes);
