/* The row kernels of kernels/vector.h, for any instruction set. */
#pragma once

#include <math.h>

#include "base/alloc.h"
#include "kernels/simd/functions.h"
#include "kernels/simd/key_tiles.h"
#include "kernels/simd/pack.h"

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

/* The state's columns are independent. This takes `n_vectors` vectors of them, from column `first`, with
 * `width` columns in each. The first pass only reads, by moving the decay onto the key, so the state is
 * written once. */
INLINE void kda_columns(float *cells, const size_t stride, const struct kda_token t, size_t n, size_t first,
                        const size_t n_vectors, const int width)
{
    vf correction[PANEL_VECTORS];
    vf read[PANEL_VECTORS];
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        correction[v] = read[v] = vf_splat(0);
    for (size_t i = 0; i < n; i++) {
        const vf key = vf_splat(t.k[i]) * vf_splat(t.decay[i]);
        FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
            correction[v] = vf_fma(key, vf_load_some(cells + i * stride + v * LANES, width), correction[v]);
    }
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        correction[v] = t.beta * (vf_load_some(t.v + first + v * LANES, width) - correction[v]);
    /* Backwards, to meet first what the cache still holds. Given `i-- > 0`, GCC 12 unrolls this loop in place
     * of the inner one, at half the speed. */
    for (size_t left = n; left > 0; left--) {
        const size_t i = left - 1;
        const vf query = vf_splat(t.q[i]);
        const vf key = vf_splat(t.k[i]);
        const vf decay = vf_splat(t.decay[i]);
        FOR_UNROLLED (size_t v = 0; v < n_vectors; v++) {
            float *cell = cells + i * stride + v * LANES;
            const vf updated = vf_fma(key, correction[v], decay * vf_load_some(cell, width));
            vf_store_some(cell, updated, width);
            read[v] = vf_fma(query, updated, read[v]);
        }
    }
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        vf_store_some(t.out + first + v * LANES, read[v], width);
}

enum { STRIP_COLUMNS = PANEL_OUTPUTS, MOST_STRIP_ROWS = 256, LEAST_STRIP_TOKENS = 4 };

/* A state is too large for the level 1 cache, and in place even a strip of it falls in too few of the sets.
 * So many tokens pass over a copy of the strip. */
INLINE void kda_strip(float *state, const struct kda_token *tokens, int n_tokens, size_t n, size_t first)
{
    _Alignas(CACHE_LINE_BYTES) float strip[MOST_STRIP_ROWS * STRIP_COLUMNS];
    for (size_t i = 0; i < n; i++)
        memcpy(strip + i * STRIP_COLUMNS, state + i * n + first, sizeof(float[STRIP_COLUMNS]));
    for (int t = 0; t < n_tokens; t++)
        kda_columns(strip, STRIP_COLUMNS, tokens[t], n, first, PANEL_VECTORS, LANES);
    for (size_t i = 0; i < n; i++)
        memcpy(state + i * n + first, strip + i * STRIP_COLUMNS, sizeof(float[STRIP_COLUMNS]));
}

static void simd_kda_steps(float *state, const struct kda_token *tokens, int n_tokens, int n)
{
    int first = 0;
    if (n_tokens >= LEAST_STRIP_TOKENS && n <= MOST_STRIP_ROWS)
        for (; first + STRIP_COLUMNS <= n; first += STRIP_COLUMNS)
            kda_strip(state, tokens, n_tokens, n, first);
    for (; first + STRIP_COLUMNS <= n; first += STRIP_COLUMNS)
        for (int t = 0; t < n_tokens; t++)
            kda_columns(state + first, n, tokens[t], n, first, PANEL_VECTORS, LANES);
    for (; first < n; first += LANES)
        for (int t = 0; t < n_tokens; t++)
            kda_columns(state + first, n, tokens[t], n, first, 1, n - first);
}

/* The members of a `struct vector_kernels` that follow its name and needs. */
#define SIMD_VECTOR_KERNELS                                                                          \
    .dot = simd_dot, .scale = simd_scale, .add_scaled = simd_add_scaled, .rms_norm = simd_rms_norm,  \
    .glu = simd_glu, .sigmoid_gate = simd_sigmoid_gate, .rotate_pairs = simd_rotate_pairs,           \
    .narrow_to_f16 = simd_narrow_to_f16, .convolve = simd_convolve, .kda_decay = simd_kda_decay,     \
    .kda_steps = simd_kda_steps, .times_keys = simd_times_keys, .times_values = simd_times_values,   \
    .pack_keys = simd_pack_keys, .pack_values = simd_pack_values, .softmax_tile = simd_softmax_tile, \
    .index_scores = simd_index_scores, .pack_pairs = simd_pack_pairs, .pack_panel = simd_pack_panel, \
    .find_above = simd_find_above
