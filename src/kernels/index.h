/* The indexer's scores, straight from integer keys and queries. A CPU without such a kernel widens them, and
 * uses a matrix kernel. */
#pragma once

#include "kernels/vector.h"

/* One row's queries, and one tile of keys. No query or key is longer than narrow_to_scaled makes them. */
struct index_block {
    const int16_t *queries; /* [head][pair][2] */
    const float *weights;   /* of the heads, times their queries' scales */
    const int32_t *keys;    /* from pack_pairs */
    const float *key_scales;
    int n_heads, n_pairs; /* the pairs are a multiple of INDEX_PAIRS */
    const void *ahead;    /* as many bytes as `keys` has are prefetched from here, unless it is NULL */
};

enum { INDEX_PAIRS = 4 };

struct index_kernel {
    const char *name;
    unsigned needs; /* enum cpu_feature */
    /* y[key] = key_scales[key] * sum over heads of weight * max(0, query . key), for 64 keys */
    void (*score)(float *y, const struct index_block *block);
};

extern const struct index_kernel index_avx2, index_avx512, index_avx512vnni;

/* Those that this build has, best first, ending with NULL. */
extern const struct index_kernel *const index_kernels[];

/* NULL if there is none. */
const struct index_kernel *index_choose(unsigned features);
