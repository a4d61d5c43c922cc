#include "plan/planner/stopwatch.h"

#include <math.h>

#include "backend/count/cost.h"
#include "base/alloc.h"

enum { MOST_DEPTHS = 6 /* at which a prompt's steps are priced; their costs are nearly linear in it */ };

/* With its keys and values expanded, latent attention over a prompt takes under a third of the operations. */
static const double EXPANDED_SHARE = 0.25;

struct price {
    double least_memory_s, least_arithmetic_s;
    double memory_s, arithmetic_s; /* likely */
};

struct sums {
    double memory_s, arithmetic_s, links_s; /* at least */
    double likely_s, causes_s[CAUSES][OP_KINDS];
};

struct stopwatch {
    struct model *model;
    const struct device *device;
    const struct speeds *speeds;
    const struct rank_needs *streamed;
    struct backend *counter;
    struct step_tensors tensors;
    int *originals;
    double narrow_per_s, narrowest_per_s; /* the best rates for 8 bits or more; for any */

    /* Of the step that is being timed. */
    struct step_shape shape;
    struct batch_sequence *sequences;
    struct sums *layers; /* of each original, but for the residual stream */
    int layer;
    struct sums *sums; /* to which the latest operator adds; NULL if its original has done so */
    struct step_time time;
    enum op_kind kind;               /* of the latest operator */
    double frequency;                /* of the steps that have it */
    double chosen_share, used_share; /* of the experts: by one token; by the step */
    struct sums stage;
};

static void spend(struct stopwatch *w, enum cause cause, double time_s)
{
    w->sums->causes_s[cause][w->kind] += w->frequency * time_s;
    w->sums->likely_s += w->frequency * time_s;
}

static void add_causes(double sum[CAUSES][OP_KINDS], const struct sums *more)
{
    for (enum cause cause = 0; cause < CAUSES; cause++)
        for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
            sum[cause][kind] += more->causes_s[cause][kind];
}

/* The layer that ends costs what its original did. */
static void enter_layer(struct stopwatch *w, int layer)
{
    if (w->layer != NO_LAYER) {
        const struct sums *ended = &w->layers[w->originals[w->layer]];
        w->stage.memory_s += ended->memory_s;
        w->stage.arithmetic_s += ended->arithmetic_s;
        w->stage.links_s += ended->links_s;
        w->stage.likely_s += ended->likely_s;
        add_causes(w->stage.causes_s, ended);
    }
    w->layer = layer;
    if (layer != NO_LAYER && w->originals[layer] == layer)
        w->layers[layer] = (struct sums){0};
}

static struct price price_of(const struct stopwatch *w, enum op_kind kind, struct op_cost cost)
{
    const struct speeds *s = w->speeds;
    const struct op_speed *speed = &s->ops[kind];
    const bool is_cpu = s->hardware.kind == HARDWARE_CPU;
    struct price p = {.least_memory_s = cost.kept_bytes / s->hardware.bytes_per_s,
                      .memory_s = cost.bytes / s->ceilings.bytes_per_s * speed->memory};
    for (enum arithmetic a = 0; a < ARITHMETICS; a++) {
        if (cost.operations[a] == 0)
            continue;
        p.least_arithmetic_s +=
            cost.operations[a] /
            (is_cpu ? hardware_rate(&s->hardware, (enum hardware_rate)a) : w->narrow_per_s);
        p.arithmetic_s += cost.operations[a] * speed->arithmetic /
                          (op_multiplies(kind) ? s->ceilings.operations_per_s[a] : s->vector_per_s);
    }
    return p;
}

static struct op_cost cost_at(struct stopwatch *w, enum op_kind kind, const void *op, int position)
{
    /* The last rank of a context group has its pages a round later than the first, which has most. */
    position += (w->model->place.context.size - 1) * PAGE_TOKENS;
    for (int i = 0; i < w->shape.n_sequences; i++)
        w->sequences[i] = (struct batch_sequence){.n_rows = w->shape.n_rows, .position = position};
    return op_cost(w->device, kind, op, &(struct op_facts){.sequences = w->sequences});
}

static struct price price_reading(struct stopwatch *w, enum op_kind kind, const void *op)
{
    const struct step_shape *shape = &w->shape;
    const double span = (double)shape->last_position - shape->first_position + shape->n_rows;
    const int n_depths = (int)fmin(MOST_DEPTHS, ceil(span / shape->n_rows));
    struct op_cost mean = {0};
    for (int i = 0; i < n_depths; i++) {
        const double position = shape->first_position + (span * (i + 0.5) / n_depths - shape->n_rows / 2.0);
        const struct op_cost cost = cost_at(w, kind, op, (int)fmax(0, position));
        mean.bytes += cost.bytes / n_depths;
        mean.kept_bytes += cost.kept_bytes / n_depths;
        for (enum arithmetic a = 0; a < ARITHMETICS; a++)
            mean.operations[a] += cost.operations[a] / n_depths;
    }
    struct price p = price_of(w, kind, mean);
    const struct attention_op *attention = op;
    if ((kind == OP_ATTENTION || kind == OP_PARTIAL_ATTENTION) && w->speeds->hardware.kind != HARDWARE_CPU &&
        shape->kind == STEP_PREFILL && attention->keys.width != attention->values.width &&
        !tensor_exists(attention->selection))
        p.least_arithmetic_s *= EXPANDED_SHARE;
    return p;
}

/* The expected largest of so many standard normal draws. */
static double expected_largest(int n)
{
    if (n < 2)
        return 0;
    const double root = sqrt(2 * log(n));
    return root - (log(log(n)) + 1.377) / (2 * root);
}

/* The cost is linear in the experts that are used, and in the rows that they get. */
static struct price price_load(const struct stopwatch *w, const struct experts_op *op, double n_used,
                               double n_rows)
{
    struct op_cost cost = op_cost(w->device, OP_EXPERTS, op, &(struct op_facts){.load = {1, 1, 1, 1}});
    cost.bytes += (n_used - 1) * cost.kept_bytes;
    cost.kept_bytes *= n_used;
    for (enum arithmetic a = 0; a < ARITHMETICS; a++)
        cost.operations[a] *= n_rows;
    if (w->speeds->hardware.kind != HARDWARE_CPU) /* each row is copied out, and its result copied back */
        cost.bytes += 4 * n_rows * op->x.width * sizeof(uint16_t);
    return price_of(w, OP_EXPERTS, cost);
}

/* Tokens choose at random, and the stage waits for the set of experts that they chose most. */
static struct price price_experts(struct stopwatch *w, const struct experts_op *op, struct op_manner manner)
{
    const double n_held = op->gate->count;
    const double n_tokens = (double)op->x.n_rows * w->shape.n_groups;
    const int n_sets = op->places.tensor.size * op->places.data.size / op->places.n_slices;
    const double chosen = w->chosen_share = (double)op->experts.width / op->places.n_experts;
    const double used = w->used_share = 1 - pow(1 - chosen, n_tokens);
    const double luck = expected_largest(n_sets) * sqrt(1 - 1.0 / n_sets);
    const double mean_rows = n_tokens * chosen * n_held;
    const double n_used = fmin(n_held, n_held * used + luck * sqrt(n_held * used * (1 - used)));
    const double n_rows = mean_rows + luck * sqrt(mean_rows * (1 - chosen));
    struct price p = manner.runs_every_expert ? price_load(w, op, n_held, n_held * n_tokens)
                                              : price_load(w, op, n_used, n_rows);
    const double even_share = (double)op->experts.width / n_sets;
    const struct price least = price_load(w, op, even_share, n_tokens * even_share);
    const bool has_4_bits = op->gate->type == DTYPE_U8 && w->speeds->hardware.kind != HARDWARE_CPU;
    p.least_memory_s = least.least_memory_s;
    p.least_arithmetic_s = least.least_arithmetic_s * (has_4_bits ? w->narrow_per_s / w->narrowest_per_s : 1);
    return p;
}

static struct price price_op(struct stopwatch *w, enum op_kind kind, const void *op, struct op_manner manner)
{
    if (kind == OP_EXPERTS)
        return price_experts(w, op, manner);
    if (kind == OP_INDEX_TOPK || kind == OP_INDEX_CANDIDATES || kind == OP_ATTENTION ||
        kind == OP_PARTIAL_ATTENTION)
        return price_reading(w, kind, op);
    return price_of(w, kind, op_cost(w->device, kind, op, &(struct op_facts){0}));
}

static void on_op(void *context, int layer, enum op_kind kind, const void *op)
{
    struct stopwatch *w = context;
    if (layer != w->layer)
        enter_layer(w, layer);
    w->kind = kind;
    w->sums = layer == NO_LAYER || kind == OP_RESIDUAL_MIX ? &w->stage
              : w->originals[layer] == layer               ? &w->layers[layer]
                                                           : NULL;
    if (!w->sums || op_is_collective(kind) || kind == OP_MLA_PROLOG) /* whose parts follow */
        return;
    if (kind == OP_COPY && tensor_exists(((const struct copy_op *)op)->rows)) /* only the output rows go on */
        w->frequency = w->shape.n_outputs / ceil(w->shape.n_outputs);
    const struct op_speed *speed = &w->speeds->ops[kind];
    const struct op_manner manner = op_manner(w->device, kind, op);
    const struct price p = price_op(w, kind, op, manner);
    w->sums->memory_s += w->frequency * p.least_memory_s;
    w->sums->arithmetic_s += w->frequency * p.least_arithmetic_s;
    spend(w, p.memory_s > p.arithmetic_s ? CAUSE_MEMORY : CAUSE_ARITHMETIC,
          overlapped_s(p.memory_s, p.arithmetic_s) * speed->rest[w->shape.kind]);
    const int n_further = w->speeds->is_calibrated ? 0 : manner.n_launches - 1;
    spend(w, CAUSE_LAUNCHES, speed->launch_s + n_further * w->speeds->hardware.efficiency.vector_s);
}

static void on_collective(void *context, struct collective c)
{
    struct stopwatch *w = context;
    const int rank = w->model->place.rank;
    if (!w->sums)
        return;
    if (c.pattern == PATTERN_SEND)
        c.group = (struct rank_group){rank, c.group.first - rank, 2, 0};
    const struct link_time t = collective_time(w->speeds, c);
    w->sums->links_s += w->frequency * t.bound_s;
    spend(w, CAUSE_LINKS, t.likely_s);
}

double assumed_disk_rate(const struct hardware *h)
{
    return h->disk_bytes_per_s > 0 ? h->disk_bytes_per_s : COMMON_DISK_BYTES_PER_S;
}

/* A small step also finds experts in the memory that a large one takes back. */
static void read_disk(struct stopwatch *w)
{
    const struct residency *r = &w->streamed->residency;
    const double rate = assumed_disk_rate(&w->speeds->hardware);
    const bool is_small = w->shape.n_sequences * w->shape.n_rows <= SMALL_STEP_ROWS && w->chosen_share > 0;
    const double experts_bytes =
        is_small ? (double)(w->streamed->token_read_bytes - r->matrices_read_bytes) / w->chosen_share
                 : (double)r->experts_read_bytes;
    w->stage.memory_s = fmax(w->stage.memory_s, (double)r->matrices_read_bytes / rate);
    spend(w, CAUSE_DISK, ((double)r->matrices_read_bytes + experts_bytes * w->used_share) / rate);
}

static void end_stage(struct stopwatch *w)
{
    const double bound_s = fmax(w->stage.memory_s, fmax(w->stage.arithmetic_s, w->stage.links_s));
    struct step_time *t = &w->time;
    t->bound = (struct stage_times){t->bound.all_s + bound_s, fmax(t->bound.slowest_s, bound_s)};
    t->likely = (struct stage_times){t->likely.all_s + w->stage.likely_s,
                                     fmax(t->likely.slowest_s, w->stage.likely_s)};
    add_causes(t->causes_s, &w->stage);
    w->stage = (struct sums){0};
}

struct step_time stopwatch_time(struct stopwatch *w, struct step_shape shape)
{
    struct model *m = w->model;
    const int stage_ranks = m->layout.tp * m->layout.dp;
    w->shape = shape;
    w->time = (struct step_time){0};
    w->sequences = xreallocarray(w->sequences, (size_t)shape.n_sequences, sizeof *w->sequences);
    struct tensor ids = w->tensors.ids;
    struct batch batch = w->tensors.batch;
    batch.most_rows = ids.n_rows = shape.n_sequences * shape.n_rows;
    batch.sequences.n_rows = shape.n_sequences;
    batch.outputs.n_rows = (int)ceil(shape.n_outputs);
    for (int stage = 0; stage < m->layout.pp; stage++) {
        struct stream s = count_stream(w->counter);
        m->place = layout_place(&m->layout, (stage + 1) * stage_ranks - 1);
        batch.context = m->place.context;
        model_forward(&s, m, &batch, ids);
        enter_layer(w, NO_LAYER);
        w->sums = &w->stage;
        w->frequency = 1;
        if (w->streamed)
            read_disk(w);
        end_stage(w);
    }
    /* The driver is as one more stage. Engines for GPUs sample on the device. */
    w->kind = OP_DOWNLOAD;
    if (w->speeds->hardware.kind != HARDWARE_GPU && (layout_ranks(&m->layout) > 1 || w->device->memory_bytes))
        spend(w, CAUSE_LOGITS,
              shape.n_outputs * shape.n_groups * m->vocab_size * sizeof(float) / DRIVER_BYTES_PER_S);
    end_stage(w);
    return w->time;
}

/* A rank has the same shares in every stage, so all stages' weights are loaded at once. */
struct stopwatch *stopwatch_new(struct model *m, const struct device *device, const struct speeds *speeds,
                                const struct rank_needs *streamed)
{
    const struct hardware *h = &speeds->hardware;
    struct stopwatch *w = xmalloc(sizeof *w);
    *w = (struct stopwatch){
        m, device, speeds, streamed, count_backend_new(device), .layer = NO_LAYER, .frequency = 1};
    w->narrow_per_s =
        fmax(hardware_rate(h, RATE_BF16), fmax(hardware_rate(h, RATE_I8), hardware_rate(h, RATE_FP8)));
    w->narrowest_per_s = fmax(w->narrow_per_s, hardware_rate(h, RATE_FP4));

    struct budget b = {.layout = m->layout, .step = {1, 1, 1, 1}, .n_pages = m->layout.cp, .n_slots = 1};
    b.layout.pp = 1;
    b.layout.stage_layers[0] = m->n_layers;
    m->place = layout_place(&b.layout, layout_ranks(&b.layout) - 1);
    struct error cannot_fail;
    weights_select(&m->weights, &m->place);
    weights_load(&m->weights, w->counter, &cannot_fail);
    budget_allocate(&b, m, w->counter, &w->tensors, &cannot_fail);
    w->originals = layer_originals(m);
    w->layers = xreallocarray(NULL, (size_t)m->n_layers, sizeof *w->layers);
    count_observe(w->counter, (struct count_observer){w, .on_op = on_op, .on_collective = on_collective});
    return w;
}

void stopwatch_free(struct stopwatch *w)
{
    backend_close(w->counter);
    free(w->layers);
    free(w->originals);
    free(w->sequences);
    free(w);
}
