#include "plan/planner/search.h"

#include <math.h>

#include "base/alloc.h"

enum {
    N_NEAR_MISSES = 8,
    N_STREAMED = 3,       /* of those, that are planned again from the disk */
    FINELY_SEARCHED = 64, /* devices; beyond that, the fewest are first sought in whole nodes */
    N_FRUITLESS = 8,      /* counts in a row, after which the search for fewer ends */
};

struct candidate {
    struct layout layout;
    int most_ep;
    double missing_bytes; /* at least */
    double overrun, round_s;
};

struct candidates {
    struct candidate *list;
    size_t count, capacity;
};

static bool accepts(const struct planner *p, const struct layout *l)
{
    return l->pp <= MAX_STAGES && model_check_layout(p->model, l, 0, "", NULL);
}

/* Each with the most sets of experts that it may have, which takes least memory. */
static struct candidates list_layouts(const struct planner *p, int n_devices)
{
    struct candidates all = {0};
    for (int pp = 1; pp <= n_devices; pp++) {
        for (int tp = 1; n_devices % pp == 0 && tp <= n_devices / pp; tp++) {
            const int n_stage = n_devices / pp;
            struct layout l = {tp, pp, .ep = 1, .dp = n_stage / tp, .cp = 1};
            if (n_stage % tp || !accepts(p, &l))
                continue;
            l.ep = p->experts_bytes ? n_stage : 1;
            while (l.ep > 1 && (n_stage % l.ep || !accepts(p, &l)))
                l.ep--;
            for (; l.cp <= tp; l.cp++) {
                if (tp % l.cp)
                    continue;
                all.list = xgrow(all.list, &all.capacity, all.count + 1, sizeof *all.list);
                all.list[all.count++] = (struct candidate){l, .most_ep = l.ep};
            }
        }
    }
    return all;
}

bool search_accepts(const struct planner *p, int n_devices)
{
    const struct candidates all = list_layouts(p, n_devices);
    free(all.list);
    return all.count > 0;
}

static void guess(struct planner *p, struct candidate *c, enum duty duty)
{
    const struct forecast f = planner_guess(p, &c->layout, duty);
    c->layout = p->model->layout; /* with its stages, which need not be balanced again */
    c->overrun = forecast_overrun(&f, p->q.load);
    c->round_s = f.round.likely_s;
}

static int compare_numbers(double a, double b)
{
    return (a > b) - (a < b);
}

/* Those that may fit come first, by their times. */
static int compare_candidates(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;
    if (a->missing_bytes > 0 || b->missing_bytes > 0)
        return compare_numbers(a->missing_bytes, b->missing_bytes);
    return a->overrun != b->overrun ? compare_numbers(a->overrun, b->overrun)
                                    : compare_numbers(a->round_s, b->round_s);
}

static void choose_experts(struct planner *p, struct candidate *best, enum duty duty)
{
    guess(p, best, duty);
    struct candidate c = *best;
    while (--c.layout.ep > 0) {
        if (!accepts(p, &c.layout))
            continue;
        guess(p, &c, duty);
        if (compare_candidates(&c, best) < 0)
            *best = c;
    }
}

/* Layouts that differ only in --cp are consecutive, and share their choice of --ep. */
static void choose_all_experts(struct planner *p, struct candidates all)
{
    const struct layout *chosen = NULL;
    for (struct candidate *c = all.list; c < all.list + all.count; c++) {
        if (c->missing_bytes > 0)
            continue;
        if (chosen && chosen->tp == c->layout.tp && chosen->pp == c->layout.pp) {
            const int cp = c->layout.cp;
            c->layout = *chosen;
            c->layout.cp = cp;
        } else {
            choose_experts(p, c, DUTY_BOTH);
            chosen = &c->layout;
        }
    }
}

static struct candidates find_candidates(struct planner *p, int n_devices, enum duty duty)
{
    const struct candidates all = list_layouts(p, n_devices);
    for (struct candidate *c = all.list; c < all.list + all.count; c++)
        c->missing_bytes = planner_least_missing(p, &c->layout, duty);
    return all;
}

static void sort_candidates(struct candidates all)
{
    if (all.count)
        qsort(all.list, all.count, sizeof *all.list, compare_candidates);
}

static int standing(const struct verdict *v)
{
    return v->fits ? 0 : v->holds ? 1 : v->missing_bytes ? 3 : 2;
}

/* Between equals, the simpler comes first. */
static int compare_verdicts(const void *first, const void *second)
{
    const struct verdict *a = first, *b = second;
    const double keys[][2] = {
        {standing(a), standing(b)},
        {a->holds ? a->overrun : (double)a->missing_bytes, b->holds ? b->overrun : (double)b->missing_bytes},
        {a->forecast.round.likely_s, b->forecast.round.likely_s},
        {a->layout.cp, b->layout.cp},
        {a->layout.dp, b->layout.dp},
        {a->layout.pp, b->layout.pp}};
    size_t i = 0;
    while (i + 1 < COUNT_OF(keys) && keys[i][0] == keys[i][1])
        i++;
    return compare_numbers(keys[i][0], keys[i][1]);
}

/* The quickest form of the experts may take more memory than whole ones. */
static struct verdict judge(struct planner *p, const struct candidate *c, enum duty duty)
{
    struct verdict v = planner_judge(p, &c->layout, duty, false);
    if (v.fits || c->layout.ep == c->most_ep)
        return v;
    struct layout whole = v.layout;
    whole.ep = c->most_ep;
    struct verdict other = planner_judge(p, &whole, duty, false);
    const bool is_better = compare_verdicts(&other, &v) < 0;
    verdict_free(is_better ? &v : &other);
    return is_better ? other : v;
}

void verdicts_add(struct verdicts *all, struct verdict v)
{
    all->list = xgrow(all->list, &all->capacity, all->count + 1, sizeof *all->list);
    all->list[all->count++] = v;
}

void verdicts_free(struct verdicts *all)
{
    for (size_t i = 0; i < all->count; i++)
        verdict_free(&all->list[i]);
    free(all->list);
    *all = (struct verdicts){0};
}

struct verdicts search_all(struct planner *p, int n_devices)
{
    const struct candidates candidates = find_candidates(p, n_devices, DUTY_BOTH);
    choose_all_experts(p, candidates);
    sort_candidates(candidates);
    struct verdicts all = {0};
    int n_misses = 0;
    for (const struct candidate *c = candidates.list; c < candidates.list + candidates.count; c++)
        if (c->missing_bytes <= 0 || n_misses++ < N_NEAR_MISSES)
            verdicts_add(&all, judge(p, c, DUTY_BOTH));
    free(candidates.list);
    if (all.count == 0)
        return all;
    qsort(all.list, all.count, sizeof *all.list, compare_verdicts);
    const bool tries_disk = !all.list->fits && p->device->piece_bytes;
    for (size_t i = 0; tries_disk && i < MIN(all.count, N_STREAMED); i++) {
        const struct layout layout = all.list[i].layout;
        verdict_free(&all.list[i]);
        all.list[i] = planner_judge(p, &layout, DUTY_BOTH, true);
    }
    qsort(all.list, all.count, sizeof *all.list, compare_verdicts);
    return all;
}

/* It ranks them with whole experts, and tries other forms only for those that come near. */
bool search_best(struct planner *p, int n_devices, enum duty duty, struct verdict *out)
{
    static const double NEAR_OVERRUN = 1.5;
    int n_too_slow = 0;
    const struct candidates all = find_candidates(p, n_devices, duty);
    for (struct candidate *c = all.list; c < all.list + all.count; c++)
        if (c->missing_bytes <= 0)
            guess(p, c, duty);
    sort_candidates(all);
    bool found = false;
    for (size_t i = 0;
         !found && i < all.count && all.list[i].missing_bytes <= 0 && all.list[i].overrun < NEAR_OVERRUN;
         i++) {
        choose_experts(p, &all.list[i], duty);
        if (all.list[i].overrun > 1 && ++n_too_slow == N_NEAR_MISSES)
            break;
        if (all.list[i].overrun > 1)
            continue;
        *out = judge(p, &all.list[i], duty);
        found = verdict_meets_limits(out);
        if (!found)
            verdict_free(out);
    }
    free(all.list);
    return found;
}

/* The steps grow with the count: to whole nodes, and then to at most a quarter of it. */
static int next_count(const struct planner *p, int n_devices)
{
    int step = n_devices < FINELY_SEARCHED ? 1 : p->q.hardware.node_devices;
    while (n_devices >= FINELY_SEARCHED && 8 * step <= n_devices)
        step *= 2;
    return (n_devices / step + 1) * step;
}

static bool works_on(struct planner *p, int n_devices, struct verdict *best, bool has_best)
{
    struct verdict v;
    if (!search_best(p, n_devices, DUTY_BOTH, &v))
        return false;
    if (has_best)
        verdict_free(best);
    *best = v;
    return true;
}

/* Doubling finds a count that works. Each count above its half is then tried, since some divide better than
 * larger ones. Where that took strides, it then works down through what the last one passed over. */
bool search_fewest(struct planner *p, int least, struct verdict *out)
{
    const int most = p->q.hardware.is_local ? MAX(1, p->q.hardware.n_domains) : MAX_RANKS;
    int enough = 1;
    while (enough < least || !works_on(p, MIN(enough, most), out, false)) {
        if (enough >= most)
            return false;
        enough *= 2;
    }
    int too_few = MAX(least - 1, enough / 2);
    for (int n = too_few + 1; n < MIN(enough, most) && !works_on(p, n, out, true); n = next_count(p, n))
        too_few = n;
    for (int n = layout_ranks(&out->layout) - 1;
         n > MAX(too_few, layout_ranks(&out->layout) - 1 - N_FRUITLESS); n--)
        works_on(p, n, out, true);
    return true;
}

static double handover_seconds(const struct planner *p, const struct budget *b)
{
    const struct hardware *h = &p->q.hardware;
    const double size_bytes = (double)b->page_bytes * p->q.load.prompt / PAGE_TOKENS + (double)b->slot_bytes;
    return size_bytes / fmin(DRIVER_BYTES_PER_S, h->tiers[h->n_tiers - 1].bytes_per_s * h->efficiency.links);
}

static int compare_pools(const void *first, const void *second)
{
    const struct pools *a = first, *b = second;
    return compare_numbers(a->forecast.round.likely_s, b->forecast.round.likely_s);
}

static bool may_fit(struct planner *p, int n_devices, enum duty duty)
{
    const struct candidates all = list_layouts(p, n_devices);
    bool may = false;
    for (size_t i = 0; !may && i < all.count; i++)
        may = planner_least_missing(p, &all.list[i].layout, duty) <= 0;
    free(all.list);
    return may;
}

int search_pools(struct planner *p, int n_devices, struct pools out[MAX_SPLITS])
{
    const int node = p->q.hardware.node_devices;
    int count = 0;
    int n_before = 0;
    const int stride = n_devices > 2 * FINELY_SEARCHED ? 2 : 1;
    for (int eighths = stride; eighths <= MAX_SPLITS && !p->q.hardware.is_local; eighths += stride) {
        const int n_prefill = (int)lround(n_devices * eighths / 8.0 / node) * node;
        struct pools *pools = &out[count];
        if (n_prefill == n_before || n_prefill >= n_devices || !may_fit(p, n_prefill, DUTY_PREFILL))
            continue;
        n_before = n_prefill;
        if (!search_best(p, n_devices - n_prefill, DUTY_DECODE, &pools->decode))
            continue;
        if (!search_best(p, n_prefill, DUTY_PREFILL, &pools->prefill)) {
            verdict_free(&pools->decode);
            continue;
        }
        pools->handover_s = handover_seconds(p, &pools->decode.allotment.budget);
        pools->forecast =
            forecast_pools(&pools->prefill.forecast, &pools->decode.forecast, pools->handover_s, p->q.load);
        count++;
    }
    qsort(out, (size_t)count, sizeof *out, compare_pools);
    return count;
}
