#include "plan/planner/layout_report.h"

#include <math.h>

#include "base/alloc.h"
#include "base/json_repaired.h"
#include "plan/planner/command.h"
#include "plan/planner/peak.h"

enum { MAX_POINTS = 24 };

static void set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)MIN(count, INT64_MAX)));
}

/* With `n_tokens`, it is of their rate. Real kernels may do half as well as the efficiencies say, or half as
 * well again; a profile narrows that. */
static void set_estimate(json_t *object, const char *key, const struct planner *p, const struct estimate *e,
                         double n_tokens, bool with_limit)
{
    if (e->likely_s <= 0)
        return;
    const bool is_calibrated = p->q.calibration != NULL;
    const double bound_s =
        fmax(fmin(e->bound_s, e->likely_s), 1e-12); /* a profile may have run from a cache */
    const double quick_s = fmax(bound_s, e->likely_s / (is_calibrated ? 1.25 : 1.5));
    const double slow_s = e->likely_s * (is_calibrated ? 1.25 : 2);
    json_t *json = n_tokens > 0 ? json_pack("{s:f, s:f, s:f, s:f}", "bound", n_tokens / bound_s, "low",
                                            n_tokens / slow_s, "likely", n_tokens / e->likely_s, "high",
                                            n_tokens / quick_s)
                                : json_pack("{s:f, s:f, s:f, s:f}", "bound", bound_s, "low", quick_s,
                                            "likely", e->likely_s, "high", slow_s);
    if (with_limit)
        json_object_set_new(json, "limit", json_string(e->limit));
    json_object_set_new(object, key, json);
}

static void set_times(json_t *object, const struct planner *p, const struct forecast *f, struct workload load,
                      bool with_limits)
{
    set_estimate(object, "ttft_s", p, &f->ttft, 0, with_limits);
    set_estimate(object, "tpot_s", p, &f->tpot, 0, with_limits);
    if (f->ttft.likely_s > 0 && f->tpot.likely_s > 0)
        set_estimate(object, "tokens_per_s", p, &f->round, (double)load.concurrency * load.generate,
                     with_limits);
}

/* Doubling from one, with the workload's own among them, as far as the cache and a step allow. */
static int list_loads(const struct planner *p, const struct verdict *v, struct workload loads[MAX_POINTS])
{
    const struct workload own = p->q.load;
    const uint64_t n_each = v->cache_tokens / v->layout.dp / own.context;
    const uint64_t most =
        MIN(n_each, (uint64_t)MIN(v->allotment.budget.step.n_rows, MAX_SEQUENCES)) * v->layout.dp;
    int count = 0;
    for (int n = 1; count < MAX_POINTS && ((uint64_t)n <= most || n <= own.concurrency);) {
        loads[count] = own;
        loads[count++].concurrency = n;
        const int doubled = 1 << (ilogb(n) + 1);
        n = n < own.concurrency ? MIN(doubled, own.concurrency) : doubled;
    }
    return count;
}

/* With `pools`, `v` is their decode pool. */
static json_t *curve_report(struct planner *p, const struct verdict *v, const struct pools *pools)
{
    struct workload loads[MAX_POINTS] = {0};
    struct forecast own[MAX_POINTS], prefill[MAX_POINTS];
    const int count = list_loads(p, v, loads);
    planner_forecast(p, v, loads, count, own);
    if (pools)
        planner_forecast(p, &pools->prefill, loads, count, prefill);
    json_t *curve = json_array();
    for (int i = 0; i < count; i++) {
        const struct forecast f =
            pools ? forecast_pools(&prefill[i], &own[i], pools->handover_s, loads[i]) : own[i];
        json_t *point = json_pack("{s:i}", "concurrency", loads[i].concurrency);
        set_times(point, p, &f, loads[i], false);
        json_array_append_new(curve, point);
    }
    return curve;
}

/* Where the server does not start, its cache is shown as the workload would need it. */
static json_t *parts_report(const struct planner *p, const struct verdict *v, int kind)
{
    const struct allotment *a = &v->allotment;
    const struct budget *b = &a->budget;
    const struct ledger_row *row = &v->ledger.rows[kind];
    const struct rank_needs *needs = &row->needs;
    const int rank = v->ledger.kinds.list[kind].first_rank;
    const bool has_tower = budget_has_tower(p->model, rank);
    const uint64_t tower_bytes = has_tower && !b->streams_weights ? p->tower_bytes : 0;
    const uint64_t n_seats = (uint64_t)(v->starts ? b->step.n_sequences : planner_seats(p, v->duty));
    const uint64_t n_pages =
        v->starts ? (uint64_t)(b->n_pages / b->layout.cp)
                  : n_seats * CEIL_DIV((uint64_t)p->q.load.context, (uint64_t)b->layout.cp * PAGE_TOKENS);
    const uint64_t request_bytes =
        rank == 0 && !p->device->memory_bytes ? a->request_bytes + a->image_bytes : 0;
    const uint64_t collective_bytes = needs->collective_bytes + a->fabric_bytes;
    json_t *parts = json_object();
    set_count(parts, "weights", needs->weight_bytes - tower_bytes);
    set_count(parts, "vision", tower_bytes + (has_tower ? b->picture_bytes : 0));
    set_count(parts, "scratch", needs->working_bytes);
    set_count(parts, "collectives", collective_bytes);
    set_count(parts, "state", n_seats * row->costs[COST_SEQUENCE]);
    set_count(parts, "snapshots", v->starts ? (b->n_slots - n_seats) * row->costs[COST_SNAPSHOT] : 0);
    set_count(parts, "cache", n_pages * row->costs[COST_PAGE]);
    set_count(parts, "requests", request_bytes);
    set_count(parts, "margin",
              row->fixed_bytes - needs->weight_bytes - needs->working_bytes - collective_bytes -
                  request_bytes);
    return parts;
}

static json_t *memory_report(const struct planner *p, const struct verdict *v)
{
    json_t *list = json_array();
    for (int kind = 0; kind < v->ledger.kinds.count; kind++) {
        const struct rank_kind k = v->ledger.kinds.list[kind];
        json_array_append_new(
            list, json_pack("{s:i, s:i, s:i, s:o}", "first_rank", k.first_rank, "ranks", k.n_ranks, "stage",
                            k.first_rank / (v->layout.tp * v->layout.dp), "parts", parts_report(p, v, kind)));
    }
    return list;
}

static void set_running(json_t *json, struct planner *p, const struct verdict *v)
{
    const struct budget *b = &v->allotment.budget;
    const struct workload load = p->q.load;
    const struct peaks peaks = peaks_of(p, v);
    const int dp = v->layout.dp;
    json_t *server =
        json_pack("{s:i, s:I, s:i, s:i, s:i}", "context_tokens", b->context_tokens, "cache_tokens",
                  (json_int_t)b->n_pages * PAGE_TOKENS * dp, "sequences", b->step.n_sequences * dp,
                  "snapshots", (b->n_slots - b->step.n_sequences) * dp, "chunk", b->step.n_rows);
    set_count(server, "peak_memory_bytes", peaks.server_bytes);
    set_count(json, "peak_memory_bytes", peaks.workload_bytes);
    json_object_set_new(json, "server", server);
    if (b->streams_weights)
        set_count(json, "disk_bytes_per_token", b->fullest.token_read_bytes);
    set_times(json, p, &v->forecast, load, true);
    set_estimate(json, "prefill_tokens_per_s", p, &v->forecast.prompts,
                 (double)load.concurrency * load.prompt, true);
    set_estimate(json, "decode_tokens_per_s", p, &v->forecast.tpot, load.concurrency, true);
    if (v->holds && p->q.hardware.kind != HARDWARE_GPU) {
        char *command = starting_command(p, v);
        json_object_set_new(json, "command", json_repaired(command));
        free(command);
    }
}

json_t *layout_report(struct planner *p, const struct verdict *v, bool with_curve)
{
    const struct layout *l = &v->layout;
    json_t *layers = json_array();
    for (int stage = 0; stage < l->pp; stage++)
        json_array_append_new(layers, json_integer(l->stage_layers[stage]));
    json_t *json = json_pack("{s:i, s:i, s:i, s:i, s:i, s:o, s:i, s:s, s:b, s:b}", "tp", l->tp, "pp", l->pp,
                             "ep", l->ep, "cp", l->cp, "dp", l->dp, "stage_layers", layers, "devices",
                             layout_ranks(l), "flags", layout_ranks(l) > 1 ? layout_flags(l).text : "--tp 1",
                             "fits", v->fits, "meets_limits", verdict_meets_limits(v));
    set_count(json, "weight_bytes_per_device", v->weight_bytes);
    set_count(json, "cache_tokens", v->cache_tokens);
    set_count(json, "memory_limit_bytes", v->allotment.memory_bytes);
    if (!v->fits) {
        set_count(json, "missing_bytes", v->missing_bytes);
        json_object_set_new(json, "why", json_string(v->why));
    }
    planner_divide(p, l);
    json_object_set_new(json, "memory", memory_report(p, v));
    if (v->starts)
        set_running(json, p, v);
    if (v->holds && with_curve)
        json_object_set_new(json, "curve", curve_report(p, v, NULL));
    return json;
}

json_t *pools_report(struct planner *p, const struct pools *pools)
{
    json_t *json = json_pack("{s:b, s:f}", "meets_limits", forecast_overrun(&pools->forecast, p->q.load) <= 1,
                             "handover_s", pools->handover_s);
    json_object_set_new(json, "prefill", layout_report(p, &pools->prefill, false));
    json_object_set_new(json, "decode", layout_report(p, &pools->decode, false));
    set_times(json, p, &pools->forecast, p->q.load, true);
    json_object_set_new(json, "curve", curve_report(p, &pools->decode, pools));
    return json;
}
