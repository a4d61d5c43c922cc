/* The indexer's scores for a block of rows, one tile of keys at a time. A tile is packed once for all rows.
 *
 * It multiplies in the keys' own type where the CPU can: integers by the index kernel, BF16 by a matrix
 * kernel. Otherwise it widens them. */
#pragma once

#include "backend/cpu/key_tiles.h"

enum { MOST_SCORER_ROWS = 64 };

/* Enough to repay the packing of a tile, while their queries stay in the level 2 cache. */
static inline int scorer_rows(int n_heads)
{
    return MAX(1, MIN(MOST_SCORER_ROWS, 512 / n_heads));
}

struct scorer {
    const struct cpu_device *device;
    enum arithmetic arithmetic;
    int n_heads, width, n_pairs;
    const struct gemm_kernel *gemm; /* unless it multiplies integers */
    size_t row_bytes;               /* of a row's queries, as prepared */
    char *queries;
    float *weights; /* [row][head] */
    void *keys;
    float *products; /* [head][key]; or a query, on its way to its place */
    float key_scales[TILE_KEYS];
};

enum arithmetic scorer_arithmetic(const struct cpu_device *device, enum dtype key_type);

/* Returns the bytes that it needs of `memory`, which may be NULL to ask just that. */
size_t scorer_start(struct scorer *s, const struct cpu_device *device, const struct index_topk_op *op,
                    char *memory);

void scorer_set_row(const struct scorer *s, int row, const float *queries, const float *weights);
void scorer_set_keys(struct scorer *s, const struct key_tile *tile);

/* Scores the first rows, as an index kernel does. `ahead` is fetched meanwhile. */
void scorer_run(const struct scorer *s, struct index_scores *rows, const float *floors, int n_rows,
                const void *ahead);
