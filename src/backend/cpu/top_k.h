/* Exact selection of the best k, with one rule for ties: the lower index wins, and -0 equals +0.
 *
 * A score and its index are folded into one integer that sorts as they should. No two are equal, so the
 * result cannot depend on the order in which they were seen, or on how threads divided them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/dtype.h"

typedef uint64_t ranked;

static inline ranked rank(float score, int32_t index)
{
    const uint32_t bits = f32_bits(score + 0.0F);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~(uint32_t)index;
}

static inline int32_t ranked_index(ranked r)
{
    return (int32_t) ~(uint32_t)r;
}

static inline float ranked_score(ranked r)
{
    const uint32_t bits = (uint32_t)(r >> 32);
    return f32_from_bits(bits >> 31 ? bits & 0x7FFFFFFF : ~bits);
}

/* Moves the best k of n to the front, with the worst of those last among them. 0 < k <= n. */
void select_best(ranked *items, int n, int k);

void sort_by_index(ranked *items, int n);

/* The best k of a stream, in a buffer of 2k. Most of a long stream fails one comparison with `floor`. */
struct running_top {
    ranked *items;
    int count, k;
    ranked floor; /* 0 at the start */
};

/* Leaves at most k items. */
void running_top_trim(struct running_top *top);

static inline void running_top_offer(struct running_top *top, ranked item)
{
    if (item <= top->floor)
        return;
    top->items[top->count++] = item;
    if (top->count == 2 * top->k)
        running_top_trim(top);
}
