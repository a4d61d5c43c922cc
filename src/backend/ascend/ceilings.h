/* What the vendor's own copy and matrix product reach on large operands. */
#pragma once

#include "backend/ascend/call.h"

void npu_measure(struct npu_call *c, struct ceilings *out);
