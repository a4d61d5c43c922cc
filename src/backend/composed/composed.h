/* Big operators built from small ones, for the back ends that do not fuse them. */
#pragma once

#include "backend/ops.h"

void compose_mla_prolog(struct stream *s, const struct mla_prolog_op *op);

/* For pages that are spread over a context group. No key leaves its rank. */
void compose_spread_topk(struct stream *s, const struct index_topk_op *op);
void compose_spread_attention(struct stream *s, const struct attention_op *op);
