#include "backend/tracer.h"

#include "base/alloc.h"
#include "comm/fabric.h"

struct tracer {
    struct trace_wish wish;
    struct fabric *fabric;
    struct rank_trace *trace;
    size_t capacity;
    struct op_facts facts;
    double zero_s; /* the epoch, by this host's steady clock */
    double span_started_s, op_started_s, exchange_before_s, disk_before_s;
};

struct tracer *tracer_new(struct trace_wish wish, struct fabric *fabric)
{
    struct tracer *t = xmalloc(sizeof *t);
    *t = (struct tracer){wish, fabric, xcalloc(1, rank_trace_bytes(0)),
                         .zero_s = clock_seconds() - (calendar_seconds() - wish.epoch_s)};
    return t;
}

struct rank_trace *tracer_finish(struct tracer *t)
{
    struct rank_trace *trace = t ? t->trace : NULL;
    free(t);
    return trace;
}

static void record(struct tracer *t, const struct trace_event *event)
{
    if (t->trace->count == (size_t)t->wish.most_events) {
        t->trace->is_cut = true;
        return;
    }
    if (t->trace->count == t->capacity) {
        t->capacity = MIN(2 * t->capacity + 1024, (size_t)t->wish.most_events);
        t->trace = xreallocarray(t->trace, 1, rank_trace_bytes(t->capacity));
    }
    t->trace->events[t->trace->count++] = *event;
}

static struct trace_event event_since(const struct tracer *t, double started_s, int kind, int layer)
{
    return (struct trace_event){.start_s = started_s - t->zero_s,
                                .time_s = (float)(clock_seconds() - started_s),
                                .kind = (int16_t)kind,
                                .layer = (int16_t)layer};
}

void tracer_enter(struct tracer *t, const struct batch_sequence *sequences, const int32_t *lengths)
{
    if (!t)
        return;
    t->facts = (struct op_facts){.sequences = sequences, .lengths = lengths};
    t->span_started_s = clock_seconds();
}

void tracer_leave(struct tracer *t, int kind, int n_rows)
{
    if (!t)
        return;
    struct trace_event event = event_since(t, t->span_started_s, kind, NO_LAYER);
    event.n_rows = n_rows;
    record(t, &event);
}

/* A failure stays with the stream, for its owner's fence. */
static bool wait_for_stream(struct stream *s)
{
    struct fence fence;
    s->backend->fence(s, &fence);
    return s->backend->wait(s, &fence, &s->failure);
}

/* Adds the counts of the other data groups, whose rows come to this rank's experts too. */
static void add_other_groups(struct fabric *fabric, struct rank_group g, int *counts, int n_experts)
{
    const size_t size_bytes = n_experts * sizeof *counts;
    int *sums = xcalloc(2, size_bytes);
    int *theirs = sums + n_experts;
    for (int distance = 1; distance < g.size; distance++) {
        const struct transfer send = {group_rank(g, (g.index + distance) % g.size), counts, size_bytes};
        const struct transfer receive = {group_rank(g, (g.index + g.size - distance) % g.size), theirs,
                                         size_bytes};
        fabric->exchange(fabric, &send, 1, &receive, 1);
        for (int i = 0; i < n_experts; i++)
            sums[i] += theirs[i];
    }
    for (int i = 0; i < n_experts; i++)
        counts[i] += sums[i];
    free(sums);
}

static struct expert_load find_load(const struct tracer *t, struct stream *s, const struct experts_op *op)
{
    const struct expert_places p = op->places;
    const struct share held = experts_here(op);
    const int n_experts = MAX(p.n_experts, held.n);
    const size_t n_choices = (size_t)op->experts.n_rows * op->experts.width;
    int32_t *choices = xcalloc(n_choices + 1, sizeof *choices);
    int *counts = xcalloc((size_t)n_experts, sizeof *counts);
    s->backend->queue(s, OP_DOWNLOAD, &(struct download_op){choices, op->experts});
    const bool is_sound = wait_for_stream(s);
    for (size_t i = 0; is_sound && i < n_choices; i++)
        if (choices[i] >= 0 && choices[i] < n_experts)
            counts[choices[i]]++;
    if (t->fabric)
        add_other_groups(t->fabric, p.data, counts, n_experts);
    struct expert_load load = {.n_held = held.n};
    for (int i = held.first; i < held.first + held.n; i++) {
        load.n_used += counts[i] > 0;
        load.n_rows += counts[i];
        load.most_rows = MAX(load.most_rows, counts[i]);
    }
    free(counts);
    free(choices);
    return load;
}

void tracer_before(struct tracer *t, const struct stream *s)
{
    t->disk_before_s = s->backend->streamed.waited_s;
    t->exchange_before_s = t->fabric ? t->fabric->exchange_s : 0;
    t->op_started_s = clock_seconds();
}

static bool is_within_one_rank(enum op_kind kind, const void *op)
{
    return (kind == OP_ALL_REDUCE && ((const struct all_reduce_op *)op)->group.size <= 1) ||
           (kind == OP_ALL_GATHER && ((const struct all_gather_op *)op)->group.size <= 1);
}

void tracer_after(struct tracer *t, struct stream *s, enum op_kind kind, const void *op)
{
    if (is_within_one_rank(kind, op))
        return;
    wait_for_stream(s);
    struct trace_event event = event_since(t, t->op_started_s, (int)kind, s->layer);
    event.disk_s = (float)(s->backend->streamed.waited_s - t->disk_before_s);
    if (op_is_collective(kind))
        event.waiting_s = event.time_s;
    else if (t->fabric)
        event.waiting_s = (float)(t->fabric->exchange_s - t->exchange_before_s);
    if (kind == OP_EXPERTS)
        event.load = t->facts.load = find_load(t, s, op);
    const struct op_cost cost = op_cost(s->backend->device, kind, op, &t->facts);
    event.bytes = (float)cost.bytes;
    for (enum arithmetic a = 0; a < ARITHMETICS; a++)
        event.operations[a] = (float)cost.operations[a];
    record(t, &event);
}
