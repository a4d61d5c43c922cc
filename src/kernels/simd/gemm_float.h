/* Products of f32 inputs and weights of any format. For a few rows the weights are widened in registers; for
 * many, once, into the level 1 cache. The bits are the same. The including file defines FLOAT_TILE_ROWS and
 * FLOAT_TILE_SUMS, and WIDENING_TILE_ROWS: the height that leaves registers for widening. */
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

enum { F32_RUN = 4 }; /* f32 steps that the loops here take as one */

/* The weights that a vector of outputs gives to input `i` of a step. */
INLINE vf widen_weights(enum panel_format format, const uint8_t *group, size_t step, size_t i, size_t output)
{
    if (format == PANEL_F16)
        return vf_load_f16(group + ((2 * step + i) * PANEL_OUTPUTS + output) * 2);
    if (format == PANEL_F32)
        return (vf)group_lanes(group, F32_RUN * step + i, output);
    const vi lanes = group_lanes(group, step, output);
    if (format == PANEL_BF16)
        return (vf)(i ? (vu)lanes & 0xFFFF0000 : (vu)lanes << 16);
    const vi bytes = format == PANEL_Q8 ? lanes : nibble_levels(format, lanes, (int)i % 2);
    const int byte = (int)(format == PANEL_Q8 ? i : i / 2);
    const vi levels = (bytes >> byte * 8 & 0xFF) - (format == PANEL_Q8 ? (int)Q8_OFFSET : (int)NIBBLE_OFFSET);
    return vi_to_float(levels) * (format == PANEL_MXFP4 ? 0.5F : 1) *
           group_scales(format, group + panel_scales_offset(format), step * 8 / MXFP4_BLOCK, output);
}

/* `eager` prefetches at each input, and not at each step. */
INLINE void float_steps(const struct gemm_block *b, enum panel_format format, const bool eager, struct tile t,
                        struct prefetcher *p)
{
    const size_t step_inputs = format == PANEL_F32 ? F32_RUN : (size_t)panel_step_inputs(format);
    vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
    tile_begin(sums, b, t);
    for (size_t g = 0; g < (size_t)b->n_groups; g++) {
        const uint8_t *group = block_group(b, format, g);
        const float *x = tile_records(b, t, g, INPUT_F32);
        for (size_t step = 0; step < GROUP_INPUTS / step_inputs; step++) {
            FOR_UNROLLED (size_t i = 0; i < step_inputs; i++, x++) {
                if (eager || i == 0)
                    prefetch_step(p);
                vf weights[PANEL_VECTORS];
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                    weights[v] = widen_weights(format, group, step, i, t.first_output + v * LANES);
                FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
                    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                        sums[r][v] = vf_accumulate(sums[r][v], vf_splat(x[r * GROUP_INPUTS]), weights[v]);
            }
        }
    }
    tile_end(sums, b, t);
}

INLINE void float_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                       struct prefetcher *p)
{
    float_steps(b, format, false, t, p);
}

INLINE void eager_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                       struct prefetcher *p)
{
    float_steps(b, format, true, t, p);
}

static void f32_tiles(const struct gemm_block *b, size_t group_bytes)
{
    run_tiles(b, float_tile, PANEL_F32, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS,
              group_bytes * F32_RUN / GROUP_INPUTS);
}

static void float_times_f32(const struct gemm_block *b)
{
    if (b->n_rows <= FLOAT_TILE_ROWS)
        run_tiles(b, eager_tile, PANEL_F32, FLOAT_TILE_ROWS, FLOAT_TILE_SUMS, STEP_BYTES);
    else
        f32_tiles(b, panel_group_bytes(PANEL_F32));
}

INLINE void widen_to_floats(void *widened, enum panel_format format, const uint8_t *group)
{
    float *to = widened;
    for (size_t step = 0; step < (size_t)panel_group_steps(format); step++)
        FOR_UNROLLED (size_t i = 0; i < (size_t)panel_step_inputs(format); i++)
            FOR_UNROLLED (size_t output = 0; output < PANEL_OUTPUTS; output += LANES, to += LANES)
                vf_store(to, widen_weights(format, group, step, i, output));
}

INLINE void float_times_narrow(const struct gemm_block *b, enum panel_format format)
{
    if (b->n_rows <= 2 * FLOAT_TILE_ROWS)
        run_tiles(b, float_tile, format, WIDENING_TILE_ROWS, FLOAT_TILE_SUMS, step_bytes(format));
    else
        run_widened(b, format, widen_to_floats, panel_group_bytes(PANEL_F32), f32_tiles);
}

static void float_times_bf16(const struct gemm_block *b)
{
    float_times_narrow(b, PANEL_BF16);
}

static void float_times_f16(const struct gemm_block *b)
{
    float_times_narrow(b, PANEL_F16);
}

static void float_times_q8(const struct gemm_block *b)
{
    float_times_narrow(b, PANEL_Q8);
}

static void float_times_q4(const struct gemm_block *b)
{
    float_times_narrow(b, PANEL_Q4);
}

static void float_times_mxfp4(const struct gemm_block *b)
{
    float_times_narrow(b, PANEL_MXFP4);
}
