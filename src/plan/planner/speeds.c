#include "plan/planner/speeds.h"

#include <math.h>

#include "backend/count/cost.h"
#include "base/alloc.h"

/* Another engine may send 16 bits for our 32, and have its switches add. */
static const double LEAST_SENT_SHARE = 0.25;

bool op_multiplies(enum op_kind kind)
{
    return kind == OP_LINEAR || kind == OP_GATED_LINEAR || kind == OP_HEAD_LINEAR || kind == OP_INDEX_TOPK ||
           kind == OP_INDEX_CANDIDATES || kind == OP_ATTENTION || kind == OP_PARTIAL_ATTENTION ||
           kind == OP_EXPERTS;
}

double overlapped_s(double memory_s, double arithmetic_s)
{
    return sqrt(memory_s * memory_s + arithmetic_s * arithmetic_s);
}

/* What the profile saw, over what the speed so far gives. */
static double miss(const struct op_speed *speed, const struct measured_op *m)
{
    const double expected_s = overlapped_s(m->memory_s * speed->memory, m->arithmetic_s * speed->arithmetic);
    return expected_s > 0 && m->work_s > 0 ? (m->work_s - m->n_calls * speed->launch_s) / expected_s : 1;
}

/* Each phase sets the efficiency of the resource that it is short of: as a rule memory in decode, and
 * arithmetic in prefill. Batches between the two then follow. */
static void fit_op(struct op_speed *speed, const struct calibration *c, enum op_kind kind)
{
    enum { SWEEPS = 3 };
    for (enum step_kind step = 0; step < STEP_KINDS; step++)
        if (c->ops[step][kind].n_calls > 0)
            speed->launch_s =
                fmin(speed->launch_s, c->ops[step][kind].work_s / c->ops[step][kind].n_calls / 2);
    for (int turn = 0; turn < SWEEPS * STEP_KINDS; turn++) {
        const struct measured_op *m = &c->ops[turn % STEP_KINDS][kind];
        const double factor = miss(speed, m);
        *(m->memory_s * speed->memory > m->arithmetic_s * speed->arithmetic ? &speed->memory
                                                                            : &speed->arithmetic) *= factor;
    }
    for (enum step_kind step = 0; step < STEP_KINDS; step++)
        speed->rest[step] = miss(speed, &c->ops[step][kind]);
}

/* Decode's sums are small, and give the fixed cost; a prompt's give the rate. Both include waiting. */
static void fit_links(struct hardware *h, const struct calibration *c)
{
    const struct measured_op *small = &c->ops[STEP_DECODE][OP_ALL_REDUCE];
    const struct measured_op *large = &c->ops[STEP_PREFILL][OP_ALL_REDUCE];
    if (small->n_calls > 0)
        h->efficiency.collective_s = small->time_s / small->n_calls;
    const double moving_s = large->time_s - large->n_calls * h->efficiency.collective_s;
    const double sent_bytes = 2 * large->size_bytes * (c->n_ranks - 1) / c->n_ranks;
    const struct crossing x = hardware_crossing(h, (struct rank_group){0, 1, c->n_ranks, 0});
    if (moving_s > 0 && sent_bytes > 0)
        h->efficiency.links = fmin(1, sent_bytes / moving_s / x.bytes_per_s);
}

/* A context group runs the same kernels under other names. */
static enum op_kind twin_of(enum op_kind kind)
{
    return kind == OP_ATTENTION           ? OP_PARTIAL_ATTENTION
           : kind == OP_PARTIAL_ATTENTION ? OP_ATTENTION
           : kind == OP_INDEX_TOPK        ? OP_INDEX_CANDIDATES
           : kind == OP_INDEX_CANDIDATES  ? OP_INDEX_TOPK
                                          : kind;
}

struct speeds speeds_of(const struct hardware *rank, const struct calibration *c, double scale)
{
    const struct efficiency e = rank->efficiency;
    struct speeds s = {.hardware = *rank, .is_calibrated = c != NULL};
    s.ceilings.bytes_per_s = c ? scale * c->ceilings.bytes_per_s : rank->bytes_per_s;
    for (enum arithmetic a = 0; a < ARITHMETICS; a++)
        s.ceilings.operations_per_s[a] =
            c ? scale * c->ceilings.operations_per_s[a] : hardware_rate(rank, (enum hardware_rate)a);
    s.vector_per_s = c ? s.ceilings.operations_per_s[IN_F32] : hardware_rate(rank, RATE_VECTOR_F32);
    for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
        s.ops[kind] = (struct op_speed){
            1 / e.memory, 1 / e.compute, {1, 1}, op_multiplies(kind) ? e.matrix_s : e.vector_s};
        if (c && !op_is_collective(kind)) {
            const bool was_run = c->ops[STEP_PREFILL][kind].n_calls + c->ops[STEP_DECODE][kind].n_calls > 0;
            fit_op(&s.ops[kind], c, was_run ? kind : twin_of(kind));
        }
    }
    if (c && c->n_ranks > 1)
        fit_links(&s.hardware, c);
    return s;
}

/* A sum or a gather may first work among near ranks; a scatter sends the far ones only their own. */
struct link_time collective_time(const struct speeds *s, struct collective c)
{
    const struct crossing x = hardware_crossing(&s->hardware, c.group);
    const struct efficiency *e = &s->hardware.efficiency;
    const double n = c.group.size;
    const double far_share =
        c.pattern == PATTERN_SCATTER ? (n - x.n_near) / (n - 1) : (n / x.n_near - 1) / (n - 1);
    const double far_s = c.sent_bytes * far_share / x.bytes_per_s;
    const double near_s = c.sent_bytes * (1 - far_share) / x.near_bytes_per_s;
    const double flat_s = c.sent_bytes / x.bytes_per_s;
    const double n_hops = c.pattern == PATTERN_SUM ? 2 : 1;
    return (struct link_time){LEAST_SENT_SHARE * fmin(flat_s, fmax(far_s, near_s)),
                              e->collective_s + n_hops * x.latency_s +
                                  fmin(flat_s, far_s + near_s) / e->links};
}
