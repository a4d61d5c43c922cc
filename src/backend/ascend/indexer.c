/* The indexer's top-k, composed. Each tile's scores are sorted together with the best so far. The sort is
 * stable and earlier places come first, which is the rule for ties; Topk promises none.
 *
 * A rank's candidates are k scores and then k positions, all as f32. */
#include <math.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"

enum { TILE_KEYS = 8192, NOWHERE = 1 << 25 /* a place that stays above 2^24 through the arithmetic below */ };

struct ranking {
    struct view scores, places;
};

static struct ranking ranking_columns(struct ranking r, int64_t first, int64_t n)
{
    return (struct ranking){view_columns(r.scores, first, n), view_columns(r.places, first, n)};
}

static struct ranking best_of(struct npu_call *c, struct ranking r, int64_t k)
{
    const struct sorted s = sort(c, r.scores, true);
    return (struct ranking){view_columns(s.values, 0, k),
                            gather_columns(c, r.places, view_columns(s.indices, 0, k))};
}

static void hide(struct npu_call *c, struct ranking r, struct view mask)
{
    fill_where(c, r.scores, mask, -INFINITY);
    fill_where(c, r.places, mask, NOWHERE);
}

static void list_places(struct npu_call *c, struct view selection, struct view places)
{
    assign(c, selection, fill_where(c, places, reaches(c, places, NOWHERE / 2.0), -1));
}

/* `products` is [rows, heads, keys]. A key's scale is not negative, so it can wait until the heads have been
 * summed: `scales` is [1, keys], or no view. Adding zero makes -0 and +0 the same to a sort. */
static void weigh_heads(struct npu_call *c, struct view scores, const struct index_topk_op *op,
                        int64_t first_row, struct view products, struct view scales)
{
    const struct view weights = view_lift(view_rows(view_of(c, op->weights), first_row, products.dims[0]), 1);
    const struct view sums = view_pick(product(c, weights, apply(c, products, RELU, products)), 1, 0);
    add_number(c, scores, scales.address ? multiply(c, sums, sums, scales) : sums, 0);
}

static struct view queries_of(struct npu_call *c, const struct index_topk_op *op, int64_t first_row,
                              int64_t n_rows)
{
    const struct view q =
        dense_as(c, view_rows(view_of(c, op->queries), first_row, n_rows), pages_working_type(c));
    return view_split(q, 1, op->weights.width);
}

struct some_rows {
    int sequence;
    int64_t first, n, n_places; /* of the batch; rounded */
};

static struct ranking rank_rows(struct npu_call *c, const struct index_topk_op *op, struct host_batch b,
                                struct some_rows rows, int64_t k, int64_t tile)
{
    const struct view pages = view_pick(plan_list(c, b, PLAN_PAGES, 0), 0, rows.sequence);
    const struct view seen = view_lift(view_rows(plan_list(c, b, PLAN_SEEN, 0), rows.first, rows.n), 1);
    const struct view q = queries_of(c, op, rows.first, rows.n);
    struct ranking all;
    all.scores = fill(c, F32(c, rows.n, k + tile), -INFINITY);
    all.places = fill(c, F32(c, rows.n, k + tile), NOWHERE);
    FOR_TILES (c, first, n, rows.n_places, tile) {
        const int64_t start = first ? k : 0;
        const struct ranking fresh = ranking_columns(all, start, n);
        const struct unscaled keys = pages_read_unscaled(
            c, op->keys, view_rows(pages, first / PAGE_TOKENS, n / PAGE_TOKENS), PAGE_TOKENS);
        const struct view products =
            product(c, view_reshape(q, SHAPE(rows.n * q.dims[1], q.dims[2])), view_transpose(keys.values));
        weigh_heads(c, fresh.scores, op, rows.first, view_split(products, 0, rows.n),
                    op->keys.scales ? view_transpose(keys.scales) : keys.scales);
        const struct view places = view_lift(add_number(c, I32(c, n), iota(c, n), (double)first), 0);
        assign(c, fresh.places, places);
        hide(c, fresh, is_at_least(c, places, seen));
        const struct ranking best = best_of(c, ranking_columns(all, 0, MAX(k, start + n)), k);
        assign(c, view_columns(all.scores, 0, k), best.scores);
        assign(c, view_columns(all.places, 0, k), best.places);
    }
    return ranking_columns(all, 0, k);
}

/* From a rank's places to positions: each of its pages has the other ranks' between it and the next. */
static void list_candidates(struct npu_call *c, struct view candidates, struct ranking r,
                            struct rank_group context)
{
    const int64_t k = r.scores.dims[1];
    candidates = view_retype(candidates, ACL_FLOAT);
    assign(c, view_columns(candidates, 0, k), r.scores);
    const struct view shifted = floor_divide(c, take_like(c, r.places, ACL_FLOAT), r.places, PAGE_TOKENS);
    add_times(c, shifted, r.places, shifted, (context.size - 1.0) * PAGE_TOKENS);
    add_number(c, view_columns(candidates, k, k), shifted, (double)context.index * PAGE_TOKENS);
}

static void rank_sequence(struct npu_call *c, const struct index_topk_op *op, struct host_batch b,
                          int sequence, bool is_partial)
{
    const struct batch_sequence s = sequence_at(b, sequence);
    const int64_t k = op->selection.width / (is_partial ? 2 : 1);
    const int64_t tile =
        MIN(MAX(TILE_KEYS, ROUND_UP(k, PAGE_TOKENS)), rounded_places(places_seen(b, sequence, s.n_rows - 1)));
    FOR_TILES (c, row, n, s.n_rows, per_tile(op->weights.width * tile + 8 * (k + tile))) {
        const struct some_rows rows = {sequence, s.first_row + row, n,
                                       rounded_places(places_seen(b, sequence, (int)(row + n - 1)))};
        const struct view result = view_rows(view_of(c, op->selection), rows.first, n);
        const struct ranking best = rank_rows(c, op, b, rows, k, tile);
        if (is_partial)
            list_candidates(c, result, best, b.batch->context);
        else
            list_places(c, result, best.places);
    }
}

void npu_op_index_topk(struct npu_call *c, const void *record)
{
    const struct index_topk_op *op = record;
    const struct host_batch b = batch_on_host(c, op->batch, op->selection.n_rows);
    if (b.n_rows == 0 || fused_indexer(c, op, b, view_of(c, op->selection)))
        return;
    FOR_TILES (c, sequence, one, b.n_sequences, 1)
        rank_sequence(c, op, b, (int)sequence, false);
}

/* The fused indexer does not tell its scores, so those of its choices are computed again. */
static void score_selection(struct npu_call *c, const struct index_topk_op *op, struct host_batch b,
                            struct view chosen)
{
    const int64_t k = chosen.dims[1];
    FOR_TILES (c, row, n, b.n_rows, per_tile(k * (op->keys.width + op->weights.width))) {
        const struct view selection = view_rows(chosen, row, n);
        const struct view keys = pages_read(c, op->keys, pages_find(c, b, row, selection), 1);
        const struct view q = queries_of(c, op, row, n);
        struct ranking r;
        r.scores = F32(c, n, k);
        r.places = dense_as(c, selection, ACL_FLOAT);
        weigh_heads(c, r.scores, op, row, product(c, q, view_transpose(keys)), (struct view){0});
        hide(c, r, is_below(c, selection, 0));
        list_candidates(c, view_rows(view_of(c, op->selection), row, n), r, b.batch->context);
    }
}

void npu_op_index_candidates(struct npu_call *c, const void *record)
{
    const struct index_topk_op *op = record;
    const struct host_batch b = batch_on_host(c, op->batch, op->selection.n_rows);
    if (b.n_rows == 0)
        return;
    const struct view chosen = I32(c, b.n_rows, op->selection.width / 2);
    if (fused_indexer(c, op, b, chosen))
        score_selection(c, op, b, chosen);
    else
        FOR_TILES (c, sequence, one, b.n_sequences, 1)
            rank_sequence(c, op, b, (int)sequence, true);
}

/* Of the positions that this rank has, in ascending order. */
static struct view own_places(struct npu_call *c, struct view positions, struct rank_group context)
{
    const struct view pages = floor_divide(c, take_like(c, positions, ACL_FLOAT), positions, PAGE_TOKENS);
    const struct view rounds = floor_divide(c, take_like(c, pages, ACL_FLOAT), pages, context.size);
    const struct view owners = add_times(c, take_like(c, pages, ACL_FLOAT), pages, rounds, -context.size);
    apply(c, owners, ABS, add_number(c, owners, owners, -context.index));
    const struct view is_nowhere = reaches(c, positions, NOWHERE / 2.0);
    add_times(c, positions, positions, add_times(c, pages, pages, rounds, -1), -PAGE_TOKENS);
    fill_where(c, fill_where(c, positions, is_nowhere, NOWHERE), reaches(c, owners, 1), NOWHERE);
    return sort(c, positions, false).values;
}

void npu_op_merge_candidates(struct npu_call *c, const void *record)
{
    const struct merge_candidates_op *op = record;
    const int64_t k = op->selection.width;
    const int64_t n_ranks = op->batch->context.size;
    FOR_TILES (c, row, n, op->selection.n_rows, per_tile(8 * n_ranks * k)) {
        const struct view given =
            view_split(view_retype(view_rows(view_of(c, op->candidates), row, n), ACL_FLOAT), 1, n_ranks);
        const struct view scores =
            view_reshape(dense_as(c, view_columns(given, 0, k), ACL_FLOAT), SHAPE(n, n_ranks * k));
        const struct view positions =
            view_reshape(dense_as(c, view_columns(given, k, k), ACL_FLOAT), SHAPE(n, n_ranks * k));
        const struct sorted in_order = sort(c, positions, false);
        const struct ranking best =
            best_of(c, (struct ranking){gather_columns(c, scores, in_order.indices), in_order.values}, k);
        list_places(c, view_rows(view_of(c, op->selection), row, n),
                    own_places(c, best.places, op->batch->context));
    }
}
