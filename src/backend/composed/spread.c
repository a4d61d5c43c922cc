#include "backend/composed/composed.h"

/* Each of the best k overall is among the best k of its own rank. Every rank merges the same candidates by
 * the same rule, so they agree. */
void compose_spread_topk(struct stream *s, const struct index_topk_op *op)
{
    const size_t mark = scratch_mark(s);
    const struct rank_group context = op->batch->context;
    const int width = 2 * op->selection.width;
    const struct tensor candidates = scratch_indices(s, op->selection.n_rows, context.size * width);
    struct index_topk_op own = *op;
    own.selection = tensor_columns(candidates, context.index * width, width);
    stream_queue(s, OP_INDEX_CANDIDATES, &own);
    op_all_gather(s, .x = candidates, .granule = width, .group = context);
    stream_queue(s, OP_MERGE_CANDIDATES, &(struct merge_candidates_op){op->selection, candidates, op->batch});
    scratch_release(s, mark);
}

/* The queries go to the keys, and the partial results come back to the rank that has their head. */
void compose_spread_attention(struct stream *s, const struct attention_op *op)
{
    const size_t mark = scratch_mark(s);
    const struct rank_group context = op->batch->context;
    const struct share heads = own_share((struct split){op->n_heads, 1}, context);
    const int n_rows = op->q.n_rows;
    const int key_width = op->q.width / heads.n;
    const int part_width = op->y.width / heads.n + 1;

    struct attention_op partial = *op;
    partial.q = scratch_tensor(s, n_rows, op->n_heads * key_width);
    partial.y = scratch_tensor(s, n_rows, op->n_heads * part_width);
    op_copy(s, .y = tensor_columns(partial.q, heads.first * key_width, op->q.width), .x = op->q);
    op_all_gather(s, .x = partial.q, .granule = key_width, .group = context);
    stream_queue(s, OP_PARTIAL_ATTENTION, &partial);

    const struct tensor parts = scratch_tensor(s, n_rows, context.size * heads.n * part_width);
    op_all_to_all(s, .y = parts, .x = partial.y, .granule = part_width, .group = context);
    stream_queue(s, OP_MERGE_ATTENTION, &(struct merge_attention_op){op->y, parts, heads.n});
    scratch_release(s, mark);
}
