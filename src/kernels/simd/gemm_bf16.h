/* Products of BF16 inputs and BF16 weights, for CPUs that multiply pairs of them.
 * The including file defines BF16_TILE_ROWS and BF16_TILE_SUMS, and: */
#pragma once

#include "kernels/simd/tiles.h"

/* sum + the two products of each lane's pairs. */
INLINE vf dot_bf16(vf sum, vi weights, vi x);
INLINE void vf_store_bf16(void *to, vf v);

static void bf16_prepare(void *records, size_t group_bytes, const float *row, int n, enum panel_format format)
{
    for (int first = 0; first < n; first += GROUP_INPUTS, records = (char *)records + group_bytes) {
        vf values[GROUP_VECTORS];
        load_input_group(values, row + first, n - first, format);
        FOR_UNROLLED (size_t v = 0; v < GROUP_VECTORS; v++)
            vf_store_bf16((uint16_t *)records + v * LANES, values[v]);
    }
}

INLINE void bf16_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                      struct prefetcher *p)
{
    vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
    tile_begin(sums, b, t);
    for (size_t g = 0; g < (size_t)b->n_groups; g++) {
        const uint16_t *x = tile_records(b, t, g, INPUT_BF16);
        for (size_t step = 0; step < GROUP_INPUTS / 2; step++, x += 2) {
            prefetch_step(p);
            vi weights[PANEL_VECTORS];
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                weights[v] = group_lanes(block_group(b, format, g), step, t.first_output + v * LANES);
            FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                    sums[r][v] = dot_bf16(sums[r][v], weights[v], vi_splat_bytes(x + r * GROUP_INPUTS));
        }
    }
    tile_end(sums, b, t);
}

static void bf16_times_bf16(const struct gemm_block *b)
{
    run_tiles(b, bf16_tile, PANEL_BF16, BF16_TILE_ROWS, BF16_TILE_SUMS, step_bytes(PANEL_BF16));
}
