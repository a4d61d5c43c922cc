/* The kernels of kernels/vector.h that take a tile of keys, or its scores. */
#pragma once

#include <math.h>

#include "kernels/simd/functions.h"
#include "kernels/simd/tiles.h"
#include "kernels/vector.h"

enum { TILE_VECTORS = TILE_KEYS / LANES };

/* One vector of a row, within the tile's edges and within one run. */
INLINE vf tile_load(const struct key_tile *tile, const enum dtype type, int row, int column)
{
    const void *at = (const char *)tile->rows[row] + column * dtype_bytes(type);
    if (type == DTYPE_F32)
        return vf_load(at);
    if (type == DTYPE_F16)
        return vf_load_f16(at);
    const vi raised = type == DTYPE_I8 ? (vi)((vu)vi_load_u8(at) << 24) : (vi)((vu)vi_load_u16(at) << 16);
    return type == DTYPE_BF16
               ? (vf)raised
               : vi_to_float(raised >> (type == DTYPE_I8 ? 24 : 16)) * tile_scale(tile, row, column);
}

/* The same anywhere, with zeros beyond the edges. */
static vf tile_load_edge(const struct key_tile *tile, int row, int column, int width)
{
    float some[LANES] = {0};
    for (int i = 0; row < tile->n_rows && i < MIN(LANES, width - column); i++)
        some[i] = tile_value(tile, row, column + i, width);
    return vf_load(some);
}

/* The columns that tile_load may take. */
INLINE int whole_columns(const struct key_tile *tile, enum dtype type, int width)
{
    return dtype_is_scaled(type) && 1 << tile->run_shift < LANES ? 0 : width / LANES * LANES;
}

INLINE void pack_keys_of(float *panels, const struct key_tile *tile, int width, const enum dtype type)
{
    const int padded = ROUND_UP(width, GROUP_INPUTS);
    const int whole = whole_columns(tile, type, width);
    for (int first = 0; first < TILE_KEYS; first += LANES) {
        float *to = panels + (size_t)(first / PANEL_OUTPUTS) * padded * PANEL_OUTPUTS + first % PANEL_OUTPUTS;
        const int n_rows = tile->n_rows - first;
        int column = 0;
        for (; n_rows > 0 && column < width; column += LANES) {
            vf square[LANES];
            if (n_rows >= LANES && column < whole)
                FOR_UNROLLED (int i = 0; i < LANES; i++)
                    square[i] = tile_load(tile, type, first + i, column);
            else
                FOR_UNROLLED (int i = 0; i < LANES; i++)
                    square[i] = i >= n_rows      ? vf_splat(0)
                                : column < whole ? tile_load(tile, type, first + i, column)
                                                 : tile_load_edge(tile, first + i, column, width);
            vf_transpose(square);
            FOR_UNROLLED (int i = 0; i < LANES; i++, to += PANEL_OUTPUTS)
                vf_store(to, square[i]);
        }
        for (; column < padded; column++, to += PANEL_OUTPUTS)
            vf_store(to, vf_splat(0));
    }
}

INLINE void pack_values_of(float *panels, const struct key_tile *tile, int width, const enum dtype type)
{
    const int n_rows = tile->n_rows;
    for (int first = 0; first < width; first += PANEL_OUTPUTS) {
        int row = 0;
        if (first + PANEL_OUTPUTS <= whole_columns(tile, type, width))
            for (; row < n_rows; row++)
                FOR_UNROLLED (int i = 0; i < PANEL_OUTPUTS; i += LANES, panels += LANES)
                    vf_store(panels, tile_load(tile, type, row, first + i));
        for (; row < TILE_KEYS; row++)
            for (int i = 0; i < PANEL_OUTPUTS; i += LANES, panels += LANES)
                vf_store(panels, row < n_rows ? tile_load_edge(tile, row, first + i, width) : vf_splat(0));
    }
}

typedef void tile_packer(float *panels, const struct key_tile *tile, int width, enum dtype type);

/* Gives each type its own copy of a packer. */
INLINE void pack_by_type(tile_packer *pack, float *panels, const struct key_tile *tile, int width)
{
    FOR_UNROLLED (enum dtype type = DTYPE_F32; type <= DTYPE_I16; type++)
        if (tile->type == type && (type <= DTYPE_F16 || dtype_is_scaled(type)))
            pack(panels, tile, width, type);
}

static void simd_pack_keys(float *panels, const struct key_tile *tile, int width)
{
    pack_by_type(pack_keys_of, panels, tile, width);
}

static void simd_pack_values(float *panels, const struct key_tile *tile, int width)
{
    pack_by_type(pack_values_of, panels, tile, width);
}

INLINE vf load_pairs(const struct key_tile *tile, bool is_bytes, int row, int pair)
{
    typedef int8_t bytes __attribute__((vector_size(2 * LANES)));
    typedef int16_t halves __attribute__((vector_size(4 * LANES)));
    if (!is_bytes)
        return (vf)vi_load((const int32_t *)tile->rows[row] + pair);
    bytes narrow;
    memcpy(&narrow, (const int16_t *)tile->rows[row] + pair, sizeof narrow);
    return (vf) __builtin_convertvector(narrow, halves);
}

INLINE void pack_pairs_of(int32_t *panels, const struct key_tile *tile, int width, int n_pairs,
                          const bool is_bytes)
{
    for (int first = 0; first < TILE_KEYS; first += LANES) {
        int32_t *to =
            panels + (size_t)(first / PANEL_OUTPUTS) * n_pairs * PANEL_OUTPUTS + first % PANEL_OUTPUTS;
        int pair = 0;
        for (; first + LANES <= tile->n_rows && 2 * (pair + LANES) <= width; pair += LANES) {
            vf square[LANES];
            FOR_UNROLLED (int i = 0; i < LANES; i++)
                square[i] = load_pairs(tile, is_bytes, first + i, pair);
            vf_transpose(square);
            FOR_UNROLLED (int i = 0; i < LANES; i++, to += PANEL_OUTPUTS)
                vi_store(to, (vi)square[i]);
        }
        for (; pair < n_pairs; pair++, to += PANEL_OUTPUTS) {
            vi_store(to, vi_splat(0));
            for (int i = 0; 2 * pair < width && i < MIN(LANES, tile->n_rows - first); i++)
                to[i] = (int32_t)(tile_half(tile, first + i, 2 * pair, width) |
                                  (uint32_t)tile_half(tile, first + i, 2 * pair + 1, width) << 16);
        }
    }
}

static void simd_pack_pairs(int32_t *panels, const struct key_tile *tile, int width, int n_pairs)
{
    if (tile->type == DTYPE_I8)
        pack_pairs_of(panels, tile, width, n_pairs, true);
    else
        pack_pairs_of(panels, tile, width, n_pairs, false);
}

INLINE const char *fetch_lines(const char *from, const size_t size_bytes)
{
    FOR_UNROLLED (size_t at = 0; at < size_bytes; at += CACHE_LINE_BYTES)
        __builtin_prefetch(from + at, 0, 2);
    return from + size_bytes;
}

/* Each query has two chains of sums, so that one need not wait for the other's latency. */
INLINE void few_times_keys(const struct gemm_block *b, const struct key_tile *tile, int width,
                           const size_t n_queries)
{
    enum { CHAINS = 2 };
    const uint16_t *keys[TILE_KEYS];
    for (int key = 0; key < TILE_KEYS; key++)
        keys[key] = tile->rows[MIN(key, tile->n_rows - 1)];
    const char *ahead = b->ahead;
    for (size_t first = 0; first < (size_t)tile->n_rows; first += (size_t)CHAINS * LANES) {
        vf sums[CHAINS][FEW_QUERIES] = {0};
        for (size_t column = 0; column < (size_t)width; column += LANES) {
            const float *x = (const float *)((const char *)b->x + column / GROUP_INPUTS * b->x_group_bytes) +
                             column % GROUP_INPUTS;
            ahead = fetch_lines(ahead, sizeof(uint16_t[CHAINS][LANES][LANES]));
            FOR_UNROLLED (size_t chain = 0; chain < CHAINS; chain++) {
                vf square[LANES];
                FOR_UNROLLED (size_t i = 0; i < LANES; i++)
                    square[i] = vf_load_f16(keys[first + chain * LANES + i] + column);
                vf_transpose(square);
                __asm__(""
                        : "+r"(x)); /* or GCC keeps the first chain's inputs for the second, on the stack */
                FOR_UNROLLED (size_t i = 0; i < LANES; i++)
                    FOR_UNROLLED (size_t q = 0; q < n_queries; q++)
                        sums[chain][q] =
                            vf_accumulate(sums[chain][q], vf_splat(x[q * GROUP_INPUTS + i]), square[i]);
            }
        }
        FOR_UNROLLED (size_t chain = 0; chain < CHAINS; chain++)
            FOR_UNROLLED (size_t q = 0; q < n_queries; q++)
                vf_store(b->y + q * b->y_stride + first + chain * LANES, sums[chain][q]);
    }
}

INLINE void few_times_values(const struct gemm_block *b, const struct key_tile *tile, int width,
                             const size_t n_queries)
{
    struct tile t = {.n_rows = n_queries, .n_vectors = tile_vectors(n_queries, MANY_SUMS)};
    const float *x = b->x;
    for (const char *ahead = b->ahead; t.first_output < (size_t)width;
         t.first_output += t.n_vectors * LANES) {
        vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
        tile_begin(sums, b, t);
        for (int key = 0; key < tile->n_rows; key++) {
            ahead = fetch_lines(ahead, t.n_vectors * sizeof(uint16_t[LANES]));
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++) {
                const vf values = tile_load(tile, DTYPE_F16, key, (int)(t.first_output + v * LANES));
                FOR_UNROLLED (size_t q = 0; q < n_queries; q++)
                    sums[q][v] = vf_accumulate(sums[q][v], vf_splat(x[q * GROUP_INPUTS + key]), values);
            }
        }
        tile_end(sums, b, t);
    }
}

FILLS_REGISTERS static void simd_times_keys(const struct gemm_block *b, const struct key_tile *tile,
                                            int width)
{
    FOR_UNROLLED (int n = 1; n <= FEW_QUERIES; n++)
        if (b->n_rows == n)
            few_times_keys(b, tile, width, n);
}

FILLS_REGISTERS static void simd_times_values(const struct gemm_block *b, const struct key_tile *tile,
                                              int width)
{
    FOR_UNROLLED (int n = 1; n <= FEW_QUERIES; n++)
        if (b->n_rows == n)
            few_times_values(b, tile, width, n);
}

static float simd_softmax_tile(float *scores, int n_visible, struct running_softmax *softmax)
{
    for (int key = n_visible; key < TILE_KEYS; key++)
        scores[key] = -INFINITY;
    vf maxima = vf_load(scores);
    FOR_UNROLLED (int key = LANES; key < TILE_KEYS; key += LANES)
        maxima = vf_max(maxima, vf_load(scores + key));
    float shrink = 1;
    if (vi_signs(maxima > softmax->level + SOFTMAX_HEADROOM)) {
        const float largest = vf_largest(maxima);
        shrink = softmax->sum == 0 ? 0 : vf_exp(vf_splat(softmax->level - largest))[0];
        softmax->level = largest;
    }
    const vf level = vf_splat(softmax->level);
    vf sums = {0};
    FOR_UNROLLED (int key = 0; key < TILE_KEYS; key += LANES) {
        const vf weights = vf_exp_of_small(vf_load(scores + key) - level);
        vf_store(scores + key, weights);
        sums += weights;
    }
    softmax->sum = softmax->sum * shrink + vf_sum(sums);
    return shrink;
}

static void simd_index_scores(float *y, const float *products, const float *weights, int n_heads)
{
    vf sums[TILE_VECTORS] = {0};
    for (int head = 0; head < n_heads; head++)
        FOR_UNROLLED (int v = 0; v < TILE_VECTORS; v++, products += LANES)
            sums[v] = vf_fma(vf_splat(weights[head]), vf_max(vf_splat(0), vf_load(products)), sums[v]);
    FOR_UNROLLED (size_t v = 0; v < TILE_VECTORS; v++)
        vf_store(y + v * LANES, sums[v]);
}

static uint64_t simd_find_above(const float *scores, float floor)
{
    uint64_t below = 0;
    FOR_UNROLLED (int key = 0; key < TILE_KEYS; key += LANES)
        below |= (uint64_t)vi_signs(vf_load(scores + key) <= floor) << key;
    return ~below;
}
