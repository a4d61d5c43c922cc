#include <math.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"
#include "backend/ascend/launch.h"

enum { MOST_SEQUENCES = 1024 };

/* It keeps its state in BF16, and only in place. Ours is f32, and may move to another slot, so it gets a
 * copy. */
bool fused_short_conv(struct npu_call *c, const struct short_conv_op *op, struct host_batch b)
{
    const int n_taps = op->taps->n_outputs;
    const int width = op->x.width;
    if (!fuses(c, FUSE_CONV) || n_taps < 2 || n_taps > 4 || width < 64 || width > 16384 || width % 16 ||
        b.n_sequences > MOST_SEQUENCES)
        return false;
    const struct share all = {0, b.n_sequences};
    const struct view past =
        view_split(dense_as(c, states_read(c, op->history, b, all), ACL_BF16), 1, n_taps - 1);
    const struct view x = dense_as(c, view_of(c, op->x), ACL_BF16);
    const struct view taps = dense_as(c, vector_of(c, op->taps), ACL_BF16);
    const struct view y = take_like(c, x, ACL_BF16);
    const struct view slots = iota(c, b.n_sequences);
    if (b.n_rows == b.n_sequences) {
        LAUNCH(c, CausalConv1dUpdate, T(view_lift(x, 1)), T(taps), T(past), NULL, NULL, T(slots), NULL, NULL,
               NULL, "silu", -1, -1, T(view_lift(y, 1)));
    } else {
        const struct view starts = plan_list(c, b, PLAN_ROW_STARTS, 0);
        const struct view continues = fill(c, I32(c, b.n_sequences), 1);
        LAUNCH(c, CausalConv1dFn, T(x), T(taps), T(past), NULL, T(starts), T(slots), T(continues), NULL, NULL,
               NULL, NULL, "silu", -1, 0, T(y));
    }
    assign(c, view_of(c, op->y), y);
    states_write(c, op->history, b, all, past);
    return true;
}

static bool any_moves(struct host_batch b, struct share sequences)
{
    for (int i = sequences.first; i < sequences.first + sequences.n; i++)
        if (sequence_at(b, i).source_slot != sequence_at(b, i).target_slot)
            return true;
    return false;
}

static struct view step_input(struct npu_call *c, struct tensor t, struct share rows, int n_heads,
                              aclDataType type)
{
    return view_split(dense_as(c, view_rows(view_of(c, t), rows.first, rows.n), type), 1, n_heads);
}

/* It works on the slots in place, and does the norms and both gates itself. */
bool fused_kda_steps(struct npu_call *c, const struct kda_op *op, struct host_batch b, struct share sequences,
                     struct view y)
{
    enum { WIDTH = 128 };
    const int n_heads = op->beta.width;
    if (!fuses(c, FUSE_KDA_STEP) || op->q.width != n_heads * WIDTH || op->lower_bound >= 0 ||
        op->lower_bound < -5)
        return false;
    if (any_moves(b, sequences))
        states_write(c, op->state, b, sequences, states_read(c, op->state, b, sequences));
    const struct share rows = {sequence_at(b, sequences.first).first_row, sequences.n};
    const struct view q = step_input(c, op->q, rows, n_heads, ACL_BF16);
    const struct view k = step_input(c, op->k, rows, n_heads, ACL_BF16);
    const struct view v = step_input(c, op->v, rows, n_heads, ACL_BF16);
    const struct view decay = step_input(c, op->decay, rows, n_heads, ACL_FLOAT);
    const struct view beta = view_rows(view_of(c, op->beta), rows.first, rows.n);
    const struct view pool =
        view_reshape(view_of(c, op->state), SHAPE(op->state.n_rows, n_heads, WIDTH, WIDTH));
    const struct view slots = view_rows(plan_list(c, b, PLAN_TARGETS, 0), sequences.first, sequences.n);
    const struct view starts = iota(c, rows.n + 1);
    const struct view log_rate = apply(c, F32(c, n_heads), LOG, vector_of(c, op->rate));
    const struct view result = take_like(c, v, ACL_BF16);
    LAUNCH(c, RecurrentKda, T(q), T(k), T(v), T(decay), T(beta), T(pool), T(starts), T(slots), T(log_rate),
           T(vector_of(c, op->decay_bias)), NULL, "TND", 1 / sqrt(WIDTH), false, true, true, true, true,
           false, true, REAL(op->lower_bound), false, T(result), T(pool));
    assign(c, y, result);
    return true;
}

/* Its tiles of 16 tokens stay finite only if the log decay is at least -5. */
bool fused_kda_chunks(struct npu_call *c, const struct kda_op *op, struct view y, struct view state,
                      struct kda_tokens t)
{
    enum { CHUNK = 64 };
    const int64_t n_heads = t.q.dims[1];
    const int64_t width = t.q.dims[2];
    if (!fuses(c, FUSE_KDA_CHUNK) || n_heads > 128 || width % 16 || width > 256 || op->lower_bound >= 0 ||
        op->lower_bound < -5)
        return false;
    const struct view q = dense_as(c, t.q, ACL_BF16);
    const struct view k = dense_as(c, t.k, ACL_BF16);
    const struct view v = dense_as(c, t.v, ACL_BF16);
    const struct view result = take_like(c, v, ACL_BF16);
    const struct view after = take_like(c, state, ACL_FLOAT);
    const struct view unused = BF16(c, n_heads, q.dims[0], CHUNK);
    const struct view also_unused = take_like(c, unused, ACL_BF16);
    LAUNCH(c, ChunkKdaFwd, T(q), T(k), T(v), T(t.log_decay), T(view_pick(t.beta, 2, 0)), NULL, NULL,
           T(view_lift(state, 0)), NULL, NULL, "TND", 1, CHUNK, false, -5, false, false, T(result),
           T(view_lift(after, 0)), NULL, T(unused), T(also_unused), NULL, NULL, NULL, NULL, NULL, NULL);
    assign(c, state, after);
    assign(c, y, result);
    return true;
}
