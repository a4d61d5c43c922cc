#include "plan/planner/report.h"

#include "base/alloc.h"
#include "base/json_repaired.h"
#include "base/units.h"
#include "plan/planner/advice.h"
#include "plan/planner/layout_report.h"
#include "plan/planner/remedies.h"
#include "plan/totals.h"

enum { REPORT_VERSION = 1, N_CURVES = 8 };

static json_t *total_report(struct total t)
{
    return json_pack("{s:I, s:I}", "parameters", (json_int_t)t.n_parameters, "bytes",
                     (json_int_t)t.size_bytes);
}

static json_t *model_report(const struct planner *p)
{
    const struct model *m = p->model;
    const struct model_totals t = model_totals(m);
    const struct total active = {t.dense.n_parameters + t.chosen.n_parameters,
                                 t.dense.size_bytes + t.chosen.size_bytes};
    json_t *parts = json_array();
    for (enum model_part part = 0; part < MODEL_PARTS; part++)
        if (t.parts[part].n_parameters)
            json_array_append_new(parts, json_pack("{s:s, s:I, s:I}", "name", model_part_name(part),
                                                   "parameters", (json_int_t)t.parts[part].n_parameters,
                                                   "bytes", (json_int_t)t.parts[part].size_bytes));
    return json_pack("{s:o, s:i, s:i, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:{s:I, s:I}, s:I}", "name",
                     json_repaired(p->q.name), "layers", m->n_layers, "context_tokens", m->context_tokens,
                     "parts", parts, "text", total_report(t.text), "total", total_report(t.all),
                     "dense_per_token", total_report(t.dense), "experts_per_token", total_report(t.chosen),
                     "active_per_token", total_report(active), "cache_bytes_per_token",
                     (json_int_t)(budget_page_bytes(m, p->device, NULL) / PAGE_TOKENS),
                     "cache_bytes_per_token_in", "f32", (json_int_t)t.token_values * 4, "bf16",
                     (json_int_t)t.token_values * 2, "state_bytes_per_sequence",
                     (json_int_t)budget_slot_bytes(m, p->device, NULL));
}

static json_t *hardware_report(const struct question *q)
{
    const struct hardware *h = &q->hardware;
    return json_pack("{s:s, s:s, s:I, s:i, s:b, s:b, s:o}", "name", h->name, "title", h->title,
                     "memory_bytes", (json_int_t)h->memory_bytes, "devices_per_node", h->node_devices,
                     "runs_cairn", h->kind != HARDWARE_GPU, "calibrated", q->calibration != NULL,
                     "description", hardware_json(h));
}

static json_t *workload_report(struct workload load, int n_devices)
{
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:o*, s:o*}", "devices", n_devices, "context", load.context,
                     "concurrency", load.concurrency, "prompt", load.prompt, "generate", load.generate,
                     "ttft_s", load.ttft_s > 0 ? json_real(load.ttft_s) : NULL, "tpot_s",
                     load.tpot_s > 0 ? json_real(load.tpot_s) : NULL);
}

/* Otherwise weights of twice the download look like a mistake. */
static void note_widened_experts(json_t *list, const struct planner *p)
{
    const uint64_t published_bytes = model_totals(p->model).parts[PART_EXPERTS].size_bytes;
    if (p->q.hardware.kind == HARDWARE_ASCEND && p->experts_bytes > published_bytes / 2 * 3 &&
        p->q.hardware.operations_per_s[RATE_FP4] <= 0)
        json_array_append_new(
            list,
            json_sprintf("This device has no MXFP4, so the experts are widened without loss, from %s to %s. "
                         "--experts int4 keeps them in 4 bits, and loses accuracy.",
                         format_bytes(published_bytes).text, format_bytes(p->experts_bytes).text));
}

static json_t *notes_report(const struct planner *p, const struct verdict *best, bool chose_devices)
{
    const struct question *q = &p->q;
    const enum hardware_kind kind = q->hardware.kind;
    const struct {
        bool applies;
        const char *text;
    } notes[] = {
        {kind == HARDWARE_GPU,
         "cairn does not run on GPUs. They are here for comparison, and to check the model."},
        {kind == HARDWARE_ASCEND, "These are predictions: cairn has never run on an NPU."},
        {kind == HARDWARE_CPU && !q->calibration, "The times are predictions. To narrow them, give --profile "
                                                  "the result of `cairn profile MODEL --json`."},
        {kind == HARDWARE_ASCEND && q->device.cache == CACHE_INT8,
         "An int8 cache rules out the vendor's fused indexer and attention, which the times do not allow "
         "for."},
        {q->wishes.budget.drafts.n_tokens > 0,
         "The time a token is that of a step which tries a whole draft."},
        {q->wishes.memory_bytes > p->speeds.hardware.usable_bytes,
         "--memory is more than a rank can have of this hardware."},
        {chose_devices && verdict_meets_limits(best), "These are the fewest devices that were found to do."},
        {chose_devices && !verdict_meets_limits(best), "No number of devices was found to do."},
    };
    json_t *list = json_array();
    note_widened_experts(list, p);
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        if (notes[i].applies)
            json_array_append_new(list, json_string(notes[i].text));
    return list;
}

/* If none meet the limits, the fewest that fit; or else the most that have a layout. */
static int choose_devices(struct planner *p)
{
    const struct workload load = p->q.load;
    struct verdict v;
    bool found = search_fewest(p, 1, &v);
    p->q.load.ttft_s = p->q.load.tpot_s = 0;
    found = found || ((load.ttft_s > 0 || load.tpot_s > 0) && search_fewest(p, 1, &v));
    p->q.load = load;
    if (found) {
        verdict_free(&v);
        return layout_ranks(&v.layout);
    }
    int n_devices = p->q.hardware.is_local ? 1 : MAX_RANKS;
    while (!search_accepts(p, n_devices))
        n_devices /= 2;
    return n_devices;
}

static bool refuse_count(const struct planner *p, int n_devices, struct error *err)
{
    int fewer = n_devices, more = n_devices;
    while (!search_accepts(p, fewer))
        fewer--;
    while (more <= MAX_RANKS && !search_accepts(p, more))
        more++;
    char *choices = more <= MAX_RANKS ? xasprintf("%d or %d", fewer, more) : xasprintf("%d", fewer);
    error_set(err, ERR_USAGE, "--devices is %d, but no layout of this model has so many ranks; choose %s",
              n_devices, choices);
    free(choices);
    return false;
}

static bool check_question(struct planner *p, struct error *err)
{
    const struct question *q = &p->q;
    const int longest = allotment_longest_context(p->model, p->device);
    const bool context_is_too_long = q->load.context > longest && q->sets_context;
    if (q->load.context > longest || q->wishes.budget.context_tokens > longest)
        return error_set(err, ERR_USAGE, "--%s is %d, but the longest sequence of this model is %d tokens",
                         context_is_too_long ? "context" : "max-context",
                         context_is_too_long ? q->load.context : q->wishes.budget.context_tokens, longest);
    if (q->layout)
        return model_check_layout(p->model, q->layout, q->n_devices, "of --devices", err) &&
               model_divide(p->model, q->layout, 0, err);
    return !q->n_devices || search_accepts(p, q->n_devices) || refuse_count(p, q->n_devices, err);
}

static json_t *list_pools(struct planner *p, int n_devices)
{
    struct pools pools[MAX_SPLITS];
    const int count = p->q.layout ? 0 : search_pools(p, n_devices, pools);
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        json_array_append_new(list, pools_report(p, &pools[i]));
        verdict_free(&pools[i].prefill);
        verdict_free(&pools[i].decode);
    }
    return list;
}

json_t *plan_report(struct planner *p, struct error *err)
{
    struct question *q = &p->q;
    if (!check_question(p, err))
        return NULL;
    struct verdicts all = {0};
    if (q->layout) {
        q->n_devices = layout_ranks(q->layout);
        verdicts_add(&all, planner_judge(p, q->layout, DUTY_BOTH, true));
    } else {
        all = search_all(p, q->n_devices ? q->n_devices : choose_devices(p));
    }
    const struct verdict *best = all.list;
    const int n_devices = layout_ranks(&best->layout);
    json_t *layouts = json_array();
    for (size_t i = 0; i < all.count; i++)
        json_array_append_new(layouts, layout_report(p, &all.list[i], i < N_CURVES));
    json_t *notes = notes_report(p, best, q->n_devices == 0);
    json_t *report = json_pack("{s:i, s:o, s:o, s:o, s:o}", "version", REPORT_VERSION, "model",
                               model_report(p), "hardware", hardware_report(q), "workload",
                               workload_report(q->load, n_devices), "layouts", layouts);
    json_object_set_new(report, "pools", list_pools(p, n_devices));
    json_object_set_new(report, "remedies",
                        verdict_meets_limits(best) ? json_array() : find_remedies(p, best));
    json_object_set_new(report, "advice", q->hardware.is_local ? find_advice(p, best) : json_array());
    json_object_set_new(report, "notes", notes);
    verdicts_free(&all);
    return report;
}
