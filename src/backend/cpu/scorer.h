/* The indexer's scores for a block of rows, one tile of keys at a time. A tile is packed once for all rows.
 *
 * It multiplies in the keys' own type where the CPU can: integers by the index kernel, BF16 by a matrix
 * kernel. Otherwise it widens them. */
#pragma once

#include "backend/cpu/key_tiles.h"

enum { SCORER_ROWS = 16 };

struct scorer {
    const struct cpu_device *device;
    enum arithmetic arithmetic;
    int n_heads, width, n_pairs;
    const struct gemm_kernel *gemm; /* unless it multiplies integers */
    size_t row_bytes;               /* of a row's queries, as prepared */
    char *queries;
    float *weights; /* [row][head] */
    void *keys;
    float *products; /* [head][key] */
    float key_scales[TILE_KEYS];
};

enum arithmetic scorer_arithmetic(const struct cpu_device *device, enum dtype key_type);

/* Returns the bytes that it needs of `memory`, which may be NULL to ask just that. */
size_t scorer_start(struct scorer *s, const struct cpu_device *device, const struct index_topk_op *op,
                    char *memory);

void scorer_set_row(const struct scorer *s, int row, const float *queries, const float *weights);
void scorer_set_keys(struct scorer *s, const struct key_tile *tile);

/* `next_page` is optional, and is fetched meanwhile. */
void scorer_run(const struct scorer *s, float scores[TILE_KEYS], int row, const void *next_page);
