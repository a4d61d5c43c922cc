/* The vendor's fused operators. Each returns false, having queued nothing, if it is turned off or does not
 * take these shapes; the caller then composes the same result. Most want BF16, so they convert on the way. */
#pragma once

#include "backend/ascend/experts.h"
#include "backend/ascend/pages.h"
#include "backend/ascend/weights.h"

/* rows.c */
bool fused_add_norm(struct npu_call *c, struct view y, struct view sum, struct view x, struct view update,
                    struct view gain, double eps); /* neither result may be x */
bool fused_situ(struct npu_call *c, struct view y, struct view both, struct activation activation);
bool fused_residual_mix(struct npu_call *c, const struct residual_mix_op *op);
bool fused_quantized(struct npu_call *c, struct view y, struct view x, const struct weight *w);

/* recurrent.c */
bool fused_short_conv(struct npu_call *c, const struct short_conv_op *op, struct host_batch b);

/* KDA's inputs, ready for its equations: f32 [rows, heads, width], or for beta a width of 1. */
struct kda_tokens {
    struct view q, k, v, log_decay, beta;
};

bool fused_kda_steps(struct npu_call *c, const struct kda_op *op, struct host_batch b, struct share sequences,
                     struct view y);
bool fused_kda_chunks(struct npu_call *c, const struct kda_op *op, struct view y, struct view state,
                      struct kda_tokens tokens);

/* sparse.c */
bool fused_mla_prolog(struct npu_call *c, const struct mla_prolog_op *op);

/* Lists the best `selection.dims[1]` of this rank's places, in any order, and then -1. */
bool fused_indexer(struct npu_call *c, const struct index_topk_op *op, struct host_batch b,
                   struct view selection);
bool fused_attention(struct npu_call *c, const struct attention_op *op, struct host_batch b, bool is_partial);

/* experts.c */
bool fused_route(struct npu_call *c, const struct route_op *op);
bool fused_experts(struct npu_call *c, const struct experts_op *op, struct view y, struct routed_rows rows,
                   struct share held);

/* The whole operator, with its exchange. */
bool fused_exchange(struct npu_call *c, const struct experts_op *op);
bool fused_exchange_fits(const struct npu_call *c, const struct experts_op *op);
