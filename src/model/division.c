/* Dividing a model among ranks: which layouts it allows, and where its stages end. All of it is read from
 * the weight table. */
#include <math.h>

#include "base/alloc.h"
#include "model/model.h"

enum { N_SUGGESTIONS = 3 };

struct limits {
    int most_tp;
    const char *counted; /* what there are only so many of */
    int n_layers, n_experts, expert_width;
    int n_ranks; /* that are given; or 0 */
    const char *ranks_noun;
};

static void limit_by_cut(struct limits *l, struct cut cut, int length, int least_granule)
{
    if (cut.rule == CUT_EXPERT_CHANNELS)
        l->expert_width = length;
    int most = length / least_granule;
    const char *counted = "pieces to its narrowest matrix";
    if (cut.rule == CUT_HEADS && length / cut.n_heads % least_granule) {
        most = 1;
    } else if (cut.rule == CUT_HEADS) {
        most = cut.n_heads;
        counted = "attention heads";
    }
    if ((cut.rule == CUT_HEADS || cut.rule == CUT_CHANNELS) && most < l->most_tp) {
        l->most_tp = most;
        l->counted = counted;
    }
}

static struct limits limits_of(const struct model *m, int n_ranks, const char *ranks_noun)
{
    struct limits l = {
        .most_tp = INT32_MAX, .n_layers = m->n_layers, .n_ranks = n_ranks, .ranks_noun = ranks_noun};
    for (const struct weight_entry *e = m->weights.entries; e < m->weights.entries + m->weights.count; e++) {
        limit_by_cut(&l, e->spec.outputs, e->spec.n_outputs, 1);
        limit_by_cut(&l, e->spec.inputs, e->spec.n_inputs, e->shape.type == DTYPE_U8 ? MXFP4_RUN : 1);
        l.n_experts = MAX(l.n_experts, e->spec.n_experts);
    }
    return l;
}

/* Returns why the layout cannot be, or NULL. */
static const char *find_fault(const struct limits *l, const struct layout *y, int *number, const char **noun)
{
    const int stage_ranks = y->tp * y->dp;
    const struct place place = {.n_expert_ranks = MAX(1, stage_ranks / y->ep)};
    const int n_slices = place_experts(l->n_experts, l->expert_width, &place).n_slices;
    const struct {
        bool holds;
        const char *text;
        int number;
        const char *noun;
    } faults[] = {
        {y->tp > l->most_tp, "--tp needs one for each rank, but the model has only", l->most_tp, l->counted},
        {y->pp > l->n_layers, "--pp needs one for each stage, but the model has only", l->n_layers, "layers"},
        {y->ep > MAX(1, l->n_experts), "--ep needs one for each set, but the model has", l->n_experts,
         "experts"},
        {y->tp % y->cp != 0, "--cp adds no ranks, and must divide --tp, which is", y->tp, ""},
        {stage_ranks % y->ep != 0, "--ep adds no ranks, and must divide --tp times --dp, which is",
         stage_ranks, ""},
        {l->n_experts && stage_ranks / n_slices > l->n_experts,
         "the experts are too few and too narrow to share among the", stage_ranks, "ranks of a stage"},
        {layout_ranks(y) > MAX_RANKS, "a replica has at most", MAX_RANKS, "ranks"},
        {l->n_ranks && layout_ranks(y) != l->n_ranks, "--tp times --pp times --dp must come to the",
         l->n_ranks, l->ranks_noun},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        if (faults[i].holds) {
            *number = faults[i].number;
            *noun = faults[i].noun;
            return faults[i].text;
        }
    }
    return NULL;
}

static double apart(int a, int b)
{
    return fabs(log((double)a / b));
}

static int nearest_divisor(int n, int wanted, int most)
{
    int best = 1;
    for (int d = 2; d <= MIN(n, most); d++)
        if (n % d == 0 && apart(d, wanted) < apart(best, wanted))
            best = d;
    return best;
}

/* Another number of ranks needs other hardware, and a flag that was not given is a larger change than a new
 * value. Between equals, tensor parallelism comes first and data parallelism last. */
static double distance(const struct layout *a, const struct layout *wanted)
{
    return 1.1 * apart(layout_ranks(a), layout_ranks(wanted)) + apart(a->tp, wanted->tp) +
           1.01 * apart(a->pp, wanted->pp) + 1.02 * apart(a->dp, wanted->dp) +
           3 * (apart(a->ep, wanted->ep) + apart(a->cp, wanted->cp));
}

struct suggestions {
    struct layout_text texts[N_SUGGESTIONS];
    double distances[N_SUGGESTIONS];
    int count;
};

static void suggest(struct suggestions *s, const struct layout *y, double own_distance)
{
    int at = s->count;
    for (; at > 0 && s->distances[at - 1] > own_distance; at--) {
        if (at < N_SUGGESTIONS) {
            s->texts[at] = s->texts[at - 1];
            s->distances[at] = s->distances[at - 1];
        }
    }
    if (at == N_SUGGESTIONS)
        return;
    s->texts[at] = layout_flags(y);
    s->distances[at] = own_distance;
    s->count = MIN(s->count + 1, N_SUGGESTIONS);
}

static struct suggestions nearest_layouts(const struct limits *l, const struct layout *wanted)
{
    struct suggestions s = {0};
    struct layout y = ONE_RANK;
    for (y.tp = 1; y.tp <= MIN(l->most_tp, MAX_RANKS); y.tp++) {
        y.cp = nearest_divisor(y.tp, wanted->cp, y.tp);
        for (y.dp = 1; y.tp * y.dp <= MAX_RANKS; y.dp++) {
            y.ep = nearest_divisor(y.tp * y.dp, wanted->ep, l->n_experts);
            for (y.pp = 1; y.pp <= MAX_STAGES && layout_ranks(&y) <= MAX_RANKS; y.pp++)
                if (!find_fault(l, &y, &(int){0}, &(const char *){NULL}))
                    suggest(&s, &y, distance(&y, wanted));
        }
    }
    return s;
}

bool model_check_layout(const struct model *m, const struct layout *layout, int n_ranks,
                        const char *ranks_noun, struct error *err)
{
    const struct limits limits = limits_of(m, n_ranks, ranks_noun);
    int number;
    const char *noun;
    const char *fault = find_fault(&limits, layout, &number, &noun);
    if (!fault || !err)
        return !fault;
    const struct suggestions near = nearest_layouts(&limits, layout);
    struct buffer list = {0};
    for (int i = 0; i < near.count; i++)
        buffer_printf(&list, "%s%s", i ? "; " : "the nearest layouts that work are: ", near.texts[i].text);
    error_set(err, ERR_USAGE, "the layout (%s) is impossible: %s %d%s%s; %s", layout_flags(layout).text,
              fault, number, *noun ? " " : "", noun,
              near.count ? list.data : "no layout of so many ranks works");
    buffer_free(&list);
    return false;
}

/* ends[i] is the bytes of the layers before i, and of what goes with the first and the last. */
static double *sum_layer_bytes(const struct model *m)
{
    double *ends = xcalloc((size_t)m->n_layers + 1, sizeof *ends);
    for (const struct weight_entry *e = m->weights.entries; e < m->weights.entries + m->weights.count; e++) {
        const double size_bytes = (double)weight_source_bytes(&e->shape);
        if (e->owner != OWNER_LAST_STAGE)
            ends[1 + MAX(0, e->owner)] += size_bytes;
        if (e->owner == OWNER_LAST_STAGE || e->owner == OWNER_BOTH_ENDS)
            ends[m->n_layers] += size_bytes;
    }
    for (int i = 0; i < m->n_layers; i++)
        ends[i + 1] += ends[i];
    return ends;
}

/* Finds the cuts with the least sum of squares of the stages' bytes. */
static void balance_stages(const struct model *m, struct layout *layout)
{
    const size_t n = (size_t)m->n_layers + 1;
    double *ends = sum_layer_bytes(m);
    struct best {
        double cost; /* of the stages up to this one, if it ends here */
        int first;
    } *best = xcalloc(layout->pp * n, sizeof *best);
    for (int end = 1; end <= m->n_layers; end++)
        best[end].cost = ends[end] * ends[end];
    for (int stage = 1; stage < layout->pp; stage++) {
        for (int end = stage + 1; end <= m->n_layers; end++) {
            for (int first = stage; first < end; first++) {
                const double cost = best[(stage - 1) * n + first].cost + pow(ends[end] - ends[first], 2);
                if (first == stage || cost < best[stage * n + end].cost)
                    best[stage * n + end] = (struct best){cost, first};
            }
        }
    }
    for (int stage = layout->pp - 1, end = m->n_layers; stage >= 0; end -= layout->stage_layers[stage--])
        layout->stage_layers[stage] = end - best[stage * n + end].first;
    free(best);
    free(ends);
}

bool model_divide(struct model *m, const struct layout *layout, int n_ranks, struct error *err)
{
    if (!model_check_layout(m, layout, n_ranks, "ranks that mpirun started", err))
        return false;
    int n_given = 0;
    for (int stage = 0; stage < layout->pp; stage++)
        n_given += layout->stage_layers[stage];
    if (n_given && n_given != m->n_layers)
        return error_set(err, ERR_USAGE, "--stage-layers comes to %d layers, but the model has %d", n_given,
                         m->n_layers);
    m->layout = *layout;
    if (!n_given)
        balance_stages(m, &m->layout);
    model_take_place(m, 0);
    return true;
}

uint64_t model_take_place(struct model *m, int rank)
{
    m->place = layout_place(&m->layout, rank);
    return weights_select(&m->weights, &m->place);
}
