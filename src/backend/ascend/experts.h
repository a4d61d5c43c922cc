/* What the composed and the fused experts share. */
#pragma once

#include "backend/ascend/call.h"

struct routed_rows {
    struct view x, experts, weights;
};

struct routed_rows routed_rows_of(const struct npu_call *c, const struct experts_op *op);
struct routed_rows routed_part(struct routed_rows r, int64_t first, int64_t n);

/* y = activation(both[0], both[1]). It may overwrite `both`. */
void activate(struct npu_call *c, struct view y, struct view both, struct activation activation);
