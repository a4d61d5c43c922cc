/* The short convolution and KDA, composed. */
#include <math.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"
#include "backend/ascend/launch.h"

/* What is left of a state after this is below f32's precision. It keeps a chunk's sums of logarithms small
 * enough to subtract. */
static const double LEAST_LOG_DECAY = -30;

void npu_op_short_conv(struct npu_call *c, const void *record)
{
    const struct short_conv_op *op = record;
    const struct host_batch b = batch_on_host(c, op->batch, op->x.n_rows);
    if (b.n_rows == 0 || fused_short_conv(c, op, b))
        return;
    const int n_past = op->taps->n_outputs - 1;
    const struct share all = {0, b.n_sequences};
    const struct view inputs = F32(c, (int64_t)b.n_sequences * n_past + b.n_rows, op->x.width);
    assign(c, view_rows(inputs, inputs.dims[0] - b.n_rows, b.n_rows), view_of(c, op->x));
    if (n_past > 0) {
        const struct view past = view_rows(inputs, 0, inputs.dims[0] - b.n_rows);
        assign(c, past, view_reshape(states_read(c, op->history, b, all), view_shape(past)));
        states_write(c, op->history, b, all, gather(c, inputs, plan_list(c, b, PLAN_TAILS, n_past)));
    }
    const struct view windows = gather(c, inputs, plan_list(c, b, PLAN_WINDOWS, n_past));
    multiply(c, windows, windows, view_reshape(vector_of(c, op->taps), SHAPE(n_past + 1, 1, op->x.width)));
    const struct view y = view_of(c, op->y);
    apply(c, y, SILU, sum_along(c, y, windows, 0));
}

static struct view heads_of(const struct npu_call *c, struct tensor t, struct share rows, int n_heads)
{
    return view_split(view_rows(view_of(c, t), rows.first, rows.n), 1, n_heads);
}

static struct view of_length(struct npu_call *c, struct view x, double length, float eps)
{
    const struct view y = multiply(c, take_like(c, x, ACL_FLOAT), x, x);
    const struct view factor = sum_along(c, F32(c, x.dims[0], x.dims[1], 1), y, 2);
    apply(c, factor, RSQRT, add_number(c, factor, factor, eps));
    return multiply(c, y, x, length == 1 ? factor : scale(c, factor, factor, length));
}

/* softplus(f) = relu(f) + log(1 + exp(-|f|)) */
static struct view log_decay_of(struct npu_call *c, const struct kda_op *op, struct view x)
{
    const struct view rate = view_reshape(vector_of(c, op->rate), SHAPE(x.dims[1], 1));
    const struct view f =
        add(c, take_like(c, x, ACL_FLOAT), x, view_split(vector_of(c, op->decay_bias), 0, x.dims[1]));
    if (op->lower_bound < 0) {
        scale(c, f, apply(c, f, SIGMOID, multiply(c, f, f, rate)), op->lower_bound);
    } else {
        const struct view rest = apply(c, take_like(c, f, ACL_FLOAT), ABS, f);
        apply(c, rest, EXP, scale(c, rest, rest, -1));
        apply(c, rest, LOG, add_number(c, rest, rest, 1));
        add(c, f, apply(c, f, RELU, f), rest);
        scale(c, f, multiply(c, f, f, rate), -1);
    }
    return op->lower_bound < 0 && op->lower_bound >= LEAST_LOG_DECAY ? f : clamp(c, f, f, LEAST_LOG_DECAY, 0);
}

static struct kda_tokens prepare(struct npu_call *c, const struct kda_op *op, struct share rows)
{
    const int n_heads = op->beta.width;
    const struct view beta = heads_of(c, op->beta, rows, n_heads);
    struct kda_tokens t;
    t.q = of_length(c, heads_of(c, op->q, rows, n_heads), 1 / sqrt((double)op->q.width / n_heads), op->eps);
    t.k = of_length(c, heads_of(c, op->k, rows, n_heads), 1, op->eps);
    t.v = dense_as(c, heads_of(c, op->v, rows, n_heads), ACL_FLOAT);
    t.log_decay = log_decay_of(c, op, heads_of(c, op->decay, rows, n_heads));
    t.beta = apply(c, take_like(c, beta, ACL_FLOAT), SIGMOID, beta);
    return t;
}

/* [rows, heads, width] as one row vector for each head of each row. */
static struct view as_vectors(struct view x)
{
    return view_reshape(x, SHAPE(x.dims[0] * x.dims[1], 1, x.dims[2]));
}

/* The recurrence, for sequences of one row each. */
static void take_steps(struct npu_call *c, struct view y, struct view states, struct kda_tokens t)
{
    const struct view k = as_vectors(t.k);
    multiply(c, states, states, view_transpose(as_vectors(apply(c, t.log_decay, EXP, t.log_decay))));
    const struct view u = product(c, k, states);
    multiply(c, u, add_times(c, u, as_vectors(t.v), u, -1), as_vectors(t.beta));
    add(c, states, states, multiply(c, take_like(c, states, ACL_FLOAT), view_transpose(k), u));
    matmul(c, as_vectors(y), as_vectors(t.q), states);
}

/* [rows, heads, width] as [chunks * heads, KDA_CHUNK, width]. Rows of zeros change no state. */
static struct view as_chunks(struct npu_call *c, struct view x)
{
    const int64_t n_chunks = CEIL_DIV(x.dims[0], KDA_CHUNK);
    const struct view whole = view_split(padded_as(c, x, 0, n_chunks * KDA_CHUNK, ACL_FLOAT), 0, n_chunks);
    const struct view by_head = view_swap(whole, 1, 2);
    return view_reshape(assign(c, take_like(c, by_head, ACL_FLOAT), by_head),
                        SHAPE(n_chunks * x.dims[1], KDA_CHUNK, x.dims[2]));
}

/* The inverse of 1 + a, for the part of a below its diagonal. Blocks double: [P 0; A Q] has the inverse
 * [1/P 0; -(1/Q) A (1/P) 1/Q]. A series in powers of a would need fewer products, but cancels badly. */
static struct view invert(struct npu_call *c, struct view a)
{
    const struct view corners = CONSTANT(c, corners, KDA_LEVELS, KDA_CHUNK, KDA_CHUNK);
    const struct view part = multiply(c, take_like(c, a, ACL_FLOAT), a, view_rows(corners, 0, 1));
    const struct view inverse =
        add_times(c, take_like(c, a, ACL_FLOAT), CONSTANT(c, identity, 1, KDA_CHUNK, KDA_CHUNK), part, -1);
    const struct view half = take_like(c, a, ACL_FLOAT);
    for (int level = 1; level < KDA_LEVELS; level++) {
        matmul(c, half, inverse, multiply(c, part, a, view_rows(corners, level, 1)));
        add_times(c, inverse, inverse, matmul(c, part, half, inverse), -1);
    }
    return inverse;
}

/* All that a chunk needs besides the state before it. With G the running sum of the log decay:
 *
 *     u = fresh - recalled S        y = queries S + mixing u        S = decay * S + keys' u */
struct chunks {
    struct view fresh, recalled, queries, mixing, decay, keys;
};

/* Each exponent is a difference G[i] - G[j] for j <= i, and so at most 0: nothing can overflow, whatever the
 * gate. */
static struct chunks prepare_chunks(struct npu_call *c, struct kda_tokens t)
{
    const struct view q = as_chunks(c, t.q);
    const struct view k = as_chunks(c, t.k);
    const struct view beta = as_chunks(c, t.beta);
    const struct view steps = as_chunks(c, t.log_decay);
    const int64_t n = k.dims[0];
    const int64_t width = k.dims[2];
    const struct view g = take_like(c, steps, ACL_FLOAT);
    LAUNCH(c, Cumsum, T(steps), 1, ACL_FLOAT, T(g));

    const struct view faded =
        add_times(c, F32(c, n, KDA_CHUNK, KDA_CHUNK, width), view_lift(g, 2), view_lift(g, 1), -1);
    multiply(c, faded, apply(c, faded, EXP, clamp(c, faded, faded, KDA_CHUNK * LEAST_LOG_DECAY, 0)),
             view_lift(k, 1));
    const struct view earlier_keys = view_reshape(faded, SHAPE(n * KDA_CHUNK, KDA_CHUNK, width));
    const struct shape square = SHAPE(n, KDA_CHUNK, KDA_CHUNK);
    const struct view a = view_reshape(product(c, earlier_keys, view_transpose(as_vectors(k))), square);
    const struct view solver = invert(c, multiply(c, a, a, beta));
    multiply(c, solver, solver, view_transpose(beta));

    struct chunks out;
    out.mixing = view_reshape(product(c, earlier_keys, view_transpose(as_vectors(q))), square);
    multiply(c, out.mixing, out.mixing, CONSTANT(c, lower, 1, KDA_CHUNK, KDA_CHUNK));
    out.keys = add_times(c, steps, view_slice(g, 1, KDA_CHUNK - 1, 1), g, -1);
    multiply(c, out.keys, apply(c, out.keys, EXP, out.keys), k);
    apply(c, g, EXP, g);
    out.decay = view_transpose(view_slice(g, 1, KDA_CHUNK - 1, 1));
    out.queries = multiply(c, q, q, g);
    out.recalled = product(c, solver, multiply(c, k, k, g));
    out.fresh = product(c, solver, as_chunks(c, t.v));
    return out;
}

static void take_chunks(struct npu_call *c, struct view y, struct view state, struct kda_tokens t)
{
    const int64_t n_heads = state.dims[0];
    const struct chunks k = prepare_chunks(c, t);
    const struct view results = take_like(c, k.fresh, ACL_FLOAT);
    FOR_TILES (c, at, n, results.dims[0], n_heads) {
        const struct view u = product(c, view_rows(k.recalled, at, n), state);
        add_times(c, u, view_rows(k.fresh, at, n), u, -1);
        const struct view from_state = product(c, view_rows(k.queries, at, n), state);
        add(c, view_rows(results, at, n), from_state, product(c, view_rows(k.mixing, at, n), u));
        multiply(c, state, state, view_rows(k.decay, at, n));
        add(c, state, state, product(c, view_transpose(view_rows(k.keys, at, n)), u));
    }
    const struct view by_row =
        dense_as(c, view_swap(view_split(results, 0, results.dims[0] / n_heads), 1, 2), ACL_FLOAT);
    assign(
        c, y,
        view_rows(view_reshape(by_row, SHAPE(by_row.dims[0] * KDA_CHUNK, n_heads, y.dims[2])), 0, y.dims[0]));
}

static struct kda_tokens tokens_from(struct kda_tokens t, int64_t first, int64_t n)
{
    return (struct kda_tokens){view_rows(t.q, first, n), view_rows(t.k, first, n), view_rows(t.v, first, n),
                               view_rows(t.log_decay, first, n), view_rows(t.beta, first, n)};
}

/* Either consecutive sequences of one row each, or else one longer sequence. */
static void scan(struct npu_call *c, const struct kda_op *op, struct host_batch b, struct share sequences,
                 int n_rows)
{
    const int n_heads = op->beta.width;
    const int64_t width = op->q.width / n_heads;
    const struct share rows = {sequence_at(b, sequences.first).first_row, n_rows};
    const struct view y = heads_of(c, op->y, rows, n_heads);
    if (n_rows == sequences.n && fused_kda_steps(c, op, b, sequences, y))
        return;
    const struct view states = view_reshape(states_read(c, op->state, b, sequences),
                                            SHAPE((int64_t)sequences.n * n_heads, width, width));
    const struct kda_tokens t = prepare(c, op, rows);
    if (n_rows == sequences.n) {
        take_steps(c, y, states, t);
    } else if (!fused_kda_chunks(c, op, y, states, t)) {
        FOR_TILES (c, first, n, n_rows, KDA_CHUNK * per_tile(width * n_heads * KDA_CHUNK * KDA_CHUNK))
            take_chunks(c, view_rows(y, first, n), states, tokens_from(t, first, n));
    }
    states_write(c, op->state, b, sequences, states);
}

void npu_op_kda(struct npu_call *c, const void *record)
{
    const struct kda_op *op = record;
    const struct host_batch b = batch_on_host(c, op->batch, op->q.n_rows);
    if (!c->npu && b.n_sequences > 0) {
        scan(c, op, b, (struct share){0, b.n_sequences}, b.n_sequences);
        c->used_bytes = 0;
        scan(c, op, b, (struct share){0, 1}, b.n_rows);
    }
    for (int first = 0, end; c->npu && first < b.n_sequences; first = end) {
        const int n_rows = b.sequences[first].n_rows;
        for (end = first + 1; n_rows == 1 && end < b.n_sequences && b.sequences[end].n_rows == 1;)
            end++;
        scan(c, op, b, (struct share){first, end - first}, n_rows * (end - first));
        c->used_bytes = 0;
    }
}
