#include "net/allowance.h"

uint64_t allowance_largest(const struct allowance *a)
{
    return a->limit_bytes - a->limit_bytes / 8;
}

bool allowance_try(struct allowance *a, uint64_t *held_bytes, uint64_t wanted_bytes)
{
    const bool is_small = wanted_bytes <= a->limit_bytes / 32;
    const uint64_t limit_bytes = is_small ? a->limit_bytes : allowance_largest(a);
    uint64_t before = a->used_bytes, after;
    do {
        after = before - *held_bytes + wanted_bytes;
        if (wanted_bytes > *held_bytes && after > limit_bytes)
            return false;
    } while (!atomic_compare_exchange_weak(&a->used_bytes, &before, after));
    *held_bytes = wanted_bytes;
    return true;
}

void allowance_set(struct allowance *a, uint64_t *held_bytes, uint64_t wanted_bytes)
{
    a->used_bytes += wanted_bytes - *held_bytes;
    *held_bytes = wanted_bytes;
}
