#include "plan/planner/peak.h"

#include <math.h>

#include "backend/ascend/ascend.h"
#include "base/alloc.h"

enum {
    SMALL_PAGE_BYTES = 4 << 10,
    HUGE_PAGE_BYTES = 2 << 20,
    WEIGHT_MAPPING_BYTES = 200 << 20, /* in the mean; each ends in a huge page */
    SERVING_BYTES = 4 << 20,          /* a server's threads, and a few requests */
    WARM_UP_ROWS = 32,
    HEAP_SHARE = 256,          /* for what loading leaves in the heap */
    ALIGNMENT_BYTES = 1 << 20, /* of all an NPU's blocks together */
    RUNNING_BYTES = 2 << 20,   /* of code and stacks that only steps touch; a driver apart has half */
};

static void add_block(void *blocks, struct memory_wish wish)
{
    ascend_blocks_add(blocks, wish);
}

/* In the order in which a runner allocates. */
static uint64_t npu_peak(struct planner *p, const struct budget *b, const struct rank_needs *needs)
{
    struct ascend_blocks blocks = ascend_blocks_start(p->device);
    struct backend *counter = count_backend_new(p->device);
    struct stream stream;
    struct step_tensors tensors;
    struct error cannot_fail;
    count_observe(counter, (struct count_observer){&blocks, .on_memory = add_block});
    stream_open(&stream, counter, needs->stream, &cannot_fail);
    budget_allocate(b, p->model, counter, &tensors, &cannot_fail);
    weights_load(&p->model->weights, counter, &cannot_fail);
    backend_close(counter);
    return blocks.size_bytes + ALIGNMENT_BYTES + needs->collective_bytes;
}

/* What a use of the engine touches, on each rank. */
struct usage {
    int n_rows, n_sequences, n_slots;
    uint64_t n_pages;
    double used_share; /* of their rows */
    bool is_server;
};

static uint64_t cache_bytes(const struct ledger_row *row, struct usage u)
{
    return (uint64_t)(u.used_share * (double)(u.n_pages * row->costs[COST_PAGE])) +
           u.n_sequences * row->costs[COST_SEQUENCE] +
           (u.n_slots - u.n_sequences) * row->costs[COST_SNAPSHOT];
}

static uint64_t host_peak(struct planner *p, const struct verdict *v, const struct ledger_row *row,
                          struct usage u)
{
    struct model *m = p->model;
    const struct allotment_wishes *w = &p->q.wishes;
    struct budget b = v->allotment.budget;
    if (!b.streams_weights) { /* whose cache of experts borrows what a small step leaves */
        const int n_outputs = MIN(u.n_rows, u.n_sequences + b.drafts.n_tokens);
        b.step = (struct step_limits){u.n_rows, u.n_sequences, n_outputs,
                                      (int32_t)MIN(u.n_pages * b.layout.cp, (uint64_t)b.step.n_pages)};
    }
    const struct rank_needs needs = budget_measure(&b, m, p->device);
    const struct stream_sizes stream = needs.stream;
    const uint64_t rounding_bytes =
        -(needs.weight_bytes + m->weights.count * CACHE_LINE_BYTES) % HUGE_PAGE_BYTES +
        needs.weight_bytes / WEIGHT_MAPPING_BYTES * HUGE_PAGE_BYTES +
        -stream.scratch_bytes % HUGE_PAGE_BYTES + -stream.workspace_bytes % HUGE_PAGE_BYTES +
        m->n_cache_parts * u.n_sequences * SMALL_PAGE_BYTES;
    uint64_t size_bytes = needs.weight_bytes + m->weights.count * CACHE_LINE_BYTES + needs.working_bytes +
                          cache_bytes(row, u) + rounding_bytes + RUNNING_BYTES;
    if (layout_ranks(&b.layout) > 1)
        size_bytes += rank_process_bytes(m, w->reads_checkpoint) + (m->place.rank ? 0 : RUNNING_BYTES / 2);
    if (layout_ranks(&b.layout) > 1 && m->place.rank == 0 && !u.is_server)
        size_bytes += b.slot_bytes; /* a benchmark sends a first state through the driver */
    if (m->place.rank == 0)
        size_bytes += driver_process_bytes(m, w->reads_checkpoint, u.is_server && w->reads_tokenizer) +
                      (u.is_server ? SERVING_BYTES : 0);
    return size_bytes + size_bytes / HEAP_SHARE;
}

static struct usage workload_usage(const struct planner *p, const struct verdict *v)
{
    const struct budget *b = &v->allotment.budget;
    const struct workload *load = &p->q.load;
    const int n_seats = MIN(planner_seats(p, v->duty), b->step.n_sequences);
    const int n_tokens = (int)MIN((int64_t)n_seats * load->prompt, INT32_MAX / 2);
    const int n_rows = b->layout.pp > 1 ? MIN(n_tokens, micro_batch_rows(b->layout.pp, n_tokens)) : n_tokens;
    const int n_places = context_places_before((struct rank_group){.size = b->layout.cp}, load->context);
    const uint64_t n_pages = (uint64_t)n_seats * CEIL_DIV(n_places, PAGE_TOKENS);
    return (struct usage){MIN(MAX(n_rows, WARM_UP_ROWS), b->step.n_rows),
                          n_seats,
                          n_seats,
                          MIN(n_pages, (uint64_t)(b->n_pages / b->layout.cp)),
                          n_places / (PAGE_TOKENS * ceil((double)n_places / PAGE_TOKENS)),
                          false};
}

struct peaks peaks_of(struct planner *p, const struct verdict *v)
{
    const struct budget *b = &v->allotment.budget;
    const struct usage full = {
        b->step.n_rows, b->step.n_sequences, b->n_slots, (uint64_t)(b->n_pages / b->layout.cp), 1, true};
    struct peaks most = {0};
    planner_divide(p, &v->layout);
    for (int kind = 0; kind < v->ledger.kinds.count; kind++) {
        const struct ledger_row *row = &v->ledger.rows[kind];
        const int rank = v->ledger.kinds.list[kind].first_rank;
        model_take_place(p->model, rank);
        const enum hardware_kind hardware = p->q.hardware.kind;
        const uint64_t server_bytes = hardware == HARDWARE_CPU ? host_peak(p, v, row, full)
                                      : hardware == HARDWARE_ASCEND
                                          ? npu_peak(p, b, &row->needs)
                                          : row->fixed_bytes + cache_bytes(row, full) +
                                                (budget_has_tower(p->model, rank) ? b->picture_bytes : 0);
        const uint64_t workload_bytes =
            hardware == HARDWARE_CPU ? host_peak(p, v, row, workload_usage(p, v)) : server_bytes;
        most = (struct peaks){MAX(most.workload_bytes, workload_bytes), MAX(most.server_bytes, server_bytes)};
    }
    return most;
}
