/* Kernels over one row, or one tile of 64 keys. Lengths are arbitrary, and nothing needs alignment.
 * An output may be the same array as an input, but may not overlap it otherwise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/dtype.h"
#include "kernels/gemm.h"

enum { TILE_KEYS = GROUP_INPUTS };

/* silu(gate) * up, where each cap above zero bends its operand by cap * tanh(x / cap): that is SiTU.
 * The sigmoid always takes the gate itself. */
struct glu_caps {
    float gate, up;
};

/* One token of one KDA head. */
struct kda_token {
    const float *q, *k, *v, *decay;
    float beta;
    float *out;
};

/* Up to 64 rows of a cache, wherever they lie. */
struct key_tile {
    const void *rows[TILE_KEYS];
    int n_rows;
    enum dtype type;
    /* Only for a scaled type: a row's value i has its scale i >> run_shift. */
    const void *scales[TILE_KEYS];
    int run_shift;
};

static inline float tile_scale(const struct key_tile *tile, int row, int column)
{
    return bf16_to_f32(((const uint16_t *)tile->scales[row])[column >> tile->run_shift]);
}

/* Zero beyond the tile's edges. */
static inline float tile_value(const struct key_tile *tile, int row, int column, int width)
{
    float value = 0;
    if (row >= tile->n_rows || column >= width)
        return value;
    const void *at = (const char *)tile->rows[row] + column * dtype_bytes(tile->type);
    if (dtype_is_scaled(tile->type))
        return (float)(tile->type == DTYPE_I8 ? *(const int8_t *)at : *(const int16_t *)at) *
               tile_scale(tile, row, column);
    widen_to_f32(&value, at, tile->type, 1);
    return value;
}

/* A softmax in progress: one of its scores, and the sum of exp(score - level). */
struct running_softmax {
    float level, sum;
};

/* A tile raises the level only for a score that passes it by more than this. That is seldom, so what was
 * summed before need seldom be scaled. */
static const float SOFTMAX_HEADROOM = 4;

enum { FEW_QUERIES = 4 };

/* Whether times_keys or times_values takes it. So few queries would not repay packing. */
static inline bool tile_meets_unpacked(const struct key_tile *tile, int width, int n_queries)
{
    return n_queries <= FEW_QUERIES && tile->type == DTYPE_F16 && width % PANEL_OUTPUTS == 0;
}

/* What pack_pairs puts in half a lane. */
static inline uint16_t tile_half(const struct key_tile *tile, int row, int column, int width)
{
    return row >= tile->n_rows || column >= width ? 0
           : tile->type == DTYPE_I8               ? (uint16_t)((const int8_t *)tile->rows[row])[column]
                                                  : ((const uint16_t *)tile->rows[row])[column];
}

struct vector_kernels {
    const char *name;
    unsigned needs; /* enum cpu_feature */

    float (*dot)(const float *a, const float *b, int n);
    /* y = factor * x */
    void (*scale)(float *y, const float *x, float factor, int n);
    /* y += factor * x */
    void (*add_scaled)(float *y, const float *x, float factor, int n);
    /* y = gain * x / sqrt(mean(x * x) + eps) */
    void (*rms_norm)(float *y, const float *x, const float *gain, float eps, int n);
    void (*glu)(float *y, const float *gate, const float *up, struct glu_caps caps, int n);
    /* y *= sigmoid(gate) */
    void (*sigmoid_gate)(float *y, const float *gate, int n);
    /* Turns each pair (x[i], x[n + i]) by its angle. */
    void (*rotate_pairs)(float *x, const float *cosines, const float *sines, int n);
    void (*narrow_to_f16)(uint16_t *y, const float *x, int n);

    /* y = silu(sum over j of taps[j * tap_stride] * inputs[j]) */
    void (*convolve)(float *y, const float *const *inputs, const float *taps, size_t tap_stride, int n_taps,
                     int n);
    /* With f = x + bias: y = exp(lower_bound * sigmoid(rate * f)), or, if the bound is 0, exp(-rate *
     * softplus(f)). */
    void (*kda_decay)(float *y, const float *x, const float *bias, float rate, float lower_bound, int n);
    /* Each token in turn decays the state [key][value], corrects it by the delta rule, and reads from it. */
    void (*kda_steps)(float *state, const struct kda_token *tokens, int n_tokens, int n);

    /* Both write f32 panels, padded with zeros. The keys' two panels have the tile's rows as their outputs,
     * and `width` inputs. The values' panels have `width` outputs, and the tile's rows as their one group. */
    void (*pack_keys)(float *panels, const struct key_tile *tile, int width);
    void (*pack_values)(float *panels, const struct key_tile *tile, int width);
    /* What this path's f32 kernel gives with all of those panels, with no other rounding. The tile stands for
     * the block's `w`, and as many bytes as it has are prefetched. Keys do not accumulate, and a product with
     * one beyond the tile is arbitrary. */
    void (*times_keys)(const struct gemm_block *b, const struct key_tile *tile, int width);
    void (*times_values)(const struct gemm_block *b, const struct key_tile *tile, int width);
    /* As pack_keys, for BF16 or a scaled type, but a lane holds two values: as they are, or I8 widened to
     * I16. `n_pairs` is at least half the width, and what is beyond that is zero. */
    void (*pack_pairs)(int32_t *panels, const struct key_tile *tile, int width, int n_pairs);
    /* Writes the same bytes as panel_pack. */
    void (*pack_panel)(void *panel, enum panel_format format, const struct panel_source *source);
    /* Takes in the first `n_visible` (at least one) of 64 scores, and replaces all 64 by their weights.
     * Returns the factor by which earlier weights must shrink. */
    float (*softmax_tile)(float *scores, int n_visible, struct running_softmax *softmax);
    /* y[key] = sum over heads of weights[head] * max(0, products[head][key]), for 64 keys */
    void (*index_scores)(float *y, const float *products, const float *weights, int n_heads);
    /* Has bit i unless scores[i] <= floor, for 64 scores. */
    uint64_t (*find_above)(const float *scores, float floor);
};

extern const struct vector_kernels vector_scalar, vector_avx2, vector_avx512, vector_neon;

/* The tables that this build has, best first, ending with plain C and then NULL. */
extern const struct vector_kernels *const vector_tables[];

const struct vector_kernels *vector_choose(unsigned features);
