#include "plan/planner/remedies.h"

#include "base/alloc.h"
#include "plan/planner/layout_report.h"

enum { LARGE_STEP_TOKENS = 4096, LEAST_CONTEXT = 256 };

enum change { TEXT_ONLY, INT4_EXPERTS, INT8_CACHE, Q8, Q4, LARGE_STEPS, CHANGES };

static const struct {
    const char *flags, *text;
    bool saves_memory, saves_time;
} changes[CHANGES] = {
    [TEXT_ONLY] = {" --text-only", "do without images", true, false},
    [INT4_EXPERTS] = {" --experts int4", "narrow the experts to 4 bits, which loses accuracy", true, true},
    [INT8_CACHE] = {" --cache-type int8", "keep the cache in 8 bits", true, false},
    [Q8] = {" --quantize q8", "narrow the other matrices to 8 bits", true, true},
    [Q4] = {" --quantize q4", "narrow the other matrices to 4 bits, which loses accuracy", true, true},
    [LARGE_STEPS] = {" --chunk 4096", "take prompts in larger steps", false, true},
};

/* Returns false if it changes nothing. */
static bool apply(struct question *q, const struct planner *p, enum change change)
{
    struct device_options *o = &q->device;
    const struct question before = *q;
    q->model.with_images &= change != TEXT_ONLY || !p->model->vision;
    o->int4_experts |= change == INT4_EXPERTS && q->hardware.kind == HARDWARE_ASCEND && p->experts_bytes;
    o->cache = change == INT8_CACHE ? CACHE_INT8 : o->cache;
    o->quantization = MAX(o->quantization, change == Q8   ? QUANTIZE_Q8
                                           : change == Q4 ? QUANTIZE_Q4
                                                          : QUANTIZE_NONE);
    if (change == LARGE_STEPS && !q->wishes.budget.step_tokens && q->load.prompt > DEFAULT_STEP_TOKENS)
        q->wishes.budget.step_tokens = LARGE_STEP_TOKENS;
    return q->model.with_images != before.model.with_images ||
           o->int4_experts != before.device.int4_experts || o->cache != before.device.cache ||
           o->quantization != before.device.quantization ||
           q->wishes.budget.step_tokens != before.wishes.budget.step_tokens;
}

/* The question's own layout, or else the best of its devices. */
static bool solve(struct planner *p, struct verdict *out)
{
    if (!p->q.layout)
        return search_best(p, p->q.n_devices, DUTY_BOTH, out);
    *out = planner_judge(p, p->q.layout, DUTY_BOTH, false);
    const bool works = verdict_meets_limits(out);
    if (!works)
        verdict_free(out);
    return works;
}

static void add_remedy(json_t *list, struct planner *p, struct verdict *v, const char *text,
                       const char *flags)
{
    json_array_append_new(list, json_pack("{s:s, s:s, s:o}", "text", text, "flags", flags, "layout",
                                          layout_report(p, v, false)));
    verdict_free(v);
}

/* `set` has a bit for each change. Returns whether they work together. */
static bool try_changes(json_t *list, const struct planner *own, struct question q, unsigned set)
{
    struct buffer flags = {0}, text = {0};
    for (enum change c = 0; c < CHANGES; c++) {
        if (set >> c & 1 && apply(&q, own, c)) {
            buffer_add_text(&flags, changes[c].flags);
            buffer_printf(&text, "%s%s", text.length ? "; and " : "", changes[c].text);
        }
    }
    char *all_flags = xasprintf("%s%s", q.flags, buffer_text(&flags));
    q.flags = all_flags;
    struct planner *p = flags.length ? planner_open(&q, &(struct error){0}) : NULL;
    struct verdict v;
    const bool works = p && solve(p, &v);
    if (works)
        add_remedy(list, p, &v, text.data, flags.data + 1);
    planner_close(p);
    free(all_flags);
    buffer_free(&text);
    buffer_free(&flags);
    return works;
}

/* Each alone; or if none is enough, more and more of them together. */
static void change_formats(json_t *list, const struct planner *p, struct question q, bool fits)
{
    unsigned worked = 0;
    for (enum change c = 0; c < CHANGES; c++)
        if ((fits ? changes[c].saves_time : changes[c].saves_memory) && !(c == Q4 && worked >> Q8 & 1))
            worked |= (unsigned)try_changes(list, p, q, 1U << c) << c;
    unsigned set = 0;
    for (enum change c = 0; c < LARGE_STEPS && !fits && !worked; c++) {
        set = (set | 1U << c) & ~(c == Q4 ? 1U << Q8 : 0);
        worked = c > 0 && try_changes(list, p, q, set);
    }
}

static struct workload halved(struct workload load, int n_halvings, bool in_length)
{
    if (!in_length) {
        load.concurrency >>= n_halvings;
        return load;
    }
    load.context >>= n_halvings;
    load.generate = MIN(load.generate, load.context / 2);
    load.prompt = MIN(load.prompt, load.context - load.generate);
    return load;
}

/* Finds the fewest halvings that work, of the context or else of the users. */
static void lower_workload(json_t *list, struct planner *p, bool in_length)
{
    const struct question own = p->q;
    int too_few = 0, enough = 0;
    while ((in_length ? own.load.context / LEAST_CONTEXT : own.load.concurrency) >> (enough + 1))
        enough++;
    struct verdict best;
    bool has_best = false;
    *(in_length ? &p->q.sets_context : &p->q.sets_sequences) = true;
    for (int n = enough; n > too_few && (has_best || n == enough); n = (too_few + enough) / 2) {
        struct verdict v;
        p->q.load = halved(own.load, n, in_length);
        if (!solve(p, &v)) {
            too_few = n;
            continue;
        }
        if (has_best)
            verdict_free(&best);
        best = v;
        has_best = true;
        enough = n;
    }
    const struct workload load = p->q.load = halved(own.load, enough, in_length);
    struct buffer flags = {0};
    buffer_printf(&flags, "--%s %d", in_length ? "context" : "concurrency",
                  in_length ? load.context : load.concurrency);
    if (in_length && (own.has_lengths || load.generate != own.load.generate))
        buffer_printf(&flags, " --prompt %d --generate %d", load.prompt, load.generate);
    if (has_best)
        add_remedy(list, p, &best, in_length ? "serve shorter contexts" : "serve fewer users at once",
                   flags.data);
    buffer_free(&flags);
    p->q = own;
}

static void change_devices(json_t *list, struct planner *p)
{
    const struct question own = p->q;
    struct verdict v;
    p->q.layout = NULL;
    const bool has_other = own.layout && search_best(p, own.n_devices, DUTY_BOTH, &v);
    if (has_other || (!own.hardware.is_local && search_fewest(p, own.n_devices + 1, &v))) {
        char *flags = xasprintf("--devices %d", layout_ranks(&v.layout));
        add_remedy(list, p, &v, has_other ? "use another layout" : "use more devices", flags);
        free(flags);
    }
    p->q = own;
}

json_t *find_remedies(struct planner *p, const struct verdict *best)
{
    json_t *list = json_array();
    const bool chose_devices = p->q.n_devices == 0;
    p->q.n_devices = layout_ranks(&best->layout);
    change_formats(list, p, p->q, best->fits);
    lower_workload(list, p, false);
    lower_workload(list, p, true);
    if (!chose_devices)
        change_devices(list, p);
    return list;
}
