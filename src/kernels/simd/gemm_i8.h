/* Products of 8-bit inputs and integer weights. Each block is summed exactly in 32-bit integers, then
 * scaled and added to the f32 result. The including file defines I8_TILE_ROWS and I8_TILE_SUMS, and: */
#pragma once

#include "kernels/simd/tiles.h"

/* Whether the two products below leave the weights' offset in their sums. */
INLINE bool dot_keeps_offset(enum panel_format format);
/* sum + the four products of each lane's stored Q8 weights with the inputs x. */
INLINE vi dot_q8(vi sum, vi weights, vi x);
/* The same for two sets of four levels, from nibble_levels. */
INLINE vi dot_levels(vi sum, vi low, vi x_low, vi high, vi x_high);

INLINE size_t i8_blocks(enum panel_format format)
{
    return format == PANEL_MXFP4 ? GROUP_INPUTS / MXFP4_BLOCK : 1;
}

INLINE void quantize_block(struct i8_record *record, const vf values[GROUP_VECTORS], size_t block,
                           enum panel_format format)
{
    const size_t n_vectors = GROUP_VECTORS / i8_blocks(format);
    const size_t first = block * n_vectors;
    const struct block_scale scale = scale_block(values + first, n_vectors, INT8_MAX);
    vi sums = {0};
    FOR_UNROLLED (size_t v = first; v < first + n_vectors; v++) {
        const vi rounded = vf_round(values[v] * scale.inverse);
        vi_store_i8(record->values + v * LANES, rounded);
        sums += (vi)((vu)rounded << 24) >> 24;
    }
    record->scale[block] = scale.step;
    record->start[block] = -(format == PANEL_Q8 ? (int)Q8_OFFSET : (int)NIBBLE_OFFSET) * vi_sum(sums);
}

static void i8_prepare(void *records, size_t group_bytes, const float *row, int n, enum panel_format format)
{
    for (int first = 0; first < n; first += GROUP_INPUTS, records = (char *)records + group_bytes) {
        vf values[GROUP_VECTORS];
        load_input_group(values, row + first, n - first, format);
        if (format == PANEL_MXFP4) {
            quantize_block(records, values, 0, PANEL_MXFP4);
            quantize_block(records, values, 1, PANEL_MXFP4);
        } else {
            quantize_block(records, values, 0, format == PANEL_Q8 ? PANEL_Q8 : PANEL_Q4);
        }
    }
}

INLINE void i8_step(vi sums[MAX_TILE_ROWS][PANEL_VECTORS], enum panel_format format, struct tile t,
                    const uint8_t *group, const struct i8_record *x, size_t step)
{
    vi low[PANEL_VECTORS];
    vi high[PANEL_VECTORS];
    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++) {
        const vi lanes = group_lanes(group, step, t.first_output + v * LANES);
        low[v] = format == PANEL_Q8 ? lanes : nibble_levels(format, lanes, 0);
        high[v] = nibble_levels(format, lanes, 1);
    }
    FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++) {
        const int8_t *values = x[r].values + step * (size_t)panel_step_inputs(format);
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            sums[r][v] = format == PANEL_Q8 ? dot_q8(sums[r][v], low[v], vi_splat_bytes(values))
                                            : dot_levels(sums[r][v], low[v], vi_splat_bytes(values), high[v],
                                                         vi_splat_bytes(values + 4));
    }
}

INLINE void i8_tile(const struct gemm_block *b, enum panel_format format, struct tile t, struct prefetcher *p)
{
    tile_clear(b, t);
    const size_t n_blocks = i8_blocks(format);
    const size_t block_steps = (size_t)panel_group_steps(format) / n_blocks;
    for (size_t at = 0; at < (size_t)b->n_groups * n_blocks; at++) {
        const size_t block = at % n_blocks;
        const uint8_t *group = block_group(b, format, at / n_blocks);
        const struct i8_record *x = tile_records(b, t, at / n_blocks, INPUT_I8);
        vi sums[MAX_TILE_ROWS][PANEL_VECTORS];
        FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                sums[r][v] = vi_splat(dot_keeps_offset(format) ? x[r].start[block] : 0);
        FOR_ROLLED (size_t step = 0; step < block_steps; step++) {
            prefetch_step(p);
            i8_step(sums, format, t, group, x, block * block_steps + step);
        }
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++) {
            const vf scales = group_scales(format, group, block, t.first_output + v * LANES);
            FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
                add_block_sum(tile_sums(b, t, r, v), sums[r][v], scales, x[r].scale[block]);
        }
    }
}

static void i8_times_q8(const struct gemm_block *b)
{
    run_tiles(b, i8_tile, PANEL_Q8, I8_TILE_ROWS, I8_TILE_SUMS, step_bytes(PANEL_Q8));
}

static void i8_times_q4(const struct gemm_block *b)
{
    run_tiles(b, i8_tile, PANEL_Q4, I8_TILE_ROWS, I8_TILE_SUMS, step_bytes(PANEL_Q4));
}

static void i8_times_mxfp4(const struct gemm_block *b)
{
    run_tiles(b, i8_tile, PANEL_MXFP4, I8_TILE_ROWS, I8_TILE_SUMS, step_bytes(PANEL_MXFP4));
}
