/* Products of 16-bit inputs and Q16 or MXFP4 weights: up to twice the rate of f32, and within 1e-4 of it.
 * Each block is summed exactly in 32-bit integers. The including file defines I16_TILE_ROWS and
 * I16_TILE_SUMS, Q16_TILE_ROWS and Q16_TILE_SUMS, and: */
#pragma once

#include "kernels/simd/tiles.h"

/* sum + the two products of each lane's pairs. */
INLINE vi dot_i16(vi sum, vi weights, vi x);

typedef uint16_t vh __attribute__((vector_size(4 * LANES)));
typedef int16_t half_vh __attribute__((vector_size(2 * LANES)));

enum {
    LEVEL_UNIT =
        256, /* an MXFP4 level lands in the upper byte of its 16 bits, which saves extending its sign */
    /* The largest inputs for which a block's sum cannot overflow. Levels reach 12; and 64 inputs are at most
       8 times as long as their largest. */
    MXFP4_LARGEST_INPUT = INT32_MAX / (12 * LEVEL_UNIT * MXFP4_BLOCK),
    Q16_LARGEST_INPUT = INT32_MAX / (8 * Q16_LENGTH),
};

static const int8_t mxfp4_signed_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

INLINE void i16_narrow(void *records, size_t group_bytes, const float *row, int n,
                       const enum panel_format format)
{
    const size_t n_blocks = format == PANEL_MXFP4 ? GROUP_INPUTS / MXFP4_BLOCK : 1;
    const size_t block_vectors = GROUP_VECTORS / n_blocks;
    const vi moves = ((vi_lane_numbers() + 1) & 2) != 0; /* the middle two of each four */
    for (int first = 0; first < n; first += GROUP_INPUTS, records = (char *)records + group_bytes) {
        struct i16_record *record = records;
        vf values[GROUP_VECTORS];
        load_input_group(values, row + first, n - first, format);
        FOR_UNROLLED (size_t block = 0; block < n_blocks; block++) {
            const struct block_scale scale =
                scale_block(values + block * block_vectors, block_vectors,
                            format == PANEL_MXFP4 ? MXFP4_LARGEST_INPUT : Q16_LARGEST_INPUT);
            record->scale[block] = scale.step;
            FOR_UNROLLED (size_t v = block * block_vectors; v < (block + 1) * block_vectors; v++) {
                if (format == PANEL_MXFP4)
                    values[v] = vf_select(moves, vf_swap(vf_swap(values[v], 1), 2), values[v]);
                const half_vh narrow = __builtin_convertvector(vf_round(values[v] * scale.inverse), half_vh);
                memcpy(record->values + v * LANES, &narrow, sizeof narrow);
            }
        }
    }
}

static void i16_prepare(void *records, size_t group_bytes, const float *row, int n, enum panel_format format)
{
    if (format == PANEL_MXFP4)
        i16_narrow(records, group_bytes, row, n, PANEL_MXFP4);
    else
        i16_narrow(records, group_bytes, row, n, PANEL_Q16);
}

INLINE void q16_step(vi sums[MAX_TILE_ROWS][PANEL_VECTORS], struct tile t, const uint8_t *group,
                     const struct i16_record *x, size_t step)
{
    vi weights[PANEL_VECTORS];
    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
        weights[v] = group_lanes(group, step, t.first_output + v * LANES);
    FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            sums[r][v] = dot_i16(sums[r][v], weights[v], vi_splat_bytes(x[r].values + step * 2));
}

INLINE void mxfp4_step(vi sums[MAX_TILE_ROWS][PANEL_VECTORS], struct tile t, const uint8_t *group,
                       const struct i16_record *x, size_t step)
{
    FOR_UNROLLED (size_t half = 0; half < 2; half++) {
        vi levels[PANEL_VECTORS];
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            levels[v] = vi_look_up((const uint8_t *)mxfp4_signed_levels,
                                   nibbles(group_lanes(group, step, t.first_output + v * LANES), (int)half));
        FOR_UNROLLED (size_t odd = 0; odd < 2; odd++)
            FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                    sums[r][v] = dot_i16(sums[r][v], (vi)(odd ? (vh)levels[v] & 0xFF00 : (vh)levels[v] << 8),
                                         vi_splat_bytes(x[r].values + step * 8 + half * 4 + odd * 2));
    }
}

INLINE void i16_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                     struct prefetcher *p)
{
    const bool mxfp4 = format == PANEL_MXFP4;
    const size_t n_blocks = mxfp4 ? GROUP_INPUTS / MXFP4_BLOCK : 1;
    const size_t block_steps = (size_t)panel_group_steps(format) / n_blocks;
    tile_clear(b, t);
    for (size_t at = 0; at < (size_t)b->n_groups * n_blocks; at++) {
        const size_t block = at % n_blocks;
        const uint8_t *group = block_group(b, format, at / n_blocks);
        const struct i16_record *x = tile_records(b, t, at / n_blocks, INPUT_I16);
        vi sums[MAX_TILE_ROWS][PANEL_VECTORS];
        FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                sums[r][v] = vi_splat(0);
        FOR_ROLLED (size_t step = 0; step < block_steps; step++) {
            prefetch_step(p);
            if (mxfp4)
                mxfp4_step(sums, t, group, x, block * block_steps + step);
            else
                q16_step(sums, t, group, x, step);
        }
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++) {
            const vf scales = group_scales(format, group, block, t.first_output + v * LANES) *
                              (mxfp4 ? 1.0F / LEVEL_UNIT : 1);
            FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
                add_block_sum(tile_sums(b, t, r, v), sums[r][v], scales, x[r].scale[block]);
        }
    }
}

static void i16_times_mxfp4(const struct gemm_block *b)
{
    run_tiles(b, i16_tile, PANEL_MXFP4, I16_TILE_ROWS, I16_TILE_SUMS, step_bytes(PANEL_MXFP4));
}

static void i16_times_q16(const struct gemm_block *b)
{
    run_tiles(b, i16_tile, PANEL_Q16, Q16_TILE_ROWS, Q16_TILE_SUMS, step_bytes(PANEL_Q16));
}
