/* Records each operator of a stream: its time, and its cost. It waits for each before the next is queued, so
 * it works on any back end, and slows one that would run beside the host. All ranks must trace the same
 * steps. */
#pragma once

#include "backend/count/cost.h"

/* Spans, which follow the operators that they contain. */
enum { EVENT_STEP = OP_KINDS, EVENT_PICTURES, EVENT_TRANSFER };

struct trace_event {
    double start_s;
    float time_s, waiting_s; /* the second is the part that was spent on other ranks */
    float disk_s;            /* the part that was spent waiting for streamed weights */
    float bytes, operations[ARITHMETICS];
    int16_t kind, layer;     /* an enum op_kind, or a span's */
    int32_t n_rows;          /* of a span */
    struct expert_load load; /* of OP_EXPERTS */
};

struct trace_wish {
    double epoch_s; /* by the calendar, which is all that hosts share; events count from it */
    int most_events;
};

/* One block of plain data. */
struct rank_trace {
    size_t count;
    bool is_cut; /* there were more events */
    struct trace_event events[];
};

static inline size_t rank_trace_bytes(size_t n_events)
{
    return sizeof(struct rank_trace) + n_events * sizeof(struct trace_event);
}

struct tracer *tracer_new(struct trace_wish wish, struct fabric *fabric); /* the fabric is optional */

/* Frees the tracer, and leaves its result to the caller. Takes NULL. */
struct rank_trace *tracer_finish(struct tracer *t);

/* Around a span. The batch's lists must last until its end. Both take NULL for no tracer. */
void tracer_enter(struct tracer *t, const struct batch_sequence *sequences, const int32_t *lengths);
void tracer_leave(struct tracer *t, int kind, int n_rows);

/* Around the queueing of an operator. */
void tracer_before(struct tracer *t, const struct stream *s);
void tracer_after(struct tracer *t, struct stream *s, enum op_kind kind, const void *op);
