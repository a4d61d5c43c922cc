/* Before a fused operator is trusted, it must agree with its composed form on this very device. */
#pragma once

#include "backend/ascend/npu.h"

/* Drops from `fusions` those that fail or disagree on any rank, with a warning. All ranks call it together.
 */
void vet_fusions(struct npu *n, struct fabric *fabric, const struct place *place);
