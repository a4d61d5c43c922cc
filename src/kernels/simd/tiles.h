/* What all matrix kernels share: cutting a block into register tiles, prefetching, and reading groups. */
#pragma once

#include <stdbool.h>

#include "base/alloc.h"
#include "kernels/gemm.h"
#include "kernels/simd/lanes.h"

enum { PANEL_VECTORS = PANEL_OUTPUTS / LANES, GROUP_VECTORS = GROUP_INPUTS / LANES, MAX_TILE_ROWS = 12 };

/* Integer kernels have two forms. For a few rows they unpack weights in registers, and so have fewer left for
 * sums. For many they read weights that need no unpacking. */
enum {
    FEW_ROWS = REGISTERS / 4,
    FEW_SUMS = 2 * FEW_ROWS,
    MANY_ROWS = REGISTERS * 3 / 8,
    MANY_SUMS = 2 * MANY_ROWS
};

/* Four-bit weights grow so much that storing them unpacked pays only for more rows. */
INLINE int most_few_rows(enum panel_format format)
{
    return format >= PANEL_Q4 ? 3 * FEW_ROWS : FEW_ROWS;
}

/* Many rows take several passes even for one tile's height, so each pass need only prefetch at every so many
 * steps. A pass at full speed has no instruction to spare. */
enum { MANY_PREFETCH_STEPS = PANEL_VECTORS / 2 };

/* The rows and outputs whose sums stay in registers while a kernel passes over the groups. */
struct tile {
    size_t first_row, n_rows;
    size_t first_output, n_vectors;
};

/* While a block is multiplied, the next is fetched into the level 2 cache. Each pass over the groups
 * takes its share, a little at each step, so that memory works steadily behind the arithmetic. */
struct prefetcher {
    const char *next;
    size_t step_bytes;
};

INLINE void prefetch_step(struct prefetcher *p)
{
    __builtin_prefetch(p->next, 0, 2);
    __builtin_prefetch(p->next + CACHE_LINE_BYTES, 0, 2);
    p->next += p->step_bytes;
    __asm__("" : "+r"(p->next)); /* or GCC derives a pointer for each prefetch, and runs out of registers */
}

typedef void tile_kernel(const struct gemm_block *b, enum panel_format format, struct tile tile,
                         struct prefetcher *p);

/* The widest part of a panel whose sums for `n_rows` fit in `n_sums` registers. */
INLINE size_t tile_vectors(size_t n_rows, size_t n_sums)
{
    const size_t most = n_sums / n_rows;
    return MIN((size_t)PANEL_VECTORS, most >= 8 ? 8U : most >= 4 ? 4U : most >= 2 ? 2U : 1U);
}

/* Tiles come in the full height and, for what is left over, in these. */
INLINE size_t tile_height(int choice, size_t full)
{
    const size_t heights[] = {full, 8, 4, 3, 2, 1};
    return heights[choice];
}

enum { TILE_HEIGHTS = 6 };

INLINE size_t step_bytes(enum panel_format format)
{
    return panel_group_bytes(format) / (size_t)panel_group_steps(format);
}

/* Covers a block with tiles. Every argument but the first is a constant, so each height gets its own copy
 * of the kernel, with all its inner loops unrolled. `ahead_bytes` is what the passes must fetch between them
 * for each of the kernel's calls to prefetch_step. */
INLINE void run_tiles(const struct gemm_block *block, tile_kernel *kernel, const enum panel_format format,
                      const size_t full_height, const size_t n_sums, const size_t ahead_bytes)
{
    const struct gemm_block b = *block;
    size_t n_passes = 0;
    size_t left = (size_t)b.n_rows;
    FOR_UNROLLED (int choice = 0; choice < TILE_HEIGHTS; choice++) {
        const size_t height = tile_height(choice, full_height);
        n_passes += left / height * (PANEL_VECTORS / tile_vectors(MIN(height, full_height), n_sums));
        left %= height;
    }
    struct prefetcher prefetcher = {b.ahead, n_passes > 1 ? CEIL_DIV(ahead_bytes, n_passes) : ahead_bytes};

    size_t row = 0;
    FOR_UNROLLED (int choice = 0; choice < TILE_HEIGHTS; choice++) {
        const size_t height = tile_height(choice, full_height);
        if (choice > 0 && height >= full_height)
            continue;
        const size_t n_vectors = tile_vectors(height, n_sums);
        for (; row + height <= (size_t)b.n_rows; row += height)
            for (size_t output = 0; output < PANEL_OUTPUTS; output += n_vectors * LANES)
                kernel(&b, format, (struct tile){row, height, output, n_vectors}, &prefetcher);
    }
}

typedef void group_widener(void *to, enum panel_format format, const uint8_t *group);

/* `group_bytes` are to be prefetched for each group. */
typedef void widened_kernel(const struct gemm_block *b, size_t group_bytes);

/* Unpacks a block into the level 1 cache, a few groups of `wide_bytes` at a time, for all its rows to use. */
INLINE void run_widened(const struct gemm_block *b, enum panel_format format, group_widener *widen,
                        const size_t wide_bytes, widened_kernel *kernel)
{
    _Alignas(CACHE_LINE_BYTES) uint8_t widened[GEMM_SLICE_BYTES];
    const size_t group_bytes = panel_group_bytes(format);
    struct gemm_block part = *b;
    part.w = widened;
    for (size_t first = 0; first < (size_t)b->n_groups;
         first += (size_t)part.n_groups, part.accumulate = true) {
        part.n_groups = (int)MIN(sizeof widened / wide_bytes, (size_t)b->n_groups - first);
        for (size_t g = 0; g < (size_t)part.n_groups; g++)
            widen(widened + g * wide_bytes, format, (const uint8_t *)b->w + (first + g) * group_bytes);
        part.x = (const char *)b->x + first * b->x_group_bytes;
        part.ahead = (const char *)b->ahead + first * group_bytes;
        kernel(&part, group_bytes);
    }
}

INLINE float *tile_sums(const struct gemm_block *b, struct tile t, size_t row, size_t vector)
{
    return b->y + (t.first_row + row) * b->y_stride + t.first_output + vector * LANES;
}

INLINE void tile_begin(vf sums[MAX_TILE_ROWS][PANEL_VECTORS], const struct gemm_block *b, struct tile t)
{
    FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            sums[r][v] = b->accumulate ? vf_load(tile_sums(b, t, r, v)) : vf_splat(0);
}

INLINE void tile_end(vf sums[MAX_TILE_ROWS][PANEL_VECTORS], const struct gemm_block *b, struct tile t)
{
    FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            vf_store(tile_sums(b, t, r, v), sums[r][v]);
}

/* An integer kernel has its registers full of integer sums, so its f32 ones stay in the result. */
INLINE float *tile_clear(const struct gemm_block *b, struct tile t)
{
    float *y = b->y + t.first_row * PANEL_OUTPUTS + t.first_output;
    if (b->accumulate)
        return y;
    const vi zero = vi_fresh_zero();
    FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            vi_store(y + r * PANEL_OUTPUTS + v * LANES, zero);
    return y;
}

/* How a block of inputs maps to integers. */
struct block_scale {
    float step, inverse;
};

/* Takes each value, and `bound`, to at most `largest_integer`. */
INLINE struct block_scale scale_block(const vf *values, size_t n_vectors, float bound, float largest_integer)
{
    vf maxima = {0};
    vf faults = {0}; /* zero, unless a value is not finite; integers could not carry that on */
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++) {
        maxima = vf_max(maxima, vf_abs(values[v]));
        faults = vf_fma(values[v], vf_splat(0), faults);
    }
    const float own = vf_largest(maxima);
    const float largest = MAX(own, bound);
    return (struct block_scale){largest / largest_integer + vf_sum(faults),
                                largest > 1e-30F ? largest_integer / largest : 0};
}

/* The record of the tile's first row. */
INLINE const void *tile_records(const struct gemm_block *b, struct tile t, size_t group,
                                enum gemm_input input)
{
    return (const char *)b->x + group * b->x_group_bytes + t.first_row * gemm_record_bytes(input);
}

INLINE const uint8_t *block_group(const struct gemm_block *b, enum panel_format format, size_t group)
{
    return (const uint8_t *)b->w + group * panel_group_bytes(format);
}

INLINE vi group_lanes(const uint8_t *group, size_t step, size_t output)
{
    return vi_load(group + step * STEP_BYTES + output * 4);
}

/* The low (half 0) or high nibble of each byte. */
INLINE vi nibbles(vi lanes, int half)
{
    return (vi)((vu)lanes >> 4 * half) & 0x0F0F0F0F;
}

/* Their levels, still with the offset. */
INLINE vi nibble_levels(enum panel_format format, vi lanes, int half)
{
    return vi_look_up(format == PANEL_Q4 ? q4_levels : mxfp4_levels, nibbles(lanes, half));
}

/* Those of MXFP4 are for its values, and not for its levels, which are twice as large. */
INLINE vf group_scales(enum panel_format format, const uint8_t *scales, size_t block, size_t output)
{
    if (format == PANEL_MXFP4)
        return (vf)((vu)vi_load_u8(scales + block * PANEL_OUTPUTS + output) << 23);
    return (vf)((vu)vi_load_u16(scales + output * 2) << 16);
}

/* Adds a block's sums to the result. The rows' scales lie `record_bytes` apart. */
INLINE void add_block(float *y, struct tile t, vi sums[MAX_TILE_ROWS][PANEL_VECTORS],
                      enum panel_format format, const uint8_t *scales, size_t block, const float *row_scales,
                      size_t record_bytes)
{
    vf weight_scales[PANEL_VECTORS];
    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
        weight_scales[v] = group_scales(format, scales, block, t.first_output + v * LANES);
    FOR_UNROLLED (size_t r = 0; r < t.n_rows; r++) {
        const vf row_scale = vf_splat(row_scales[r * record_bytes / sizeof(float)]);
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++) {
            float *total = y + r * PANEL_OUTPUTS + v * LANES;
            vf_store(total, vf_fma(vi_to_float(sums[r][v]) * weight_scales[v], row_scale, vf_load(total)));
        }
    }
    /* Or GCC holds the result in registers from group to group, and spills the integer sums instead. */
    __asm__ volatile("" ::: "memory");
}

/* Of a group whose weights take `weight_bytes` each, and whose scales follow them unchanged. */
INLINE size_t wide_group_bytes(size_t weight_bytes)
{
    return weight_bytes * GROUP_INPUTS * PANEL_OUTPUTS + SCALES_BYTES;
}

/* One group of a row with `n` values left, rotated as by rotate_group if the format wants that. */
INLINE void load_input_group(vf values[GROUP_VECTORS], const float *row, int n, enum panel_format format)
{
    float padded[GROUP_INPUTS];
    if (n < GROUP_INPUTS) {
        memset(padded, 0, sizeof padded);
        row = memcpy(padded, row, (size_t)n * sizeof *row);
    }
    FOR_UNROLLED (size_t v = 0; v < GROUP_VECTORS; v++)
        values[v] = vf_load(row + v * LANES);
    if (!panel_is_rotated(format))
        return;

    FOR_UNROLLED (size_t v = 0; v < GROUP_VECTORS; v++) {
        values[v] *= vf_load(rotation_signs + v * LANES);
        FOR_UNROLLED (int round = 0; round < __builtin_ctz(LANES); round++) {
            const vf signs = vf_select((vi_lane_numbers() & 1 << round) == 0, vf_splat(1), vf_splat(-1));
            values[v] = vf_fma(values[v], signs, vf_swap(values[v], 1 << round));
        }
    }
    FOR_UNROLLED (int round = 0; round < __builtin_ctz(GROUP_VECTORS); round++) {
        FOR_UNROLLED (int v = 0; v < GROUP_VECTORS; v++) {
            const int partner = v | 1 << round;
            if (partner == v)
                continue;
            const vf difference = values[v] - values[partner];
            values[v] += values[partner];
            values[partner] = difference;
        }
    }
}
