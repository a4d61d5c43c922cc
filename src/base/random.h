/* SplitMix64: a small generator whose whole state is its seed. Not for secrets. */
#pragma once

#include <stdint.h>

struct random {
    uint64_t state;
};

static inline uint64_t random_bits(struct random *r)
{
    uint64_t z = r->state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

/* Uniform in [0, 1). */
static inline double random_unit(struct random *r)
{
    return (double)(random_bits(r) >> 11) * 0x1p-53;
}

/* Uniform in [-1, 1]. */
static inline float random_signed(struct random *r)
{
    return (float)(2 * random_unit(r) - 1);
}

/* Uniform in [0, n). */
static inline int random_below(struct random *r, int n)
{
    return (int)((random_bits(r) >> 32) * (uint64_t)n >> 32);
}
