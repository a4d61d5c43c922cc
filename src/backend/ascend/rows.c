/* Operators that compute each row from that row alone: sums, gates, norms and rotations. */
#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"
#include "backend/ascend/launch.h"

void npu_op_add(struct npu_call *c, const void *record)
{
    const struct add_op *op = record;
    if (op->y.n_rows > 0)
        add(c, view_of(c, op->y), view_of(c, op->y), view_of(c, op->x));
}

void npu_op_sigmoid_gate(struct npu_call *c, const void *record)
{
    const struct sigmoid_gate_op *op = record;
    const struct view y = view_of(c, op->y);
    if (op->y.n_rows > 0)
        multiply(c, y, y, apply(c, take_like(c, y, ACL_FLOAT), SIGMOID, view_of(c, op->gate)));
}

void npu_op_gelu(struct npu_call *c, const void *record)
{
    const struct gelu_op *op = record;
    if (op->x.n_rows > 0)
        LAUNCH(c, GeluV2, T(view_of(c, op->x)), INT(op->by_tanh), T(view_of(c, op->x)));
}

void npu_op_norm(struct npu_call *c, const void *record)
{
    const struct norm_op *op = record;
    if (op->x.n_rows == 0)
        return;
    const struct view x = view_of(c, op->x);
    const struct view y = view_of(c, op->y);
    const struct view sum = take_like(c, x, ACL_FLOAT);
    if (!op->bias && y.address != x.address &&
        fused_add_norm(c, y, sum, x, view_of(c, op->update), vector_of(c, op->gain), op->eps)) {
        assign(c, x, sum);
        return;
    }
    if (tensor_exists(op->update))
        add(c, x, x, view_of(c, op->update));
    if (!op->bias) {
        rms_norm(c, y, x, vector_of(c, op->gain), op->eps);
        return;
    }
    const struct view result = take_like(c, y, ACL_FLOAT);
    LAUNCH(c, LayerNorm, T(x), ARRAY(x.dims[1]), T(vector_of(c, op->gain)), T(vector_of(c, op->bias)),
           REAL(op->eps), T(result), NULL, NULL);
    assign(c, y, result);
}

/* Puts the updated sum last among the candidates, [candidates, rows, width], and returns their scores. With
 * the query as its gain, a candidate's RMS norm sums to its score. */
static struct view score_candidates(struct npu_call *c, const struct residual_mix_op *op,
                                    struct view candidates, int64_t first_row)
{
    const int64_t n_banked = candidates.dims[0] - 1;
    const int64_t n = candidates.dims[1];
    const struct view sum = view_rows(view_of(c, op->sum), first_row, n);
    const struct view update =
        tensor_exists(op->update) ? view_rows(view_of(c, op->update), first_row, n) : (struct view){0};
    const struct view query = vector_of(c, op->query);
    const struct view last = view_pick(candidates, 0, n_banked);
    const struct view terms = take_like(c, candidates, ACL_FLOAT);
    const bool is_fused = fused_add_norm(c, view_pick(terms, 0, n_banked), last, sum, update, query, op->eps);
    if (is_fused)
        assign(c, sum, last);
    else
        assign(c, last, update.address ? add(c, sum, sum, update) : sum);
    const int64_t n_left = n_banked + !is_fused;
    rms_norm(c, view_rows(terms, 0, n_left), view_rows(candidates, 0, n_left), query, op->eps);
    return view_transpose(sum_along(c, F32(c, n_banked + 1, n), terms, 2));
}

void npu_op_residual_mix(struct npu_call *c, const void *record)
{
    const struct residual_mix_op *op = record;
    if (op->sum.n_rows == 0 || fused_residual_mix(c, op))
        return;
    const int64_t width = op->sum.width;
    const int64_t n_banked = op->bank.width / width;
    FOR_TILES (c, first, n, op->sum.n_rows, per_tile((n_banked + 1) * width)) {
        const struct view candidates = F32(c, n_banked + 1, n, width);
        const struct view by_row = view_swap(candidates, 0, 1);
        assign(c, view_slice(by_row, 1, 0, n_banked),
               view_split(view_rows(view_of(c, op->bank), first, n), 1, n_banked));
        const struct view weights = softmax(c, score_candidates(c, op, candidates, first));
        const struct view mix = product(c, view_lift(weights, 1), by_row);
        rms_norm(c, view_rows(view_of(c, op->y), first, n), view_pick(mix, 1, 0), vector_of(c, op->gain),
                 op->eps);
    }
}

/* Not every chip has a cosine, but cos x = 1 - 2 sin^2 (x / 2). */
void npu_op_rope_angles(struct npu_call *c, const void *record)
{
    const struct rope_angles_op *op = record;
    const int64_t n_rows = op->angles.n_rows;
    const int64_t n = op->angles.width / 2;
    if (n_rows == 0)
        return;
    const struct view positions =
        op->batch ? view_lift(plan_list(c, batch_on_host(c, op->batch, (int)n_rows), PLAN_POSITIONS, 0), 1)
                  : view_of(c, op->coordinates);
    const int64_t n_runs = n / positions.dims[1];
    const struct view angles = F32(c, n_rows, n);
    multiply(c, view_split(angles, 1, n_runs), view_lift(dense_as(c, positions, ACL_FLOAT), 1),
             view_lift(view_split(vector_of(c, op->frequencies), 0, n_runs), 0));
    const struct view sines = apply(c, F32(c, n_rows, n), SIN, angles);
    scale(c, view_columns(view_of(c, op->angles), n, n), sines, op->gain);
    apply(c, sines, SIN, scale(c, angles, angles, 0.5));
    scale(c, sines, multiply(c, sines, sines, sines), -2 * op->gain);
    add_number(c, view_columns(view_of(c, op->angles), 0, n), sines, op->gain);
}

void npu_op_rope(struct npu_call *c, const void *record)
{
    const struct rope_op *op = record;
    if (op->x.n_rows == 0)
        return;
    const struct view x = view_split(view_split(view_of(c, op->x), 1, op->x.width / op->angles.width), 2, 2);
    const struct view angles = view_lift(view_split(view_of(c, op->angles), 1, 2), 1);
    const struct view by_cosine = multiply(c, take_like(c, x, ACL_FLOAT), x, view_slice(angles, 2, 0, 1));
    const struct view by_sine = multiply(c, take_like(c, x, ACL_FLOAT), x, view_slice(angles, 2, 1, 1));
    add_times(c, view_pick(x, 2, 0), view_pick(by_cosine, 2, 0), view_pick(by_sine, 2, 1), -1);
    add(c, view_pick(x, 2, 1), view_pick(by_cosine, 2, 1), view_pick(by_sine, 2, 0));
}
