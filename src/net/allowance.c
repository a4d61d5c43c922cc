#include "net/allowance.h"

uint64_t allowance_largest(const struct allowance *a)
{
    return a->limit_bytes - a->limit_bytes / 8;
}

static bool is_small(const struct allowance *a, uint64_t size_bytes)
{
    return size_bytes <= a->limit_bytes / 32;
}

bool allowance_try(struct allowance *a, uint64_t *held_bytes, uint64_t wanted_bytes)
{
    const uint64_t limit_bytes = is_small(a, wanted_bytes) ? a->limit_bytes : allowance_largest(a);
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

bool allowance_grow(struct allowance *a, uint64_t *held_bytes, uint64_t more_bytes)
{
    allowance_set(a, held_bytes, *held_bytes + more_bytes);
    return is_small(a, *held_bytes) ||
           (*held_bytes <= allowance_largest(a) && a->used_bytes <= a->limit_bytes);
}
