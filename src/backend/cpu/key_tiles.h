/* What attention and the indexer share: blocks of query rows, which meet one tile of 64 keys at a time.
 * Tiles lie at fixed places in a sequence, so a row meets the same tiles whatever step it is in. */
#pragma once

#include "backend/cpu/operators.h"

_Static_assert((int)TILE_KEYS == (int)PAGE_TOKENS, "a tile of consecutive keys lies in one page");

/* Consecutive rows of one sequence. */
struct row_block {
    const struct batch_sequence *sequence;
    int first_row, n_rows;
};

/* Cuts the rows whose positions are in [from, to) into blocks, and returns their number. */
int list_row_blocks(struct row_block *blocks, const struct batch *batch, int from, int to, int block_rows);

/* How many of this rank's keys a block's row sees. */
static inline int row_places(const struct batch *batch, struct row_block block, int row)
{
    return context_places_before(batch->context, row_position(block.sequence, block.first_row + row) + 1);
}

/* The cache rows of `n` places: those in `places`, or else those from `first` on. */
void tile_gather(struct key_tile *tile, struct tensor cache, const struct batch *batch,
                 const struct batch_sequence *sequence, const int32_t *places, int first, int n);

/* Starts to fetch rows that lie where no hardware would guess. */
void tile_prefetch(const struct key_tile *tile, int width);

/* A page that is fetched during products, a share for each key head. Pages do not follow one another. */
struct lookahead {
    const char *next;
    size_t share_bytes;
};

static inline const void *lookahead_take(struct lookahead *ahead)
{
    ahead->next += ahead->share_bytes;
    return ahead->next - ahead->share_bytes;
}

/* Multiplies a block's rows by all the panels of a packed tile, which start at its `w`. Between them they
 * fetch `ahead_bytes` from its `ahead`. */
void tile_multiply(const struct gemm_kernel *kernel, struct gemm_block b, int n_outputs, int n_inputs,
                   size_t ahead_bytes);
