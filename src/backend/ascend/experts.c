/* Routing and experts, composed. The host never learns who was chosen, so either every expert runs on every
 * row, with a weight of zero for most, or else each row's experts are copied out on the device. */
#include "backend/ascend/experts.h"

#include <math.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/communicators.h"
#include "backend/ascend/fused/fused.h"

static void keep_best_groups(struct npu_call *c, struct view scores, struct routing routing)
{
    const struct view groups = view_split(scores, 1, routing.n_groups);
    const struct view best = view_columns(sort(c, groups, true).values, 0, MIN(2, groups.dims[2]));
    const struct view worth = sum_along(c, F32(c, groups.dims[0], groups.dims[1]), best, 2);
    const struct view order = dense_as(c, sort(c, worth, true).indices, ACL_FLOAT);
    const struct view standings = sort(c, order, false).indices;
    fill_where(c, groups, view_lift(reaches(c, standings, routing.n_best_groups), 2), -INFINITY);
}

void npu_op_route(struct npu_call *c, const void *record)
{
    const struct route_op *op = record;
    if (op->logits.n_rows == 0 || fused_route(c, op))
        return;
    const struct view logits = view_of(c, op->logits);
    const struct view p =
        op->routing.softmax ? softmax(c, logits) : apply(c, take_like(c, logits, ACL_FLOAT), SIGMOID, logits);
    const struct view scores = add(c, take_like(c, p, ACL_FLOAT), p, vector_of(c, op->bias));
    if (op->routing.n_groups > op->routing.n_best_groups)
        keep_best_groups(c, scores, op->routing);
    const struct view chosen = view_columns(sort(c, scores, true).indices, 0, op->experts.width);
    assign(c, view_of(c, op->experts), chosen);
    const struct view weights = gather_columns(c, p, chosen);
    if (op->routing.renormalize) {
        const struct view sum = sum_along(c, F32(c, weights.dims[0], 1), weights, 1);
        divide(c, weights, weights, add_number(c, sum, sum, 1e-20));
    }
    scale(c, view_of(c, op->weights), weights, op->routing.scale);
}

struct routed_rows routed_rows_of(const struct npu_call *c, const struct experts_op *op)
{
    return (struct routed_rows){view_of(c, op->x), view_of(c, op->experts), view_of(c, op->weights)};
}

struct routed_rows routed_part(struct routed_rows r, int64_t first, int64_t n)
{
    return (struct routed_rows){view_rows(r.x, first, n), view_rows(r.experts, first, n),
                                view_rows(r.weights, first, n)};
}

static void multiply_part(struct npu_call *c, struct view y, struct view x, const struct weight *w,
                          struct weight_part part)
{
    const size_t mark = c->used_bytes;
    part.outputs = (struct share){0, w->n_outputs};
    const struct view values = weight_values(c, w, part);
    matmul(c, y, dense_as(c, x, values.type), view_transpose(values));
    c->used_bytes = mark;
}

/* y += the sum over some experts of their results times `weights`, which is [experts, rows, 1]. */
static void add_experts(struct npu_call *c, const struct experts_op *op, struct view y, struct view x,
                        struct weight_part part, struct view weights)
{
    const int64_t n = weights.dims[0];
    const struct view both = F32(c, 2, n, x.dims[0], op->gate->n_outputs);
    const struct view inner = F32(c, n, x.dims[0], op->gate->n_outputs);
    const struct view results = F32(c, n, x.dims[0], x.dims[1]);
    multiply_part(c, view_pick(both, 0, 0), view_lift(x, 0), op->gate, part);
    multiply_part(c, view_pick(both, 0, 1), view_lift(x, 0), op->up, part);
    activate(c, inner, both, op->activation);
    multiply_part(c, results, inner, op->down, part);
    add(c, y, y, sum_along(c, take_like(c, y, ACL_FLOAT), multiply(c, results, results, weights), 0));
}

static int64_t experts_per_tile(const struct experts_op *op, int64_t n_rows)
{
    const int64_t n_outputs = op->gate->n_outputs;
    const int64_t n_inputs = op->gate->n_inputs;
    return per_tile(MAX(n_outputs * n_inputs, n_rows * (2 * n_outputs + n_inputs)));
}

static void run_every_expert(struct npu_call *c, const struct experts_op *op, struct view y,
                             struct routed_rows r, int n_held)
{
    const int64_t n_rows = r.x.dims[0];
    FOR_TILES (c, first, n, n_held, experts_per_tile(op, n_rows)) {
        const struct view numbers = view_reshape(view_rows(iota(c, n_held), first, n), SHAPE(n, 1, 1));
        const struct view terms = dense_as(c, is_equal(c, numbers, view_lift(r.experts, 0)), ACL_FLOAT);
        multiply(c, terms, terms, view_lift(r.weights, 0));
        add_experts(c, op, y, r.x, (struct weight_part){.matrices = {(int)first, (int)n}},
                    sum_along(c, F32(c, n, n_rows, 1), terms, 2));
    }
}

static void run_chosen_experts(struct npu_call *c, const struct experts_op *op, struct view y,
                               struct routed_rows r, int n_held)
{
    const struct view nearest = clamp(c, take_like(c, r.experts, ACL_INT32), r.experts, 0, n_held - 1);
    const struct view weights = dense_as(c, is_equal(c, nearest, r.experts), ACL_FLOAT);
    multiply(c, weights, weights, r.weights);
    FOR_TILES (c, row, one, r.x.dims[0], 1) {
        FOR_TILES (c, first, n, r.experts.dims[1], experts_per_tile(op, 1)) {
            const struct weight_part part = {.listed = view_rows(view_pick(nearest, 0, row), first, n)};
            add_experts(c, op, view_rows(y, row, one), view_rows(r.x, row, one), part,
                        view_reshape(view_rows(view_pick(weights, 0, row), first, n), SHAPE(n, 1, 1)));
        }
    }
}

static void run_held(struct npu_call *c, const struct experts_op *op, struct view y, struct routed_rows r,
                     struct share held)
{
    if (y.dims[0] == 0 || fused_experts(c, op, y, r, held))
        return;
    r.experts = add_number(c, take_like(c, r.experts, ACL_INT32), r.experts, -held.first);
    fill(c, y, 0);
    const bool are_few = view_count(r.experts) < held.n;
    if (are_few || !c->npu)
        run_chosen_experts(c, op, y, r, held.n);
    if (!are_few)
        run_every_expert(c, op, y, r, held.n);
}

/* All of a stage's rows come to every rank, and their sums go back. Padding has no weight. */
static void run_for_all_groups(struct npu_call *c, const struct experts_op *op)
{
    const struct rank_group data = op->places.data;
    const struct routed_rows own = routed_rows_of(c, op);
    const int64_t width = op->x.width;
    const int64_t k = op->experts.width;
    const struct view packed = fill(c, F32(c, op->most_rows, width + 2 * k), 0);
    const struct view used = view_rows(packed, 0, op->x.n_rows);
    assign(c, view_columns(packed, width, k), view_lift(iota(c, k), 0));
    assign(c, view_columns(used, 0, width), own.x);
    assign(c, view_columns(used, width, k), own.experts);
    assign(c, view_columns(used, width + k, k), own.weights);
    const struct view all = gather_from_ranks(c, packed, data);
    const struct routed_rows rows = {view_columns(all, 0, width),
                                     dense_as(c, view_columns(all, width, k), ACL_INT32),
                                     view_columns(all, width + k, k)};
    const struct view sums = F32(c, all.dims[0], width);
    run_held(c, op, sums, rows, experts_here(op));
    assign(c, view_of(c, op->y), view_rows(sum_and_scatter(c, sums, data), 0, op->y.n_rows));
}

void npu_op_experts(struct npu_call *c, const void *record)
{
    const struct experts_op *op = record;
    if (fused_exchange(c, op))
        return;
    if (op->places.data.size > 1)
        run_for_all_groups(c, op);
    else
        run_held(c, op, view_of(c, op->y), routed_rows_of(c, op), experts_here(op));
    if (!op->is_partial)
        npu_op_all_reduce(c, &(struct all_reduce_op){op->y, op->places.tensor});
}
