/* Products of 8-bit inputs and integer weights. Each block is summed exactly in 32-bit integers, then
 * scaled and added to the f32 result.
 *
 * Where a dot product takes the weights with their offset, each run of inputs has a `start` that cancels it.
 * A run is a whole block, unless the CPU can only sum byte products in 16 bits. Those sums may wrap on the
 * way; runs are short enough, and scales chosen so, that the true sum at the end always fits.
 *
 * The including file defines the constants DOT_KEEPS_OFFSET and SHORT_SUMS, and: */
#pragma once

#include <float.h>
#include <math.h>

#include "kernels/simd/tiles.h"

/* Adds to one or two vectors of sums the four products of each lane's weights, which are stored with
 * `offset`, and the inputs x. With SHORT_SUMS, each half of a lane has its own sum. */
INLINE void dot_i8(vi *sums, const vi *weights, size_t n_vectors, int offset, vi x);
/* With SHORT_SUMS, the sum of each lane's halves; otherwise the lanes as they are. */
INLINE vi close_run(vi sums);

/* The length that Q8_RUN_LENGTH leaves for the inputs of a 16-bit sum, less what rounding may add. */
enum { Q8_INPUT_RUN_LENGTH = INT16_MAX / Q8_RUN_LENGTH - 2 };

INLINE int weight_offset(enum panel_format format)
{
    return format == PANEL_Q8 ? Q8_OFFSET : NIBBLE_OFFSET;
}

/* Half of a run's products fit in 16 bits: Q4's levels reach 30, and MXFP4's 12. */
INLINE size_t run_inputs(enum panel_format format)
{
    return !SHORT_SUMS || format == PANEL_MXFP4 ? panel_block_inputs(format)
           : format == PANEL_Q8                 ? Q8_RUN_INPUTS
                                                : 16;
}

/* What must stay within a byte's range for Q8's short sums to be right: the sum of each pair of inputs, or
 * their two products would saturate; and the length of each half of a run, in proportion. */
INLINE float short_sum_bound(const vf values[GROUP_VECTORS])
{
    const size_t run_vectors = Q8_RUN_INPUTS / LANES;
    vf pairs = {0};
    vf longest = vf_splat(FLT_MIN); /* smaller squares vanish */
    FOR_UNROLLED (size_t first = 0; first < GROUP_VECTORS; first += run_vectors) {
        vf squares = {0};
        FOR_UNROLLED (size_t v = first; v < first + run_vectors; v++) {
            pairs = vf_max(pairs, vf_abs(values[v] + vf_swap(values[v], 1)));
            squares = vf_fma(values[v], values[v], squares);
        }
        FOR_UNROLLED (int round = 0; round < __builtin_ctz(LANES); round++)
            if (round != 1)
                squares += vf_swap(squares, 1 << round);
        longest = vf_max(longest, squares);
    }
    const float by_pairs = vf_largest(pairs);
    const float by_length = sqrtf(vf_largest(longest)) * ((float)INT8_MAX / Q8_INPUT_RUN_LENGTH);
    return MAX(by_pairs, by_length);
}

/* `bytes` are the record's values from `first` on. */
INLINE void find_starts(struct i8_record *record, vi bytes, size_t first, enum panel_format format)
{
    const size_t run_lanes = run_inputs(format) / 4;
    const vi offsets = (vi)(0x01010101U * (uint32_t)weight_offset(format) + (vu){0});
    vi sums = {0};
    dot_i8(&sums, &offsets, 1, 0, bytes);
    FOR_UNROLLED (int round = 0; round < __builtin_ctz(run_lanes); round++) {
        const vi other = (vi)vf_swap((vf)sums, 1 << round);
        sums = SHORT_SUMS ? (vi)((vh)sums + (vh)other) : sums + other;
    }
    sums = SHORT_SUMS ? (vi)(-(vh)sums) : -sums;
    FOR_UNROLLED (size_t lane = 0; lane < LANES; lane += run_lanes)
        record->start[(first / 4 + lane) / run_lanes] = sums[lane];
}

/* In each eight. */
INLINE vi even_bytes_first(vi bytes)
{
    typedef uint64_t eights __attribute__((vector_size(4 * LANES)));
    eights x = (eights)bytes;
    eights moved = (x ^ x >> 8) & 0x0000FF000000FF00;
    x ^= moved | moved << 8;
    moved = (x ^ x >> 16) & 0xFFFF0000;
    return (vi)(x ^ (moved | moved << 16));
}

INLINE void i8_narrow(void *records, size_t group_bytes, const float *row, int n,
                      const enum panel_format format)
{
    const size_t block_vectors = panel_block_inputs(format) / LANES;
    for (int first = 0; first < n; first += GROUP_INPUTS, records = (char *)records + group_bytes) {
        struct i8_record *record = records;
        vf values[GROUP_VECTORS];
        vi rounded[GROUP_VECTORS];
        load_input_group(values, row + first, n - first, format);
        const float bound = SHORT_SUMS && format == PANEL_Q8 ? short_sum_bound(values) : 0;
        FOR_UNROLLED (size_t block = 0; block < GROUP_VECTORS / block_vectors; block++) {
            const struct block_scale scale =
                scale_block(values + block * block_vectors, block_vectors, bound, INT8_MAX);
            record->scale[block] = scale.step / (float)gemm_level_unit(format, INPUT_I8);
            FOR_UNROLLED (size_t v = block * block_vectors; v < (block + 1) * block_vectors; v++)
                rounded[v] = vf_round(values[v] * scale.inverse);
        }
        FOR_UNROLLED (size_t v = 0; v < GROUP_VECTORS; v += 4) {
            const vi in_order = vi_pack_i8(rounded + v);
            const vi bytes = format == PANEL_Q8 ? in_order : even_bytes_first(in_order);
            vi_store(record->values + v * LANES, bytes);
            if (DOT_KEEPS_OFFSET)
                find_starts(record, bytes, v * LANES, format);
        }
    }
}

static void i8_prepare(void *records, size_t group_bytes, const float *row, int n, enum panel_format format)
{
    if (format == PANEL_MXFP4)
        i8_narrow(records, group_bytes, row, n, PANEL_MXFP4);
    else if (format == PANEL_Q8)
        i8_narrow(records, group_bytes, row, n, PANEL_Q8);
    else
        i8_narrow(records, group_bytes, row, n, PANEL_Q4);
}

/* The weights that a vector of outputs gives to a group's `quad`th four inputs. */
INLINE vi unpack_quads(enum panel_format format, const uint8_t *group, size_t quad, size_t output)
{
    return format == PANEL_Q8 ? group_lanes(group, quad, output)
                              : nibble_levels(format, group_lanes(group, quad / 2, output), (int)quad % 2);
}

INLINE void widen_to_quads(void *widened, enum panel_format format, const uint8_t *group)
{
    uint8_t *to = widened;
    FOR_UNROLLED (size_t quad = 0; quad < GROUP_INPUTS / 4; quad++, to += STEP_BYTES)
        FOR_UNROLLED (size_t output = 0; output < PANEL_OUTPUTS; output += LANES)
            vi_store(to + output * 4, unpack_quads(format, group, quad, output));
    memcpy(to, group + panel_scales_offset(format), SCALES_BYTES);
}

/* The steps of 8-bit weights between two prefetches. */
INLINE size_t prefetch_quads(enum panel_format format, bool many)
{
    return many ? MANY_PREFETCH_STEPS : (size_t)panel_step_inputs(format) / 4;
}

INLINE void i8_run(vi sums[MAX_TILE_ROWS][PANEL_VECTORS], enum panel_format format, const bool many,
                   struct tile t, const uint8_t *group, const struct i8_record *x, size_t run,
                   struct prefetcher *p)
{
    enum { UNROLLED_QUADS = 4 };
    const size_t run_quads = run_inputs(format) / 4;
    FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            sums[r][v] = vi_splat(DOT_KEEPS_OFFSET ? x[r].start[run] : 0);
    FOR_ROLLED (size_t turn = 0; turn < run_quads / UNROLLED_QUADS; turn++) {
        const size_t first = run * run_quads + turn * UNROLLED_QUADS;
        const uint8_t *steps =
            group + (many ? first : first * 4 / (size_t)panel_step_inputs(format)) * STEP_BYTES;
        FOR_UNROLLED (size_t quad = 0; quad < UNROLLED_QUADS; quad++) {
            if (quad % prefetch_quads(format, many) == 0)
                prefetch_step(p);
            vi weights[PANEL_VECTORS];
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                weights[v] = unpack_quads(many ? PANEL_Q8 : format, steps, quad, t.first_output + v * LANES);
            FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++) {
                const vi inputs = vi_splat_bytes(x[r].values + (first + quad) * 4);
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v += 2)
                    dot_i8(sums[r] + v, weights + v, MIN(2, t.n_vectors - v), weight_offset(format), inputs);
            }
        }
    }
}

INLINE void i8_block(vi sums[MAX_TILE_ROWS][PANEL_VECTORS], enum panel_format format, const bool many,
                     struct tile t, const uint8_t *group, const struct i8_record *x, size_t block,
                     struct prefetcher *p)
{
    const size_t block_runs = panel_block_inputs(format) / run_inputs(format);
    vi earlier[MAX_TILE_ROWS][PANEL_VECTORS]; /* the sums of the runs so far */
    FOR_UNROLLED (size_t run = 0; run < block_runs; run++) {
        i8_run(sums, format, many, t, group, x, block * block_runs + run, p);
        FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++) {
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++) {
                sums[r][v] = run ? earlier[r][v] + close_run(sums[r][v]) : close_run(sums[r][v]);
                if (run + 1 < block_runs)
                    set_aside(&earlier[r][v], sums[r][v]);
            }
        }
    }
}

INLINE void i8_tile(const struct gemm_block *b, enum panel_format format, const bool many, struct tile t,
                    struct prefetcher *p)
{
    const size_t group_bytes = many ? wide_group_bytes(1) : panel_group_bytes(format);
    float *y = tile_clear(b, t);
    for (size_t g = 0; g < (size_t)b->n_groups; g++) {
        const uint8_t *group = (const uint8_t *)b->w + g * group_bytes;
        const struct i8_record *x = tile_records(b, t, g, INPUT_I8);
        __asm__("" : "+r"(group), "+r"(x)); /* or GCC steps a pointer of its own for each of several loads */
        FOR_UNROLLED (size_t block = 0; block < GROUP_INPUTS / panel_block_inputs(format); block++) {
            vi sums[MAX_TILE_ROWS][PANEL_VECTORS];
            i8_block(sums, format, many, t, group, x, block, p);
            add_block(y, t, sums, format, group + group_bytes - SCALES_BYTES, block, &x->scale[block],
                      sizeof *x);
        }
    }
}

INLINE void i8_few_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                        struct prefetcher *p)
{
    i8_tile(b, format, false, t, p);
}

INLINE void i8_many_tile(const struct gemm_block *b, enum panel_format format, struct tile t,
                         struct prefetcher *p)
{
    i8_tile(b, format, true, t, p);
}

INLINE void i8_many(const struct gemm_block *b, enum panel_format format, size_t group_bytes)
{
    run_tiles(b, i8_many_tile, format, MANY_ROWS, MANY_SUMS,
              group_bytes * MANY_PREFETCH_STEPS / (GROUP_INPUTS / 4));
}

INLINE void i8_times(const struct gemm_block *b, enum panel_format format, widened_kernel *many)
{
    if (b->n_rows <= most_few_rows(format))
        run_tiles(b, i8_few_tile, format, FEW_ROWS, FEW_SUMS, step_bytes(format));
    else if (format == PANEL_Q8)
        many(b, panel_group_bytes(format));
    else
        run_widened(b, format, widen_to_quads, wide_group_bytes(1), many);
}

static void i8_many_q8(const struct gemm_block *b, size_t group_bytes)
{
    i8_many(b, PANEL_Q8, group_bytes);
}

static void i8_times_q8(const struct gemm_block *b)
{
    i8_times(b, PANEL_Q8, i8_many_q8);
}

static void i8_many_q4(const struct gemm_block *b, size_t group_bytes)
{
    i8_many(b, PANEL_Q4, group_bytes);
}

static void i8_times_q4(const struct gemm_block *b)
{
    i8_times(b, PANEL_Q4, i8_many_q4);
}

static void i8_many_mxfp4(const struct gemm_block *b, size_t group_bytes)
{
    i8_many(b, PANEL_MXFP4, group_bytes);
}

static void i8_times_mxfp4(const struct gemm_block *b)
{
    i8_times(b, PANEL_MXFP4, i8_many_mxfp4);
}
