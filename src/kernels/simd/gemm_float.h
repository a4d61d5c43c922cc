/* Products of f32 inputs and weights of any format, which are widened in registers.
 * The including file defines FLOAT_TILE_ROWS and FLOAT_TILE_SUMS. */
#pragma once

#include "kernels/simd/tiles.h"

static void float_prepare(void *records, size_t group_bytes, const float *row, int n,
                          enum panel_format format)
{
    for (int first = 0; first < n; first += GROUP_INPUTS, records = (char *)records + group_bytes) {
        vf values[GROUP_VECTORS];
        load_input_group(values, row + first, n - first, format);
        FOR_UNROLLED (size_t v = 0; v < GROUP_VECTORS; v++)
            vf_store((float *)records + v * LANES, values[v]);
    }
}

/* The weights that a vector of outputs gives to input `i` of a step. */
INLINE vf widen_weights(enum panel_format format, const uint8_t *group, size_t step, size_t i, size_t output)
{
    if (format == PANEL_F16)
        return vf_load_f16(group + ((2 * step + i) * PANEL_OUTPUTS + output) * 2);
    const vi lanes = group_lanes(group, step, output);
    if (format == PANEL_F32)
        return (vf)lanes;
    if (format == PANEL_BF16)
        return (vf)(i ? (vu)lanes & 0xFFFF0000 : (vu)lanes << 16);
    const vi bytes = format == PANEL_Q8 ? lanes : nibble_levels(format, lanes, i >= 4);
    const vi levels =
        (bytes >> (int)(i % 4 * 8) & 0xFF) - (format == PANEL_Q8 ? (int)Q8_OFFSET : (int)NIBBLE_OFFSET);
    return vi_to_float(levels) * group_scales(format, group, step * 8 / MXFP4_BLOCK, output);
}

INLINE void float_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                       struct prefetcher *p)
{
    const size_t step_inputs = (size_t)panel_step_inputs(format);
    vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
    tile_begin(sums, b, t);
    for (size_t g = 0; g < (size_t)b->n_groups; g++) {
        const uint8_t *group = block_group(b, format, g);
        const float *x = tile_records(b, t, g, INPUT_F32);
        for (size_t step = 0; step < GROUP_INPUTS / step_inputs; step++) {
            if (format != PANEL_F32) /* f32 panels are mostly attention's, fresh in the cache */
                prefetch_step(p);
            FOR_UNROLLED (size_t i = 0; i < step_inputs; i++, x++) {
                vf weights[PANEL_VECTORS];
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                    weights[v] = widen_weights(format, group, step, i, t.first_output + v * LANES);
                FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
                    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                        sums[r][v] = vf_fma(vf_splat(x[r * GROUP_INPUTS]), weights[v], sums[r][v]);
            }
        }
    }
    tile_end(sums, b, t);
}

static void float_times_f32(const struct gemm_block *b)
{
    run_tiles(b, float_tile, PANEL_F32, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS);
}

static void float_times_bf16(const struct gemm_block *b)
{
    run_tiles(b, float_tile, PANEL_BF16, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS);
}

static void float_times_f16(const struct gemm_block *b)
{
    run_tiles(b, float_tile, PANEL_F16, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS);
}

static void float_times_q8(const struct gemm_block *b)
{
    run_tiles(b, float_tile, PANEL_Q8, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS);
}

static void float_times_q4(const struct gemm_block *b)
{
    run_tiles(b, float_tile, PANEL_Q4, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS);
}

static void float_times_mxfp4(const struct gemm_block *b)
{
    run_tiles(b, float_tile, PANEL_MXFP4, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS);
}
