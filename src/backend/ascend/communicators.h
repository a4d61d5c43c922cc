/* HCCL's communicators, one for each group of a rank's place, and the collectives on them. The fabric carries
 * only what is needed to make them. */
#pragma once

#include "backend/ascend/call.h"
#include "comm/fabric.h"

/* Every rank gives so many bytes, and gets everyone's, in order. The caller frees them. */
void *ranks_tell(struct fabric *fabric, const struct place *place, const void *own, size_t size_bytes);

/* Where whole experts may be dispatched, there is one more over the stage, which nothing else may use. */
void communicators_open(struct npu *n, struct fabric *fabric, const struct place *place);
void communicators_close(struct npu *n);

/* Of that one; NULL without it. */
const char *communicator_name(const struct npu *n);

/* Both take dense rows of 32-bit values, and make their results. The first has each member's rows in turn.
 * The second has this member's share of the rows, summed over all. */
struct view gather_from_ranks(struct npu_call *c, struct view x, struct rank_group group);
struct view sum_and_scatter(struct npu_call *c, struct view x, struct rank_group group);

/* Of one communicator, as HCCL_BUFFSIZE sets it; and of all that a rank opens. */
int64_t communicator_buffer_bytes(void);
uint64_t communicators_bytes(const struct device *device, const struct place *place);
