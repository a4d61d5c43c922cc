/* The row kernels of kernels/vector.h, for any instruction set. */
#pragma once

#include <math.h>

#include "base/alloc.h"
#include "kernels/simd/functions.h"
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

/* One vector of a tile's row, with zeros beyond the tile's edges. */
INLINE vf tile_load(const struct key_tile *tile, int row, int column, int width)
{
    if (row >= tile->n_rows || column >= width)
        return vf_splat(0);
    if (tile->type == DTYPE_F32)
        return vf_load_some((const float *)tile->rows[row] + column, width - column);
    const uint16_t *halves = (const uint16_t *)tile->rows[row] + column;
    if (column + LANES <= width)
        return vf_load_f16(halves);
    float some[LANES] = {0};
    widen_to_f32(some, halves, DTYPE_F16, (size_t)(width - column));
    return vf_load(some);
}

static void simd_pack_keys(float *panels, const struct key_tile *tile, int width)
{
    const int padded = ROUND_UP(width, GROUP_INPUTS);
    for (int first = 0; first < TILE_KEYS; first += LANES) {
        float *to = panels + (size_t)(first / PANEL_OUTPUTS) * padded * PANEL_OUTPUTS + first % PANEL_OUTPUTS;
        for (int column = 0; column < padded; column += LANES) {
            vf square[LANES];
            if (tile->type == DTYPE_F16 && first + LANES <= tile->n_rows && column + LANES <= width) {
                FOR_UNROLLED (int i = 0; i < LANES; i++)
                    square[i] = vf_load_f16((const uint16_t *)tile->rows[first + i] + column);
            } else {
                FOR_UNROLLED (int i = 0; i < LANES; i++)
                    square[i] = tile_load(tile, first + i, column, width);
            }
            vf_transpose(square);
            FOR_UNROLLED (int i = 0; i < LANES; i++, to += PANEL_OUTPUTS)
                vf_store(to, square[i]);
        }
    }
}

static void simd_pack_values(float *panels, const struct key_tile *tile, int width)
{
    for (int first = 0; first < width; first += PANEL_OUTPUTS) {
        int row = 0;
        if (tile->type == DTYPE_F16 && first + PANEL_OUTPUTS <= width) {
            for (const int n_rows = tile->n_rows; row < n_rows; row++) {
                const uint16_t *halves = (const uint16_t *)tile->rows[row] + first;
                FOR_UNROLLED (int i = 0; i < PANEL_OUTPUTS; i += LANES, panels += LANES)
                    vf_store(panels, vf_load_f16(halves + i));
            }
        }
        for (; row < TILE_KEYS; row++)
            for (int i = 0; i < PANEL_OUTPUTS; i += LANES, panels += LANES)
                vf_store(panels, tile_load(tile, row, first + i, width));
    }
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

/* The members of a `struct vector_kernels` that follow its name and needs. */
#define SIMD_VECTOR_KERNELS                                                                         \
    .dot = simd_dot, .scale = simd_scale, .add_scaled = simd_add_scaled, .rms_norm = simd_rms_norm, \
    .glu = simd_glu, .sigmoid_gate = simd_sigmoid_gate, .rotate_pairs = simd_rotate_pairs,          \
    .narrow_to_f16 = simd_narrow_to_f16, .convolve = simd_convolve, .kda_decay = simd_kda_decay,    \
    .kda_step = simd_kda_step, .pack_keys = simd_pack_keys, .pack_values = simd_pack_values,        \
    .softmax_tile = simd_softmax_tile, .index_scores = simd_index_scores
