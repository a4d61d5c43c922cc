#include "engine/profile/summary.h"

#include "base/alloc.h"

static const char *const phase_names[PHASES] = {"prefill", "decode"};

/* Of some events, on any ranks. */
struct sum {
    json_int_t n_calls;
    double time_s, waiting_s, disk_s, bytes, operations;
    double memory_s, arithmetic_s; /* what each would take at its ceiling */
    struct {
        double n_held, n_used, n_rows, most_rows;
    } load;
};

struct sums {
    int n_ranks, n_layers;
    double wall_s, steps_s;
    struct sum all, operators[OP_KINDS];
    struct sum *layers; /* the first is NO_LAYER's */
    struct sum *ranks;
    double *rank_steps_s;
};

static void add_event(struct sum *s, const struct trace_event *e, const struct ceilings *c)
{
    s->n_calls++;
    s->time_s += e->time_s;
    s->waiting_s += e->waiting_s;
    s->disk_s += e->disk_s;
    s->bytes += e->bytes;
    s->memory_s += op_is_collective(e->kind) ? 0 : e->bytes / c->bytes_per_s;
    for (enum arithmetic a = 0; a < ARITHMETICS; a++) {
        s->operations += e->operations[a];
        s->arithmetic_s += e->operations[a] / c->operations_per_s[a];
    }
    if (e->load.n_rows > 0) {
        s->load.n_held += e->load.n_held;
        s->load.n_used += e->load.n_used;
        s->load.n_rows += e->load.n_rows;
        s->load.most_rows = MAX(s->load.most_rows, e->load.most_rows);
    }
}

static void add_rank(struct sums *s, int rank, const struct rank_trace *trace, const struct ceilings *c)
{
    for (const struct trace_event *e = trace->events; e < trace->events + trace->count; e++) {
        if (e->kind >= EVENT_STEP) {
            s->steps_s += e->time_s;
            s->rank_steps_s[rank] += e->time_s;
            continue;
        }
        struct sum *const parts[] = {&s->all, &s->operators[e->kind], &s->layers[e->layer + 1],
                                     &s->ranks[rank]};
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            add_event(parts[i], e, c);
    }
}

static double ratio(double a, double b)
{
    return b > 0 ? a / b : 0;
}

static double work_s(const struct sum *s)
{
    return s->time_s - s->waiting_s - s->disk_s;
}

/* Times are means over so many ranks, and so add up to the wall's. */
static json_t *add_row(json_t *report, const char *list, enum phase phase, const struct sum *s, int n_ranks)
{
    json_t *row =
        json_pack("{s:s, s:I, s:f, s:f, s:f, s:f, s:f, s:f}", "phase", phase_names[phase], "calls",
                  s->n_calls, "time_s", s->time_s / n_ranks, "waiting_s", s->waiting_s / n_ranks, "bytes",
                  s->bytes, "operations", s->operations, "memory_share", ratio(s->memory_s, work_s(s)),
                  "arithmetic_share", ratio(s->arithmetic_s, work_s(s)));
    if (s->disk_s > 0)
        json_object_set_new(row, "disk_s", json_real(s->disk_s / n_ranks));
    if (s->load.n_rows > 0)
        json_object_set_new(row, "experts",
                            json_pack("{s:f, s:f, s:f, s:f}", "rows", s->load.n_rows, "used_share",
                                      s->load.n_used / s->load.n_held, "mean_rows",
                                      s->load.n_rows / s->load.n_used, "most_rows", s->load.most_rows));
    json_array_append_new(json_object_get(report, list), row);
    return row;
}

static json_t *name_bottleneck(const struct sums *s)
{
    enum op_kind top = 0;
    for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
        top = work_s(&s->operators[kind]) > work_s(&s->operators[top]) ? kind : top;
    const struct sum *op = &s->operators[top];
    const double percent = 100 / (s->wall_s * s->n_ranks);
    const double idle_s = s->wall_s * s->n_ranks - s->steps_s;
    if (s->all.disk_s > MAX(MAX(work_s(op), idle_s), s->all.waiting_s))
        return json_sprintf("waiting for the disk (%.0f%% of the time)", percent * s->all.disk_s);
    if (s->all.waiting_s > MAX(work_s(op), idle_s))
        return json_sprintf("waiting for other ranks (%.0f%% of the time)", percent * s->all.waiting_s);
    if (idle_s > work_s(op))
        return json_sprintf("ranks that have no step to run (%.0f%% of the time)", percent * idle_s);
    const double share = ratio(MAX(op->memory_s, op->arithmetic_s), work_s(op));
    return json_sprintf("%s (%.0f%% of the time), %s %.0f%% of the %s ceiling", op_name(top),
                        percent * work_s(op), share < 0.5 ? "at only" : "at", 100 * share,
                        op->memory_s > op->arithmetic_s ? "memory" : "arithmetic");
}

static void add_rest(json_t *row, double wall_s, double steps_s, double operators_s)
{
    json_object_set_new(row, "overhead_s", json_real(steps_s - operators_s));
    json_object_set_new(row, "idle_s", json_real(wall_s - steps_s));
}

static void add_tables(json_t *report, enum phase phase, const struct sums *s, double n_tokens)
{
    json_t *whole = add_row(report, "phases", phase, &s->all, s->n_ranks);
    json_object_set_new(whole, "wall_s", json_real(s->wall_s));
    json_object_set_new(whole, "tokens", json_integer((json_int_t)n_tokens));
    json_object_set_new(whole, "bottleneck", name_bottleneck(s));
    add_rest(whole, s->wall_s, s->steps_s / s->n_ranks, s->all.time_s / s->n_ranks);

    bool is_listed[OP_KINDS] = {0};
    for (int place = 0; place < OP_KINDS; place++) {
        int next = -1;
        for (int kind = 0; kind < OP_KINDS; kind++)
            if (!is_listed[kind] && (next < 0 || s->operators[kind].time_s > s->operators[next].time_s))
                next = kind;
        if (next < 0 || s->operators[next].n_calls == 0)
            break;
        is_listed[next] = true;
        json_object_set_new(add_row(report, "operators", phase, &s->operators[next], s->n_ranks), "name",
                            json_string(op_name(next)));
    }
    for (int layer = NO_LAYER; layer < s->n_layers; layer++)
        json_object_set_new(add_row(report, "layers", phase, &s->layers[layer + 1], s->n_ranks), "layer",
                            layer == NO_LAYER ? json_null() : json_integer(layer));
    for (int rank = 0; rank < s->n_ranks; rank++) {
        json_t *row = add_row(report, "ranks", phase, &s->ranks[rank], 1);
        json_object_set_new(row, "rank", json_integer(rank));
        add_rest(row, s->wall_s, s->rank_steps_s[rank], s->ranks[rank].time_s);
    }
}

static json_t *ceilings_json(const struct ceilings *c, int rank)
{
    const double *rates = c->operations_per_s;
    return json_pack("{s:i, s:f, s:{s:f, s:f, s:f, s:f}}", "rank", rank, "bytes_per_s", c->bytes_per_s,
                     "operations_per_s", "f32", rates[IN_F32], "bf16", rates[IN_BF16], "i16", rates[IN_I16],
                     "i8", rates[IN_I8]);
}

json_t *profile_summarise(const struct profile *p, int n_ranks, int n_layers)
{
    json_t *report = json_pack("{s:i, s:[], s:[], s:[], s:[], s:[]}", "version", 1, "ceilings", "phases",
                               "operators", "layers", "ranks");
    for (int rank = 0; rank < n_ranks; rank++)
        json_array_append_new(json_object_get(report, "ceilings"), ceilings_json(&p->ceilings[rank], rank));
    for (enum phase phase = 0; phase < PHASES; phase++) {
        if (!p->traces[phase].ranks)
            continue;
        struct sums s = {n_ranks,
                         n_layers,
                         p->wall_s[phase],
                         .layers = xcalloc((size_t)n_layers + 1, sizeof *s.layers),
                         .ranks = xcalloc((size_t)n_ranks, sizeof *s.ranks),
                         .rank_steps_s = xcalloc((size_t)n_ranks, sizeof *s.rank_steps_s)};
        for (int rank = 0; rank < n_ranks; rank++)
            add_rank(&s, rank, p->traces[phase].ranks[rank], &p->ceilings[rank]);
        add_tables(report, phase, &s, p->n_tokens[phase]);
        free(s.rank_steps_s);
        free(s.ranks);
        free(s.layers);
    }
    return report;
}
