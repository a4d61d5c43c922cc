/* The indexer's scores, straight from integer keys and queries. A CPU without such a kernel widens them, and
 * uses a matrix kernel. */
#pragma once

#include "kernels/vector.h"

enum { INDEX_PAIRS = 4 }; /* in a step of a query */

/* Some rows' queries, and one tile of keys. No query or key is longer than narrow_to_scaled makes them. */
struct index_block {
    const int16_t *queries; /* [row][step][head][INDEX_PAIRS][2] */
    const float *weights;   /* [row][head], times the queries' scales */
    const float *floors;    /* [row] */
    const int32_t *keys;    /* from pack_pairs */
    const float *key_scales;
    int n_rows, n_heads, n_steps;
    const void *ahead; /* as many bytes as `keys` has are prefetched from here; it need not be valid memory */
};

struct index_scores {
    float scores[TILE_KEYS];
    uint64_t above; /* has bit i unless score i is at or below the row's floor */
};

struct index_kernel {
    const char *name;
    unsigned needs; /* enum cpu_feature */
    /* For each row, scores[key] = key_scales[key] * sum over heads of weight * max(0, query . key) */
    void (*score)(struct index_scores *rows, const struct index_block *block);
};

/* Puts one head's query, of `n_steps` steps, in its place among a row's. */
static inline void index_place_query(int16_t *row, const int16_t *query, size_t head, size_t n_heads,
                                     size_t n_steps)
{
    for (size_t step = 0; step < n_steps; step++)
        memcpy(row + (step * n_heads + head) * 2 * INDEX_PAIRS, query + step * 2 * INDEX_PAIRS,
               sizeof(int16_t[2][INDEX_PAIRS]));
}

extern const struct index_kernel index_avx2, index_avx512, index_avx512vnni;

/* Those that this build has, best first, ending with NULL. */
extern const struct index_kernel *const index_kernels[];

/* NULL if there is none. */
const struct index_kernel *index_choose(unsigned features);
