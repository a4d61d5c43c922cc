#include "plan/planner/planner.h"

#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "base/units.h"
#include "plan/planner/targets.h"

struct planner *planner_open(const struct question *q, struct error *err)
{
    struct planner *p = xcalloc(1, sizeof *p);
    p->q = *q;
    p->q.model.quantized = q->device.quantization != QUANTIZE_NONE;
    if (!(p->model = model_open(q->folder, p->q.model, err)) ||
        !(p->device = target_device(&q->hardware, q->device, err))) {
        planner_close(p);
        return NULL;
    }
    const struct weight_table *t = &p->model->weights;
    for (const struct weight_entry *e = t->entries; e < t->entries + t->count; e++) {
        const struct weight_spec *s = &e->spec;
        const bool is_copied = !s->outputs.rule && !s->inputs.rule && !s->n_heads && !s->is_addend;
        *(e->owner == OWNER_TOWER ? &p->tower_bytes
          : e->shape.is_experts   ? &p->experts_bytes
          : is_copied             ? &p->copied_bytes
                                  : &p->split_bytes) += p->device->weight_bytes(p->device, &e->shape);
    }
    return p;
}

void planner_close(struct planner *p)
{
    if (!p)
        return;
    model_close(p->model);
    device_free(p->device);
    free(p);
}

/* The cores that each of so many ranks really has, of a host's. */
static double rank_cores(const struct hardware *host, int n_ranks, double n_threads)
{
    const double share = (double)MAX(1, host->n_cores) / n_ranks;
    return n_threads > 0 ? fmin(n_threads, share) : share;
}

/* The ranks of `local` share this machine. Those of any other CPU have a host each. */
static void take_devices(struct planner *p, int n_devices)
{
    const struct question *q = &p->q;
    const struct calibration *c = q->calibration;
    if (p->n_devices == n_devices)
        return;
    const struct hardware *host = &q->hardware;
    const struct hardware rank = host->is_local ? hardware_share(host, n_devices) : *host;
    const int n_sharing = host->is_local ? n_devices : 1;
    double scale = 1;
    if (c && host->is_local)
        scale = rank_cores(host, n_devices, q->device.n_threads) /
                (c->n_threads ? fmin(c->n_threads, machine_cores("")) / c->n_ranks
                              : rank_cores(host, c->n_ranks, 0));
    p->n_devices = n_devices;
    p->speeds = speeds_of(&rank, c, scale);
    p->device->options.n_threads =
        q->device.n_threads ? q->device.n_threads : CEIL_DIV(MAX(1, host->n_cores), n_sharing);
}

void planner_divide(struct planner *p, const struct layout *layout)
{
    struct error cannot_fail;
    take_devices(p, layout_ranks(layout));
    const bool is_accepted = model_divide(p->model, layout, 0, &cannot_fail);
    assert(is_accepted);
}

static int wished_rows(const struct planner *p)
{
    return p->q.wishes.budget.step_tokens ? p->q.wishes.budget.step_tokens : DEFAULT_STEP_TOKENS;
}

/* A prefill pool needs only the prompts that keep its stages busy, unless it must keep each user's prefix. */
static int count_seats(const struct planner *p, const struct layout *l, enum duty duty)
{
    const int n_each = CEIL_DIV(p->q.load.concurrency, l->dp);
    const bool is_cold = p->q.load.prompt + p->q.load.generate == p->q.load.context;
    return duty == DUTY_PREFILL && is_cold ? MIN(n_each, CEIL_DIV(l->pp * wished_rows(p), p->q.load.prompt))
                                           : n_each;
}

int planner_seats(const struct planner *p, enum duty duty)
{
    return count_seats(p, &p->model->layout, duty);
}

struct allotment_wishes planner_wishes(const struct planner *p, enum duty duty)
{
    struct allotment_wishes w = p->q.wishes;
    w.spare_bytes = p->speeds.hardware.usable_bytes;
    w.budget.hands_over = duty != DUTY_BOTH;
    w.seat_bytes = duty == DUTY_DECODE ? p->q.decoder_seat_bytes : 0;
    if (p->q.sets_sequences)
        w.budget.n_sequences = MIN(planner_seats(p, duty), MAX_SEQUENCES);
    if (p->q.sets_sequences && !w.budget.step_tokens && w.budget.n_sequences > DEFAULT_STEP_TOKENS)
        w.budget.step_tokens = MAX_SEQUENCES; /* each needs a row of the step */
    if (p->q.sets_context)
        w.budget.context_tokens = p->q.load.context;
    if (!p->model->vision)
        w.budget.picture_patches = 0;
    return w;
}

/* On each rank of a context group. */
static uint64_t sequence_pages(const struct planner *p, const struct layout *l)
{
    return CEIL_DIV((uint64_t)p->q.load.context, (uint64_t)l->cp * PAGE_TOKENS);
}

double planner_least_missing(struct planner *p, const struct layout *layout, enum duty duty)
{
    struct layout stage = *layout;
    stage.pp = 1;
    stage.stage_layers[0] = p->model->n_layers;
    const struct place place = layout_place(&stage, 0);
    const double sequence_bytes =
        (double)budget_slot_bytes(p->model, p->device, &place) +
        (double)(sequence_pages(p, layout) * budget_page_bytes(p->model, p->device, &place));
    const double stages_bytes = (double)p->copied_bytes + (double)p->split_bytes / layout->tp +
                                (double)p->experts_bytes / layout_ranks(&stage) +
                                count_seats(p, layout, duty) * sequence_bytes;
    take_devices(p, layout_ranks(layout));
    const uint64_t memory_bytes = p->q.wishes.memory_bytes || p->device->memory_bytes
                                      ? allotment_memory(p->model, p->device, &p->q.wishes)
                                      : p->speeds.hardware.usable_bytes;
    return stages_bytes / layout->pp - (double)memory_bytes;
}

struct forecast planner_guess(struct planner *p, const struct layout *layout, enum duty duty)
{
    planner_divide(p, layout);
    struct stopwatch *w = stopwatch_new(p->model, p->device, &p->speeds, NULL);
    const struct budget_wishes wishes = planner_wishes(p, duty).budget;
    const struct step_options steps = {MAX(wished_rows(p), wishes.step_tokens),
                                       .n_drafted = wishes.drafts.n_tokens};
    const struct forecast f = forecast_of(w, layout, steps, p->q.load, duty);
    stopwatch_free(w);
    return f;
}

void planner_forecast(struct planner *p, const struct verdict *v, const struct workload *loads, int count,
                      struct forecast *out)
{
    const struct budget *b = &v->allotment.budget;
    planner_divide(p, &v->layout);
    struct stopwatch *w =
        stopwatch_new(p->model, p->device, &p->speeds, b->streams_weights ? &b->fullest : NULL);
    const struct step_options steps = {b->step.n_rows, b->drafts.n_tokens, b->streams_weights};
    for (int i = 0; i < count; i++)
        out[i] = forecast_of(w, &v->layout, steps, loads[i], v->duty);
    stopwatch_free(w);
}

/* Of the tightest rank, each. */
struct margins {
    double n_sequences;   /* that it could hold, of the workload's length */
    double n_snapshots;   /* that it could keep beside the workload's pages */
    double missing_bytes; /* for the workload, without any snapshot */
    int rank;             /* that misses most */
};

static struct margins find_margins(const struct planner *p, const struct verdict *v)
{
    const struct budget *b = &v->allotment.budget;
    const double n_seats = planner_seats(p, v->duty);
    const double n_pages = (double)sequence_pages(p, &v->layout);
    struct margins m = {INFINITY, INFINITY, -INFINITY, 0};
    for (int kind = 0; kind < v->ledger.kinds.count; kind++) {
        const struct ledger_row *row = &v->ledger.rows[kind];
        const int rank = v->ledger.kinds.list[kind].first_rank;
        const double seat_bytes = (double)row->costs[COST_SEQUENCE];
        const double page_bytes = (double)row->costs[COST_PAGE];
        const double spare_bytes = (double)v->allotment.memory_bytes - (double)row->fixed_bytes -
                                   (budget_has_tower(p->model, rank) ? (double)b->picture_bytes : 0);
        const double pages_bytes = n_seats * (n_pages + 1) * page_bytes;
        /* Further sequences get at most a quarter. */
        const double needed_bytes = fmax(n_seats * seat_bytes + pages_bytes, (4 * n_seats - 3) * seat_bytes);
        m.n_sequences =
            fmin(m.n_sequences, fmax(0, spare_bytes) / fmax(1, seat_bytes + n_pages * page_bytes));
        m.n_snapshots = fmin(m.n_snapshots, (spare_bytes - pages_bytes - b->step.n_sequences * seat_bytes) /
                                                fmax(1, (double)row->costs[COST_SNAPSHOT]));
        if (needed_bytes - spare_bytes > m.missing_bytes) {
            m.missing_bytes = needed_bytes - spare_bytes;
            m.rank = rank;
        }
    }
    return m;
}

/* Each sequence needs a page to spare. */
static bool holds_workload(const struct planner *p, const struct verdict *v)
{
    const struct budget *b = &v->allotment.budget;
    const int n_seats = planner_seats(p, v->duty);
    return b->context_tokens >= p->q.load.context && b->step.n_sequences >= n_seats &&
           (uint64_t)(b->n_pages / v->layout.cp) >= n_seats * (sequence_pages(p, &v->layout) + 1);
}

static void explain(struct verdict *v, const struct planner *p, struct margins m)
{
    const struct budget *b = &v->allotment.budget;
    const int n_seats = planner_seats(p, v->duty);
    v->missing_bytes =
        (uint64_t)fmin(ceil(fmax(0, m.missing_bytes) * MARGIN_SHARE / (MARGIN_SHARE - 1)), 0x1p62);
    if (v->starts && b->streams_weights) {
        const struct residency *r = &b->fullest.residency;
        v->missing_bytes = r->all_bytes - MIN(r->all_bytes, b->fullest.weight_bytes);
        snprintf(v->why, sizeof v->why, "%s of a rank's weights stay on the disk%s",
                 format_bytes(v->missing_bytes).text, v->holds ? "" : ", and the cache is too small");
    } else if (v->missing_bytes) {
        snprintf(v->why, sizeof v->why, "rank %d lacks %s%s", m.rank, format_bytes(v->missing_bytes).text,
                 v->starts ? ", for the cache" : ", and cannot load its weights");
    } else if (b->step.n_sequences < n_seats) {
        snprintf(
            v->why, sizeof v->why,
            "a data group runs %d sequences at once, and needs %d; --max-sequences and --chunk limit them",
            b->step.n_sequences, n_seats);
    } else {
        snprintf(v->why, sizeof v->why,
                 "its flags leave a data group %lld tokens of cache, in %d seats, and a context of %d",
                 (long long)b->n_pages * PAGE_TOKENS, b->step.n_sequences, b->context_tokens);
    }
}

static void allot_for(struct verdict *v, struct planner *p, bool may_stream)
{
    struct allotment_wishes w = planner_wishes(p, v->duty);
    struct error refusal;
    w.budget.ledger = &v->ledger;
    w.budget.snapshot_bytes = v->snapshot_bytes ? v->snapshot_bytes : w.budget.snapshot_bytes;
    p->device->options.streaming = may_stream ? p->q.device.streaming : STREAMING_OFF;
    v->starts = allot(&v->allotment, p->model, p->device, &w, &refusal);
    v->holds = v->starts && holds_workload(p, v);
    v->fits = v->holds && !v->allotment.budget.streams_weights;
}

struct verdict planner_judge(struct planner *p, const struct layout *layout, enum duty duty, bool may_stream)
{
    planner_divide(p, layout);
    struct verdict v = {.layout = p->model->layout, .duty = duty};
    const struct budget *b = &v.allotment.budget;
    allot_for(&v, p, false);
    const double n_snapshots = find_margins(p, &v).n_snapshots;
    if (v.starts && !v.fits && !p->q.wishes.budget.snapshot_bytes && n_snapshots >= 0 &&
        n_snapshots < b->n_slots - b->step.n_sequences) {
        v.snapshot_bytes = MAX(1, (uint64_t)n_snapshots * b->slot_bytes);
        allot_for(&v, p, false);
    }
    if (!v.fits && may_stream && p->device->piece_bytes) {
        v.snapshot_bytes = 0;
        allot_for(&v, p, true);
    }
    const struct margins m = find_margins(p, &v);
    for (int kind = 0; kind < v.ledger.kinds.count; kind++) {
        const struct rank_needs *needs = &v.ledger.rows[kind].needs;
        v.weight_bytes =
            MAX(v.weight_bytes, b->streams_weights ? needs->residency.all_bytes : needs->weight_bytes);
    }
    const double n_tokens =
        b->streams_weights ? (double)b->n_pages * PAGE_TOKENS : m.n_sequences * p->q.load.context;
    v.cache_tokens = v.starts ? (uint64_t)fmin(n_tokens, INT32_MAX) * layout->dp : 0;
    if (!v.fits)
        explain(&v, p, m);
    if (v.starts)
        planner_forecast(p, &v, &p->q.load, 1, &v.forecast);
    v.overrun = forecast_overrun(&v.forecast, p->q.load);
    return v;
}

void verdict_free(struct verdict *v)
{
    ledger_free(&v->ledger);
}
