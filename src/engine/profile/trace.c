#include "engine/profile/trace.h"

#include <math.h>

#include "base/alloc.h"

struct trace trace_new(int n_ranks)
{
    return (struct trace){n_ranks,
                          (struct rank_trace **)xcalloc((size_t)n_ranks, sizeof(struct rank_trace *))};
}

void trace_free(struct trace *t)
{
    for (int rank = 0; rank < t->n_ranks; rank++)
        free(t->ranks[rank]);
    free((void *)t->ranks);
    *t = (struct trace){0};
}

bool trace_is_cut(const struct trace *t)
{
    bool is_cut = false;
    for (int rank = 0; rank < t->n_ranks; rank++)
        is_cut |= t->ranks[rank]->is_cut;
    return is_cut;
}

static void write_details(struct buffer *out, const struct trace_event *e)
{
    double operations = 0;
    for (enum arithmetic a = 0; a < ARITHMETICS; a++)
        operations += e->operations[a];
    buffer_printf(out, "\"bytes\":%.0f,\"operations\":%.0f", e->bytes, operations);
    if (e->layer != NO_LAYER)
        buffer_printf(out, ",\"layer\":%d", e->layer);
    if (e->waiting_s > 0)
        buffer_printf(out, ",\"waiting_us\":%.3f", 1e6 * e->waiting_s);
    if (e->kind == OP_EXPERTS)
        buffer_printf(out, ",\"experts_used\":%d,\"rows\":%d,\"most_rows\":%d", e->load.n_used,
                      e->load.n_rows, e->load.most_rows);
}

/* Perfetto drops slices that overlap without nesting. So a span, whose length has been rounded, is made to
 * reach the end of its last operator, and nothing begins before `*end_ns`, the end of what came before. */
static void write_event(struct buffer *out, int rank, const struct trace_event *e, int64_t *end_ns)
{
    static const char *const spans[] = {"step", "vision tower", "cache transfer"};
    const bool is_span = e->kind >= EVENT_STEP;
    const int64_t start_ns = is_span ? llround(1e9 * e->start_s) : MAX(llround(1e9 * e->start_s), *end_ns);
    *end_ns = MAX(*end_ns, llround(1e9 * (e->start_s + e->time_s)));
    const char *category = is_span ? "span" : op_is_collective(e->kind) ? "collective" : "operator";
    buffer_printf(out,
                  ",\n{\"name\":\"%s\",\"cat\":\"%s\",\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%.3f,\"dur\":"
                  "%.3f,\"args\":{",
                  is_span ? spans[e->kind - EVENT_STEP] : op_name(e->kind), category, rank + 1, rank + 1,
                  (double)start_ns / 1e3, (double)(*end_ns - start_ns) / 1e3);
    if (is_span)
        buffer_printf(out, "\"rows\":%d", e->n_rows);
    else
        write_details(out, e);
    buffer_add_text(out, "}}");
}

/* Process 0 is the idle task to Perfetto, so a rank's is its number plus one. */
void traces_write(struct buffer *out, const struct trace *traces, size_t count)
{
    int n_ranks = 0;
    bool is_cut = false;
    for (const struct trace *t = traces; t < traces + count; t++) {
        n_ranks = MAX(n_ranks, t->n_ranks);
        is_cut |= trace_is_cut(t);
    }
    buffer_printf(out, "{\"otherData\":{\"version\":1,\"cut\":%s},\"traceEvents\":[",
                  is_cut ? "true" : "false");
    for (int rank = 0; rank < n_ranks; rank++) {
        buffer_printf(
            out, "%s\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"rank %d\"}}",
            rank ? "," : "", rank + 1, rank);
        int64_t end_ns = INT64_MIN;
        for (const struct trace *t = traces; t < traces + count; t++)
            for (size_t i = 0; t->ranks && i < t->ranks[rank]->count; i++)
                write_event(out, rank, &t->ranks[rank]->events[i], &end_ns);
    }
    buffer_add_text(out, "\n]}\n");
}
