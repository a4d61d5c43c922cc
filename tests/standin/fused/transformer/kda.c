#include "kda.h"

#include <math.h>

enum { LANES = 16 }; /* divides every key width */

/* A `width` of 0 is for a tensor without that dim. */
static void check_shape(struct op *op, const struct kda *a, const struct tensor *t, bool head_major,
                        int64_t heads, int64_t width)
{
    int64_t length = a->n_tokens / a->batch;
    int64_t dims[] = {a->batch, head_major ? heads : length, head_major ? length : heads, width};
    op_shape(op, t, 2 + a->batched + (width > 0), dims + !a->batched);
}

void kda_check(struct op *op, struct kda *a)
{
    if (!op_rank(op, a->q, 3 + a->batched, 3 + a->batched))
        return;
    int head_dim = a->head_major ? -3 : -2, token_dim = a->head_major ? -2 : -3;
    a->batch = tensor_dim(a->q, -4);
    a->n_tokens = a->batch * tensor_dim(a->q, token_dim);
    a->key_heads = tensor_dim(a->q, head_dim);
    a->heads = tensor_dim(a->v, head_dim);
    a->key_width = tensor_dim(a->q, -1);
    a->value_width = tensor_dim(a->v, -1);
    op_same_shape(op, a->k, a->q);
    check_shape(op, a, a->v, a->head_major, a->heads, a->value_width);
    check_shape(op, a, a->g, a->head_major, a->heads, a->key_width);
    check_shape(op, a, a->beta, a->head_major, a->heads, 0);
    check_shape(op, a, a->out, false, a->heads, a->value_width);
    require_multiple(op, ERR_INVALID, "the number of value heads", a->heads, a->key_heads);
    op_shape(op, a->a_log, DIMS(a->heads));
    if (a->dt_bias && a->dt_bias->rank == 2)
        op_shape(op, a->dt_bias, DIMS(a->heads, a->key_width));
    else
        op_shape(op, a->dt_bias, DIMS(a->heads * a->key_width));
    op_require(op, !a->raw_gate || !a->safe_gate || (a->lower_bound >= -5 && a->lower_bound < 0),
               "lowerBound is %g, outside [-5, 0)", a->lower_bound);
}

void kda_check_states(struct op *op, const struct kda *a, const struct tensor *states, int64_t n_slots)
{
    int64_t k = a->key_width, v = a->value_width;
    op_shape(op, states, DIMS(n_slots, a->heads, a->value_first ? v : k, a->value_first ? k : v));
}

static float *read_by_token(struct op *op, const struct kda *a, const struct tensor *t)
{
    struct tensor view = a->head_major ? tensor_swap(t, a->batched, a->batched + 1) : *t;
    return tensor_floats_copy(op, &view);
}

static void activate_gate(struct op *op, const struct kda *a, float *g)
{
    const float *a_log = tensor_floats(op, a->a_log),
                *bias = a->dt_bias ? tensor_floats(op, a->dt_bias) : NULL;
    for (int64_t row = 0; row < a->n_tokens * a->heads; row++, g += a->key_width) {
        int64_t head = row % a->heads;
        float rate = expf(a_log[head]);
        for (int64_t i = 0; i < a->key_width; i++) {
            float x = g[i] + (bias ? bias[head * a->key_width + i] : 0);
            g[i] = a->safe_gate ? a->lower_bound * sigmoid(rate * x) : -rate * softplus(x);
        }
    }
}

struct kda_values kda_read(struct op *op, const struct kda *a)
{
    struct kda_values x = {
        .q = read_by_token(op, a, a->q),
        .k = read_by_token(op, a, a->k),
        .v = read_by_token(op, a, a->v),
        .decay = read_by_token(op, a, a->g),
        .beta = read_by_token(op, a, a->beta),
        .out = scratch_floats(op, tensor_count(a->out)),
    };
    if (a->raw_gate)
        activate_gate(op, a, x.decay);
    for (int64_t i = 0, n = tensor_count(a->g); i < n; i++)
        x.decay[i] = expf(x.decay[i]);
    for (int64_t i = 0, n = tensor_count(a->out); i < n; i++)
        x.out[i] = NAN;
    return x;
}

struct tensor kda_state(const struct kda *a, const struct tensor *states, int64_t slot, int64_t head)
{
    struct tensor heads = tensor_select(states, 0, slot), matrix = tensor_select(&heads, 0, head);
    return a->value_first ? matrix : tensor_swap(&matrix, 0, 1);
}

/* row = row * x, or row + scale * x; then its product with y. Separate sums let the compiler use vectors. */
static inline float update_and_dot(float *restrict row, bool multiply, float scale, const float *x,
                                   const float *y, int64_t n)
{
    float sums[LANES] = {0};
    for (int64_t first = 0; first < n; first += LANES)
        for (int64_t lane = 0; lane < LANES; lane++) {
            int64_t i = first + lane;
            row[i] = multiply ? row[i] * x[i] : row[i] + scale * x[i];
            sums[lane] += row[i] * y[i];
        }
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            sums[lane] += sums[lane + half];
    return sums[0];
}

WIDE static void step(const struct kda *a, const struct kda_values *x, int64_t token, int64_t head,
                      float *state)
{
    int64_t n = a->key_width, row = token * a->heads + head, key = row / (a->heads / a->key_heads) * n;
    for (int64_t j = 0; j < a->value_width; j++, state += n) {
        float recalled = update_and_dot(state, true, 0, x->decay + row * n, x->k + key, n);
        float change = x->beta[row] * (x->v[row * a->value_width + j] - recalled);
        x->out[row * a->value_width + j] =
            a->scale * update_and_dot(state, false, change, x->k + key, x->q + key, n);
    }
}

void kda_step(const struct kda *a, const struct kda_values *x, int64_t token, int64_t head, float *state)
{
    step(a, x, token, head, state); /* a function with clones would be exported */
}
