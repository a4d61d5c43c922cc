/* The row kernels of kernels/vector.h, for any instruction set. */
#pragma once

#include <math.h>

#include "base/alloc.h"
#include "kernels/simd/functions.h"
#include "kernels/simd/pack.h"
#include "kernels/vector.h"

enum { TILE_VECTORS = TILE_KEYS / LANES };

static float simd_dot(const float *a, const float *b, int n)
{
    vf sums[4] = {0}; /* independent, to hide the latency of adding */
    int i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        FOR_UNROLLED (int v = 0, at = i; v < 4; v++, at += LANES)
            sums[v] = vf_fma(vf_load(a + at), vf_load(b + at), sums[v]);
    for (; i < n; i += LANES)
        sums[0] = vf_fma(vf_load_some(a + i, n - i), vf_load_some(b + i, n - i), sums[0]);
    return vf_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void simd_scale(float *y, const float *x, float factor, int n)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(y + i, vf_load_some(x + i, n - i) * factor, n - i);
}

static void simd_add_scaled(float *y, const float *x, float factor, int n)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(y + i, vf_fma(vf_load_some(x + i, n - i), vf_splat(factor), vf_load_some(y + i, n - i)),
                      n - i);
}

static void simd_rms_norm(float *y, const float *x, const float *gain, float eps, int n)
{
    const float inverse_rms = 1 / sqrtf(simd_dot(x, x, n) / (float)n + eps);
    for (int i = 0; i < n; i += LANES)
        vf_store_some(y + i, vf_load_some(x + i, n - i) * inverse_rms * vf_load_some(gain + i, n - i), n - i);
}

INLINE vf soft_cap(vf x, float cap)
{
    return cap > 0 ? cap * vf_tanh(x * (1 / cap)) : x;
}

static void simd_glu(float *y, const float *gate, const float *up, struct glu_caps caps, int n)
{
    for (int i = 0; i < n; i += LANES) {
        const vf g = vf_load_some(gate + i, n - i);
        const vf u = vf_load_some(up + i, n - i);
        vf_store_some(y + i, soft_cap(g, caps.gate) * vf_sigmoid(g) * soft_cap(u, caps.up), n - i);
    }
}

static void simd_sigmoid_gate(float *y, const float *gate, int n)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(y + i, vf_load_some(y + i, n - i) * vf_sigmoid(vf_load_some(gate + i, n - i)), n - i);
}

static void simd_rotate_pairs(float *x, const float *cosines, const float *sines, int n)
{
    for (int i = 0; i < n; i += LANES) {
        const vf first = vf_load_some(x + i, n - i);
        const vf second = vf_load_some(x + n + i, n - i);
        const vf cosine = vf_load_some(cosines + i, n - i);
        const vf sine = vf_load_some(sines + i, n - i);
        vf_store_some(x + i, first * cosine - second * sine, n - i);
        vf_store_some(x + n + i, second * cosine + first * sine, n - i);
    }
}

static void simd_narrow_to_f16(uint16_t *y, const float *x, int n)
{
    int i = 0;
    for (; i + LANES <= n; i += LANES)
        vf_store_f16(y + i, vf_load(x + i));
    for (; i < n; i++)
        y[i] = f32_to_f16(x[i]);
}

static void simd_convolve(float *y, const float *const *inputs, const float *taps, size_t tap_stride,
                          int n_taps, int n)
{
    for (int i = 0; i < n; i += LANES) {
        vf sum = {0};
        for (int j = 0; j < n_taps; j++)
            sum = vf_fma(vf_load_some(taps + j * tap_stride + i, n - i), vf_load_some(inputs[j] + i, n - i),
                         sum);
        vf_store_some(y + i, sum * vf_sigmoid(sum), n - i);
    }
}

static void simd_kda_decay(float *y, const float *x, const float *bias, float rate, float lower_bound, int n)
{
    for (int i = 0; i < n; i += LANES) {
        const vf f = vf_load_some(x + i, n - i) + vf_load_some(bias + i, n - i);
        const vf log_decay = lower_bound < 0 ? lower_bound * vf_sigmoid(rate * f) : -rate * vf_softplus(f);
        vf_store_some(y + i, vf_exp(log_decay), n - i);
    }
}

/* The state's columns are independent. This takes `n_vectors` vectors of them, with `width` columns in
 * each. The first pass only reads, by moving the decay onto the key, so the state is written once. */
INLINE void kda_columns(float *out, float *state, const struct kda_token *t, size_t n, size_t first,
                        const size_t n_vectors, const int width)
{
    vf correction[8];
    vf read[8];
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        correction[v] = read[v] = vf_splat(0);
    for (size_t i = 0; i < n; i++) {
        const vf key = vf_splat(t->k[i] * t->decay[i]);
        FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
            correction[v] =
                vf_fma(key, vf_load_some(state + i * n + first + v * LANES, width), correction[v]);
    }
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        correction[v] = t->beta * (vf_load_some(t->v + first + v * LANES, width) - correction[v]);
    for (size_t i = n; i-- > 0;) { /* backwards, to meet first what the cache still holds */
        const vf query = vf_splat(t->q[i]);
        const vf key = vf_splat(t->k[i]);
        const vf decay = vf_splat(t->decay[i]);
        FOR_UNROLLED (size_t v = 0; v < n_vectors; v++) {
            float *cell = state + i * n + first + v * LANES;
            const vf updated = vf_fma(key, correction[v], decay * vf_load_some(cell, width));
            vf_store_some(cell, updated, width);
            read[v] = vf_fma(query, updated, read[v]);
        }
    }
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        vf_store_some(out + first + v * LANES, read[v], width);
}

static void simd_kda_step(float *out, float *state, const struct kda_token *token, int n)
{
    enum { WIDE = REGISTERS / 4 };
    const struct kda_token t = *token;
    int first = 0;
    for (; first + WIDE * LANES <= n; first += WIDE * LANES)
        kda_columns(out, state, &t, n, first, WIDE, LANES);
    for (; first < n; first += LANES)
        kda_columns(out, state, &t, n, first, 1, n - first);
}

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

static float simd_softmax_tile(float *scores, int n_visible, struct running_softmax *softmax)
{
    for (int key = n_visible; key < TILE_KEYS; key++)
        scores[key] = -INFINITY;
    vf maxima = vf_splat(softmax->largest);
    FOR_UNROLLED (int key = 0; key < TILE_KEYS; key += LANES)
        maxima = vf_max(maxima, vf_load(scores + key));
    const float largest = vf_largest(maxima);
    vf sums = {0};
    FOR_UNROLLED (int key = 0; key < TILE_KEYS; key += LANES) {
        const vf weights = vf_exp(vf_load(scores + key) - largest);
        vf_store(scores + key, weights);
        sums += weights;
    }
    const float shrink = largest == softmax->largest ? 1 : vf_exp(vf_splat(softmax->largest - largest))[0];
    *softmax = (struct running_softmax){largest, softmax->sum * shrink + vf_sum(sums)};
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

/* The members of a `struct vector_kernels` that follow its name and needs. */
#define SIMD_VECTOR_KERNELS                                                                              \
    .dot = simd_dot, .scale = simd_scale, .add_scaled = simd_add_scaled, .rms_norm = simd_rms_norm,      \
    .glu = simd_glu, .sigmoid_gate = simd_sigmoid_gate, .rotate_pairs = simd_rotate_pairs,               \
    .narrow_to_f16 = simd_narrow_to_f16, .convolve = simd_convolve, .kda_decay = simd_kda_decay,         \
    .kda_step = simd_kda_step, .pack_keys = simd_pack_keys, .pack_values = simd_pack_values,             \
    .softmax_tile = simd_softmax_tile, .index_scores = simd_index_scores, .pack_pairs = simd_pack_pairs, \
    .pack_panel = simd_pack_panel, .find_above = simd_find_above
