/* Attention, composed. Keys are gathered a tile at a time into a running softmax, so memory does not grow
 * with the context. What a row may not see can be anything, NaN too, so it is replaced and never multiplied
 * by zero. */
#include <float.h>
#include <math.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"

enum { MOST_TILE_KEYS = 4096 };

/* For [batch, queries]: the largest score so far, the sum of exp(score - largest), and the values so
 * weighted. */
struct running {
    struct view largest, sum, weighted;
    bool has_begun;
};

static struct running running_new(struct npu_call *c, struct view q, int64_t value_width)
{
    struct running r = {.has_begun = !c->npu}; /* a later tile takes more memory */
    r.largest = F32(c, q.dims[0], q.dims[1], 1);
    r.sum = F32(c, q.dims[0], q.dims[1], 1);
    r.weighted = F32(c, q.dims[0], q.dims[1], value_width);
    return r;
}

/* `hidden` is [batch or 1, rows, 1, keys], where each row has as many of the queries. */
static void take_in(struct npu_call *c, struct running *r, struct view q, struct view keys,
                    struct view values, struct view hidden, float factor)
{
    const struct view scores = product(c, q, view_transpose(keys));
    fill_where(c, view_split(scale(c, scores, scores, factor), 1, hidden.dims[1]), hidden, -INFINITY);
    const struct view largest = largest_along(c, scores, 2);
    if (!r->has_begun) {
        clamp(c, r->largest, largest, -FLT_MAX, FLT_MAX);
        apply(c, scores, EXP, add_times(c, scores, scores, r->largest, -1));
        sum_along(c, r->sum, scores, 2);
        matmul(c, r->weighted, dense_as(c, scores, values.type), values);
        r->has_begun = true;
        return;
    }
    maximum(c, largest, largest, r->largest);
    apply(c, scores, EXP, add_times(c, scores, scores, largest, -1));
    const struct view shrink = apply(c, r->largest, EXP, add_times(c, r->largest, r->largest, largest, -1));
    multiply(c, r->sum, r->sum, shrink);
    multiply(c, r->weighted, r->weighted, shrink);
    add(c, r->sum, r->sum, sum_along(c, shrink, scores, 2));
    add(c, r->weighted, r->weighted, product(c, dense_as(c, scores, values.type), values));
    assign(c, r->largest, largest);
}

/* How the queries of some rows lie in a batch: by key head, with `n_heads` each; or else by row. */
struct arrangement {
    int64_t n_rows, n_heads;
    bool is_by_row;
};

static void store(struct npu_call *c, const struct attention_op *op, struct view y, struct view x,
                  struct arrangement a)
{
    if (!a.is_by_row) {
        const struct view by_row = dense_as(c, view_swap(view_split(x, 1, a.n_rows), 0, 1), ACL_FLOAT);
        x = view_reshape(by_row, SHAPE(a.n_rows, x.dims[0] * a.n_heads, x.dims[2]));
    }
    assign(c, y, view_slice(x, 1, op->n_skipped_heads, op->n_heads));
}

static void finish(struct npu_call *c, const struct attention_op *op, struct running r, int64_t first_row,
                   struct arrangement a)
{
    const struct view y = view_split(view_rows(view_of(c, op->y), first_row, a.n_rows), 1, op->n_heads);
    const int64_t width = r.weighted.dims[2];
    if (y.dims[2] > width) {
        add(c, r.largest, r.largest, apply(c, take_like(c, r.sum, ACL_FLOAT), LOG, r.sum));
        store(c, op, view_columns(y, width, 1), r.largest, a);
        clamp(c, r.sum, r.sum, FLT_MIN, FLT_MAX); /* it may have seen no key */
    }
    store(c, op, view_columns(y, 0, width), divide(c, r.weighted, r.weighted, r.sum), a);
}

struct tile {
    struct view keys, values;
};

/* `is_unused` has the shape of the rows, and then 1. */
static struct tile read_tile(struct npu_call *c, const struct attention_op *op, struct view indices, int unit,
                             struct view is_unused)
{
    const struct view values = fill_where(c, pages_read(c, op->values, indices, unit), is_unused, 0);
    const bool are_one = c->npu && op->keys.memory == op->values.memory;
    return (struct tile){
        pages_columns(c, are_one ? values : pages_read(c, op->keys, indices, unit), op->keys),
        pages_columns(c, values, op->values)};
}

/* As [key heads, rows * heads for each, width]. Heads that are another rank's are zeros. */
static struct view grouped_queries(struct npu_call *c, const struct attention_op *op, int64_t first_row,
                                   struct arrangement a)
{
    struct view q = view_split(view_rows(view_of(c, op->q), first_row, a.n_rows), 1, op->n_heads);
    if (a.n_heads * op->n_kv_heads > op->n_heads) {
        const struct view whole = fill(c, F32(c, a.n_rows, a.n_heads * op->n_kv_heads, q.dims[2]), 0);
        assign(c, view_slice(whole, 1, op->n_skipped_heads, op->n_heads), q);
        q = whole;
    }
    const struct view grouped =
        dense_as(c, view_swap(view_split(q, 1, op->n_kv_heads), 0, 1), pages_working_type(c));
    return view_reshape(grouped, SHAPE(op->n_kv_heads, a.n_rows * a.n_heads, q.dims[2]));
}

static void attend_to_all(struct npu_call *c, const struct attention_op *op, struct host_batch b,
                          int sequence)
{
    const struct batch_sequence s = sequence_at(b, sequence);
    const int64_t n_heads = op->heads_per_key ? op->heads_per_key : op->n_heads / op->n_kv_heads;
    const int64_t tile_keys =
        MIN(MOST_TILE_KEYS, ROUND_UP(per_tile(4 * (int64_t)op->keys.stride), PAGE_TOKENS));
    const int64_t longest = MIN(tile_keys, rounded_places(places_seen(b, sequence, s.n_rows - 1)));
    const int64_t row_values = n_heads * (op->n_kv_heads * longest + 2 * (int64_t)op->keys.width);
    const struct view pages = view_pick(plan_list(c, b, PLAN_PAGES, 0), 0, sequence);
    FOR_TILES (c, row, n_rows, s.n_rows, per_tile(row_values)) {
        const struct arrangement a = {n_rows, n_heads, false};
        const struct view seen =
            view_lift(view_rows(plan_list(c, b, PLAN_SEEN, 0), s.first_row + row, n_rows), 1);
        const struct view q = grouped_queries(c, op, s.first_row + row, a);
        struct running r = running_new(c, q, op->values.width / op->n_kv_heads);
        FOR_TILES (c, first, n, rounded_places(places_seen(b, sequence, (int)(row + n_rows - 1))),
                   tile_keys) {
            const struct view places =
                first ? add_number(c, I32(c, n), iota(c, n), (double)first) : iota(c, n);
            const struct view hidden = is_at_least(c, view_lift(places, 0), seen);
            const struct tile t = read_tile(c, op, view_rows(pages, first / PAGE_TOKENS, n / PAGE_TOKENS),
                                            PAGE_TOKENS, view_lift(view_pick(hidden, 0, n_rows - 1), 1));
            take_in(c, &r, q, view_swap(view_split(t.keys, 1, op->n_kv_heads), 0, 1),
                    view_swap(view_split(t.values, 1, op->n_kv_heads), 0, 1),
                    view_reshape(hidden, SHAPE(1, n_rows, 1, n)), op->scale);
        }
        finish(c, op, r, s.first_row + row, a);
    }
}

/* A selection's places come first in its row, so a short context needs only its start. */
static void attend_to_selection(struct npu_call *c, const struct attention_op *op, struct host_batch b)
{
    assert(op->n_kv_heads == 1);
    const int64_t n_keys = MIN(op->selection.width, plan_list(c, b, PLAN_SHIFTS, 0).dims[1] * PAGE_TOKENS);
    FOR_TILES (c, row, n_rows, b.n_rows,
               per_tile(n_keys * (op->n_heads + (int64_t)op->keys.stride) + op->q.width)) {
        const struct view selection =
            view_columns(view_rows(view_of(c, op->selection), row, n_rows), 0, n_keys);
        const struct view hidden = is_below(c, selection, 0);
        const struct tile t = read_tile(c, op, pages_find(c, b, row, selection), 1, view_lift(hidden, 2));
        const struct view q =
            view_split(dense_as(c, view_rows(view_of(c, op->q), row, n_rows), t.keys.type), 1, op->n_heads);
        struct running r = running_new(c, q, op->values.width);
        take_in(c, &r, q, t.keys, t.values, view_reshape(hidden, SHAPE(n_rows, 1, 1, n_keys)), op->scale);
        finish(c, op, r, row, (struct arrangement){n_rows, op->n_heads, true});
    }
}

static void attend(struct npu_call *c, const struct attention_op *op, bool is_partial)
{
    struct host_batch b = batch_on_host(c, op->batch, op->q.n_rows);
    if (c->npu && tensor_exists(op->lengths))
        b.lengths = plan_on_host(op->lengths);
    if (b.n_rows == 0 || fused_attention(c, op, b, is_partial))
        return;
    if (tensor_exists(op->selection))
        attend_to_selection(c, op, b);
    else
        FOR_TILES (c, sequence, one, b.n_sequences, 1)
            attend_to_all(c, op, b, (int)sequence);
}

void npu_op_attention(struct npu_call *c, const void *op)
{
    attend(c, op, false);
}

void npu_op_partial_attention(struct npu_call *c, const void *op)
{
    attend(c, op, true);
}

void npu_op_merge_attention(struct npu_call *c, const void *record)
{
    const struct merge_attention_op *op = record;
    if (op->y.n_rows == 0)
        return;
    const struct view y = view_split(view_of(c, op->y), 1, op->n_heads);
    const int64_t width = y.dims[2];
    const struct view by_rank =
        view_split(view_of(c, op->parts), 1, op->parts.width / (op->y.width + op->n_heads));
    const struct view parts = view_split(by_rank, 2, op->n_heads);
    const struct view logarithms = view_swap(view_pick(parts, 3, width), 1, 2);
    const struct view weights = view_lift(view_swap(softmax(c, logarithms), 1, 2), 3);
    const struct view results = view_columns(parts, 0, width);
    sum_along(c, y, multiply(c, take_like(c, results, ACL_FLOAT), results, weights), 1);
}
