/* Products of 16-bit inputs and Q12 or MXFP4 weights: up to twice the rate of f32, and within 1e-4 of it.
 * Each block is summed exactly in 32-bit integers. The including file defines multiply_bytes, and: */
#pragma once

#include "kernels/simd/tiles.h"

/* sum + the two products of each lane's pairs. */
INLINE vi dot_i16(vi sum, vi weights, vi x);

typedef int16_t half_vh __attribute__((vector_size(2 * LANES)));

enum {
    /* The largest inputs for which a block's sum cannot overflow. Levels reach 12 times 256; and 64 inputs
       are at most 8 times as long as their largest. */
    MXFP4_LARGEST_INPUT = INT32_MAX / (12 * 256 * MXFP4_BLOCK),
    Q12_LARGEST_INPUT = INT32_MAX / (8 * Q12_LENGTH),
    MOST_SHIFT = 7, /* between the scales of two MXFP4 blocks, for which their sums fit in one */
    STEP_PAIRS = 4, /* in a step of either format */
};

static const int8_t mxfp4_signed_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

INLINE void i16_narrow(void *records, size_t group_bytes, const float *row, int n,
                       const enum panel_format format)
{
    /* gemm_record_place exchanges two bits of an index. */
    const int other_bit = format == PANEL_MXFP4 ? 4 : 2;
    const vi moves = ((vi_lane_numbers() & 1) == 0) != ((vi_lane_numbers() & other_bit) == 0);
    for (int first = 0; first < n; first += GROUP_INPUTS, records = (char *)records + group_bytes) {
        struct i16_record *record = records;
        vf values[GROUP_VECTORS];
        load_input_group(values, row + first, n - first, format);
        const struct block_scale scale = scale_block(
            values, GROUP_VECTORS, 0, format == PANEL_MXFP4 ? MXFP4_LARGEST_INPUT : Q12_LARGEST_INPUT);
        record->scale = scale.step / (float)gemm_level_unit(format, INPUT_I16);
        FOR_UNROLLED (size_t v = 0; v < GROUP_VECTORS; v++) {
            values[v] = vf_select(moves, vf_swap(vf_swap(values[v], 1), other_bit), values[v]);
            const half_vh narrow = __builtin_convertvector(vf_round(values[v] * scale.inverse), half_vh);
            memcpy(record->values + v * LANES, &narrow, sizeof narrow);
        }
    }
}

static void i16_prepare(void *records, size_t group_bytes, const float *row, int n, enum panel_format format)
{
    if (format == PANEL_MXFP4)
        i16_narrow(records, group_bytes, row, n, PANEL_MXFP4);
    else
        i16_narrow(records, group_bytes, row, n, PANEL_Q12);
}

INLINE vi signed_levels(const uint8_t *group, size_t step, int half, size_t output)
{
    return vi_look_up((const uint8_t *)mxfp4_signed_levels, nibbles(group_lanes(group, step, output), half));
}

/* The weights that a vector of outputs gives to one of the four pairs of inputs in a step. */
INLINE vi unpack_pairs(enum panel_format format, const uint8_t *group, size_t step, size_t pair,
                       size_t output)
{
    const int half = (int)pair / 2;
    if (format == PANEL_MXFP4) {
        const vh levels = (vh)signed_levels(group, step, half, output);
        return (vi)(pair % 2 ? levels & 0xFF00 : levels << 8);
    }
    /* The other byte of each 16 bits gets the factor 0. */
    const vh codes = (vh)group_lanes(group, 3 * step + 2, output) >> 4 * half;
    return multiply_bytes(
        group_lanes(group, 3 * step + half, output),
        vi_look_up((const uint8_t *)q12_factors, (vi)(pair % 2 ? codes & 0x0F00 : codes & 0x000F)));
}

INLINE void widen_q12(void *widened, enum panel_format format, const uint8_t *group)
{
    uint8_t *to = widened;
    for (size_t step = 0; step < (size_t)panel_group_steps(format);
         step++, to += (size_t)STEP_PAIRS * STEP_BYTES) {
        FOR_UNROLLED (size_t output = 0; output < PANEL_OUTPUTS; output += LANES) {
            vi pairs[STEP_PAIRS];
            FOR_UNROLLED (size_t pair = 0; pair < STEP_PAIRS; pair++)
                pairs[pair] = unpack_pairs(format, group, step, pair, output);
            FOR_UNROLLED (size_t pair = 0; pair < STEP_PAIRS; pair++)
                vi_store(to + pair * STEP_BYTES + output * 4, pairs[pair]);
        }
    }
    memcpy(to, group + panel_scales_offset(format), SCALES_BYTES);
}

/* Whether widen_mxfp4 can take all of a block's groups: in a trained matrix, all but always. */
INLINE bool scales_are_near(const struct gemm_block *b)
{
    vi faults = {0};
    for (size_t g = 0; g < (size_t)b->n_groups; g++) {
        const uint8_t *scales = block_group(b, PANEL_MXFP4, g) + panel_scales_offset(PANEL_MXFP4);
        FOR_UNROLLED (size_t output = 0; output < PANEL_OUTPUTS; output += LANES) {
            const vi first = vi_load_u8(scales + output);
            const vi second = vi_load_u8(scales + PANEL_OUTPUTS + output);
            /* Far from the ends of f32's range, too. */
            faults |= (vi)((vu)(first - second + MOST_SHIFT) > 2 * MOST_SHIFT) | (vi)((vu)(first - 16) > 192);
        }
    }
    return vi_signs(faults) == 0;
}

/* Both blocks take the smaller of their scales, so the group is summed at once, like one of Q12. That rounds
 * the same exact sum, once, as i16_tile does when it adds the two blocks. */
INLINE void widen_mxfp4(void *widened, enum panel_format format, const uint8_t *group)
{
    uint8_t *to = widened;
    const uint8_t *scales = group + panel_scales_offset(format);
    FOR_ROLLED (size_t output = 0; output < PANEL_OUTPUTS; output += LANES) {
        const vi exponents[2] = {vi_load_u8(scales + output), vi_load_u8(scales + PANEL_OUTPUTS + output)};
        const vi least = (vi)vf_select(exponents[0] < exponents[1], (vf)exponents[0], (vf)exponents[1]);
        FOR_UNROLLED (size_t step = 0; step < GROUP_INPUTS / 8; step++) {
            const vu even = (0x00010001U + (vu){0}) << (vu)(exponents[step * 8 / MXFP4_BLOCK] - least);
            FOR_UNROLLED (size_t pair = 0; pair < STEP_PAIRS; pair += 2) {
                const vi levels = signed_levels(group, step, (int)pair / 2, output);
                uint8_t *at = to + (step * STEP_PAIRS + pair) * STEP_BYTES + output * 4;
                vi_store(at, multiply_bytes((vi)even, levels));
                vi_store(at + STEP_BYTES, multiply_bytes((vi)(even << 8), levels));
            }
        }
        const half_vh scale = __builtin_convertvector((least + 8) << 7, half_vh); /* in BF16, times 256 */
        memcpy(to + wide_group_bytes(2) - SCALES_BYTES + output * 2, &scale, sizeof scale);
    }
}

INLINE void i16_step(vi sums[MAX_TILE_ROWS][PANEL_VECTORS], enum panel_format format, const bool widened,
                     struct tile t, const uint8_t *group, const struct i16_record *x, size_t step,
                     struct prefetcher *p)
{
    FOR_UNROLLED (size_t pair = 0; pair < STEP_PAIRS; pair++) {
        if (widened ? pair % MANY_PREFETCH_STEPS == 0 : pair < step_bytes(format) / STEP_BYTES)
            prefetch_step(p);
        vi weights[PANEL_VECTORS];
        FOR_UNROLLED (size_t v = 0, output = t.first_output; v < t.n_vectors; v++, output += LANES)
            weights[v] = widened ? group_lanes(group, step * STEP_PAIRS + pair, output)
                                 : unpack_pairs(format, group, step, pair, output);
        FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++) {
            const vi inputs = vi_splat_bytes(x[r].values + (step * STEP_PAIRS + pair) * 2);
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                sums[r][v] = dot_i16(sums[r][v], weights[v], inputs);
        }
    }
}

/* For a block of MXFP4. Its sums are exact in f32, and the first block's wait in `first_half`. */
INLINE void add_half(float *y, struct tile t, vi sums[MAX_TILE_ROWS][PANEL_VECTORS],
                     vi first_half[MAX_TILE_ROWS][PANEL_VECTORS], const uint8_t *scales, size_t block,
                     const struct i16_record *x)
{
    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++) {
        const vf scale = group_scales(PANEL_MXFP4, scales, block, t.first_output + v * LANES);
        FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++) {
            float *total = y + r * PANEL_OUTPUTS + v * LANES;
            const vf sum = vi_to_float(sums[r][v]);
            if (block == 0)
                set_aside(&first_half[r][v], (vi)(sum * scale));
            else
                vf_store(total, vf_fma(vf_fma(sum, scale, (vf)first_half[r][v]), vf_splat(x[r].scale),
                                       vf_load(total)));
        }
    }
    __asm__ volatile("" ::: "memory"); /* as in add_block */
}

INLINE void i16_tile(const struct gemm_block *b, enum panel_format format, const bool widened, struct tile t,
                     struct prefetcher *p)
{
    const size_t n_blocks = GROUP_INPUTS / panel_block_inputs(format);
    const size_t block_steps = (size_t)panel_group_steps(format) / n_blocks;
    const size_t group_bytes = widened ? wide_group_bytes(2) : panel_group_bytes(format);
    float *y = tile_clear(b, t);
    for (size_t g = 0; g < (size_t)b->n_groups; g++) {
        const uint8_t *group = (const uint8_t *)b->w + g * group_bytes;
        const struct i16_record *x = tile_records(b, t, g, INPUT_I16);
        vi first_half[MAX_TILE_ROWS][PANEL_VECTORS];
        FOR_UNROLLED (size_t block = 0; block < n_blocks; block++) {
            vi sums[MAX_TILE_ROWS][PANEL_VECTORS];
            FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                    sums[r][v] = vi_splat(0);
            FOR_ROLLED (size_t step = 0; step < block_steps; step++)
                i16_step(sums, format, widened, t, group, x, block * block_steps + step, p);
            if (n_blocks == 1)
                add_block(y, t, sums, format, group + group_bytes - SCALES_BYTES, 0, &x->scale, sizeof *x);
            else
                add_half(y, t, sums, first_half, group + group_bytes - SCALES_BYTES, block, x);
        }
    }
}

INLINE void i16_few_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                         struct prefetcher *p)
{
    i16_tile(b, format, false, t, p);
}

INLINE void i16_many_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                          struct prefetcher *p)
{
    i16_tile(b, format, true, t, p);
}

FILLS_REGISTERS static void i16_many(const struct gemm_block *b, size_t group_bytes)
{
    run_tiles(b, i16_many_tile, PANEL_Q12, MANY_ROWS, MANY_SUMS,
              group_bytes * MANY_PREFETCH_STEPS / (GROUP_INPUTS / 2));
}

INLINE void i16_few(const struct gemm_block *b, enum panel_format format)
{
    run_tiles(b, i16_few_tile, format, FEW_ROWS, FEW_SUMS,
              CEIL_DIV(step_bytes(format), step_bytes(format) / STEP_BYTES));
}

static void i16_times_mxfp4(const struct gemm_block *b)
{
    if (b->n_rows <= FEW_ROWS || !scales_are_near(b))
        i16_few(b, PANEL_MXFP4);
    else
        run_widened(b, PANEL_MXFP4, widen_mxfp4, wide_group_bytes(2), i16_many);
}

static void i16_times_q12(const struct gemm_block *b)
{
    if (b->n_rows <= FEW_ROWS)
        i16_few(b, PANEL_Q12);
    else
        run_widened(b, PANEL_Q12, widen_q12, wide_group_bytes(2), i16_many);
}
