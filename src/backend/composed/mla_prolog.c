#include "backend/composed/composed.h"

void compose_mla_prolog(struct stream *s, const struct mla_prolog_op *op)
{
    const size_t mark = scratch_mark(s);
    const int n_heads = op->absorb->count;
    const int rank = op->absorb->n_outputs;
    const int head_width = op->absorb->n_inputs;
    const int shared_width = op->cache.width - rank;

    const struct tensor q = scratch_tensor(s, op->x.n_rows, op->q_up->n_outputs);
    const struct tensor row = scratch_tensor(s, op->x.n_rows, op->cache.width);
    op_linear(
        s, .x = op->x,
        .parts = {{.y = op->q_down ? op->query_latent : q, .w.matrix = op->q_down ? op->q_down : op->q_up},
                  {.y = row, .w.matrix = op->kv_down}});

    const struct tensor latent = tensor_columns(row, 0, rank);
    op_norm(s, .y = latent, .x = latent, .gain = op->kv_gain, .eps = op->eps);
    op_cache_write(s, .cache = op->cache, .x = row, .batch = op->batch);

    if (op->q_down) {
        op_norm(s, .y = op->query_latent, .x = op->query_latent, .gain = op->q_gain, .eps = op->eps);
        op_project(s, q, op->query_latent, (struct projection){.matrix = op->q_up});
    }
    const struct tensor heads = tensor_by_head(q, n_heads);
    const struct tensor absorbed = tensor_by_head(op->queries, n_heads);
    op_head_linear(s, .y = tensor_columns(absorbed, 0, rank), .x = tensor_columns(heads, 0, head_width),
                   .matrices = op->absorb);
    op_copy(s, .y = tensor_columns(absorbed, rank, shared_width),
            .x = tensor_columns(heads, head_width, shared_width));
    scratch_release(s, mark);
}
