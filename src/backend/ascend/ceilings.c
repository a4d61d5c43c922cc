#include "backend/ascend/ceilings.h"

#include "backend/ascend/basic.h"
#include "backend/ascend/launch.h"
#include "base/clock.h"

enum { HALF_BYTES = 256 << 20 /* more than any chip's cache */, LEAST_SIDE = 256, MOST_SIDE = 8192 };

/* Long enough to hide the launch and the wait. */
static const double ENOUGH_S = 0.005;

/* The quicker of two, since the first also prepares the operator. Without `b` it copies. */
static double time_of(struct npu_call *c, struct view y, struct view a, struct view b)
{
    double least_s = 1e9;
    for (int round = 0; round < 2; round++) {
        npu_wait(c->npu);
        const double started_s = clock_seconds();
        b.address ? matmul(c, y, a, view_transpose(b)) : assign(c, y, a);
        npu_wait(c->npu);
        const double time_s = clock_seconds() - started_s;
        least_s = MIN(least_s, time_s);
    }
    return least_s;
}

static double product_rate(struct npu_call *c, struct view from, struct view to, aclDataType type)
{
    for (int64_t side = LEAST_SIDE;; side *= 2) {
        const struct view x = fill(c, view_dense(from.address, type, SHAPE(side, side)), 1);
        const double time_s = time_of(c, view_dense(to.address, ACL_FLOAT, SHAPE(side, side)), x, x);
        if (time_s > ENOUGH_S || side == MOST_SIDE || !npu_is_live(c->npu))
            return 2.0 * (double)(side * side * side) / time_s;
    }
}

void npu_measure(struct npu_call *c, struct ceilings *out)
{
    const size_t mark = npu_mark(c->npu);
    const struct shape shape = SHAPE(HALF_BYTES / (int64_t)sizeof(float));
    const struct view from = view_dense(npu_allocate(c->npu, HALF_BYTES), ACL_FLOAT, shape);
    const struct view to = view_dense(npu_allocate(c->npu, HALF_BYTES), ACL_FLOAT, shape);
    out->bytes_per_s = 2.0 * HALF_BYTES / time_of(c, to, from, (struct view){0});
    out->operations_per_s[IN_F32] = product_rate(c, from, to, ACL_FLOAT);
    const double narrow_rate = product_rate(c, from, to, ACL_BF16);
    for (enum arithmetic a = IN_BF16; a < ARITHMETICS; a++)
        out->operations_per_s[a] = narrow_rate;
    if (npu_is_live(c->npu)) { /* or else work may be queued, and closing frees them */
        executors_trim(c->npu, true);
        npu_release(c->npu, mark);
    }
}
