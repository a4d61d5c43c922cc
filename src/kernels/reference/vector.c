/* The row kernels in plain C: the definition that the faster ones are checked against. */
#include "kernels/vector.h"

#include <math.h>

#include "base/alloc.h"

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

static float soft_cap(float x, float cap)
{
    return cap > 0 ? cap * tanhf(x / cap) : x;
}

static float dot(const float *a, const float *b, int n)
{
    double sum = 0;
    for (int i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return (float)sum;
}

static void scale(float *y, const float *x, float factor, int n)
{
    for (int i = 0; i < n; i++)
        y[i] = factor * x[i];
}

static void add_scaled(float *y, const float *x, float factor, int n)
{
    for (int i = 0; i < n; i++)
        y[i] += factor * x[i];
}

static void rms_norm(float *y, const float *x, const float *gain, float eps, int n)
{
    const float inverse_rms = 1 / sqrtf(dot(x, x, n) / (float)n + eps);
    for (int i = 0; i < n; i++)
        y[i] = x[i] * inverse_rms * gain[i];
}

static void glu(float *y, const float *gate, const float *up, struct glu_caps caps, int n)
{
    for (int i = 0; i < n; i++)
        y[i] = soft_cap(gate[i], caps.gate) * sigmoid(gate[i]) * soft_cap(up[i], caps.up);
}

static void sigmoid_gate(float *y, const float *gate, int n)
{
    for (int i = 0; i < n; i++)
        y[i] *= sigmoid(gate[i]);
}

static void rotate_pairs(float *x, const float *cosines, const float *sines, int n)
{
    for (int i = 0; i < n; i++) {
        const float first = x[i];
        x[i] = first * cosines[i] - x[n + i] * sines[i];
        x[n + i] = x[n + i] * cosines[i] + first * sines[i];
    }
}

static void narrow_to_f16(uint16_t *y, const float *x, int n)
{
    for (int i = 0; i < n; i++)
        y[i] = f32_to_f16(x[i]);
}

static void convolve(float *y, const float *const *inputs, const float *taps, size_t tap_stride, int n_taps,
                     int n)
{
    for (int i = 0; i < n; i++) {
        float sum = 0;
        for (int j = 0; j < n_taps; j++)
            sum += taps[j * tap_stride + i] * inputs[j][i];
        y[i] = sum * sigmoid(sum);
    }
}

static void kda_decay(float *y, const float *x, const float *bias, float rate, float lower_bound, int n)
{
    for (int i = 0; i < n; i++) {
        const float f = x[i] + bias[i];
        const float softplus = fmaxf(f, 0) + log1pf(expf(-fabsf(f)));
        y[i] = expf(lower_bound < 0 ? lower_bound * sigmoid(rate * f) : -rate * softplus);
    }
}

static void kda_step(float *state, const struct kda_token *t, int n)
{
    for (int j = 0; j < n; j++) {
        float *column = state + j;
        float recalled = 0;
        for (size_t i = 0; i < (size_t)n; i++) {
            column[i * n] *= t->decay[i];
            recalled += t->k[i] * column[i * n];
        }
        const float correction = t->beta * (t->v[j] - recalled);
        t->out[j] = 0;
        for (size_t i = 0; i < (size_t)n; i++) {
            column[i * n] += t->k[i] * correction;
            t->out[j] += t->q[i] * column[i * n];
        }
    }
}

static void kda_steps(float *state, const struct kda_token *tokens, int n_tokens, int n)
{
    for (int t = 0; t < n_tokens; t++)
        kda_step(state, tokens + t, n);
}

static void pack_keys(float *panels, const struct key_tile *tile, int width)
{
    for (int first = 0; first < TILE_KEYS; first += PANEL_OUTPUTS)
        for (int column = 0; column < ROUND_UP(width, GROUP_INPUTS); column++)
            for (int row = first; row < first + PANEL_OUTPUTS; row++)
                *panels++ = tile_value(tile, row, column, width);
}

static void pack_values(float *panels, const struct key_tile *tile, int width)
{
    for (int first = 0; first < width; first += PANEL_OUTPUTS)
        for (int row = 0; row < TILE_KEYS; row++)
            for (int column = first; column < first + PANEL_OUTPUTS; column++)
                *panels++ = tile_value(tile, row, column, width);
}

static void times_keys(const struct gemm_block *b, const struct key_tile *tile, int width)
{
    for (size_t query = 0; query < (size_t)b->n_rows; query++) {
        for (int key = 0; key < tile->n_rows; key++) {
            float sum = 0;
            for (int column = 0; column < width; column++) {
                const float *x =
                    (const float *)((const char *)b->x + column / GROUP_INPUTS * b->x_group_bytes);
                sum += x[query * GROUP_INPUTS + column % GROUP_INPUTS] * tile_value(tile, key, column, width);
            }
            b->y[query * b->y_stride + key] = sum;
        }
    }
}

static void times_values(const struct gemm_block *b, const struct key_tile *tile, int width)
{
    for (size_t query = 0; query < (size_t)b->n_rows; query++) {
        const float *x = (const float *)b->x + query * GROUP_INPUTS;
        float *y = b->y + query * b->y_stride;
        for (int column = 0; column < width; column++) {
            y[column] = b->accumulate ? y[column] : 0;
            for (int key = 0; key < tile->n_rows; key++)
                y[column] += x[key] * tile_value(tile, key, column, width);
        }
    }
}

static void pack_pairs(int32_t *panels, const struct key_tile *tile, int width, int n_pairs)
{
    for (int first = 0; first < TILE_KEYS; first += PANEL_OUTPUTS)
        for (int column = 0; column < 2 * n_pairs; column += 2)
            for (int row = first; row < first + PANEL_OUTPUTS; row++)
                *panels++ = (int32_t)(tile_half(tile, row, column, width) |
                                      (uint32_t)tile_half(tile, row, column + 1, width) << 16);
}

static float softmax_tile(float *scores, int n_visible, struct running_softmax *softmax)
{
    float largest = -INFINITY;
    for (int key = 0; key < n_visible; key++)
        largest = fmaxf(largest, scores[key]);
    const float level = largest > softmax->level + SOFTMAX_HEADROOM ? largest : softmax->level;
    float sum = 0;
    for (int key = 0; key < TILE_KEYS; key++) {
        scores[key] = key < n_visible ? expf(scores[key] - level) : 0;
        sum += scores[key];
    }
    const float shrink = expf(softmax->level - level);
    *softmax = (struct running_softmax){level, softmax->sum * shrink + sum};
    return shrink;
}

static void index_scores(float *y, const float *products, const float *weights, int n_heads)
{
    for (int key = 0; key < TILE_KEYS; key++) {
        y[key] = 0;
        for (int head = 0; head < n_heads; head++)
            y[key] += weights[head] * fmaxf(products[head * TILE_KEYS + key], 0);
    }
}

static uint64_t find_above(const float *scores, float floor)
{
    uint64_t found = 0;
    for (int key = 0; key < TILE_KEYS; key++)
        found |= (uint64_t) !(scores[key] <= floor) << key;
    return found;
}

const struct vector_kernels vector_scalar = {
    .name = "scalar",
    .needs = 0,
    .dot = dot,
    .scale = scale,
    .add_scaled = add_scaled,
    .rms_norm = rms_norm,
    .glu = glu,
    .sigmoid_gate = sigmoid_gate,
    .rotate_pairs = rotate_pairs,
    .narrow_to_f16 = narrow_to_f16,
    .convolve = convolve,
    .kda_decay = kda_decay,
    .kda_steps = kda_steps,
    .pack_keys = pack_keys,
    .pack_values = pack_values,
    .times_keys = times_keys,
    .times_values = times_values,
    .softmax_tile = softmax_tile,
    .index_scores = index_scores,
    .pack_pairs = pack_pairs,
    .pack_panel = panel_pack,
    .find_above = find_above,
};
