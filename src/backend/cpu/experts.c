/* A mixture of experts: choosing them, and running each on all of its tokens at once. */
#include <math.h>

#include "backend/cpu/products.h"
#include "backend/cpu/top_k.h"

static void to_probabilities(float *p, const float *logits, int n, bool softmax)
{
    float largest = -INFINITY;
    for (int e = 0; e < n; e++)
        largest = MAX(largest, logits[e]);
    float sum = 0;
    for (int e = 0; e < n; e++)
        sum += p[e] = softmax ? expf(logits[e] - largest) : 1 / (1 + expf(-logits[e]));
    for (int e = 0; softmax && e < n; e++)
        p[e] /= sum;
}

/* Moves the experts of the best groups to the front, and returns their number. */
static int keep_best_groups(ranked *experts, ranked *groups, int n_experts, struct routing routing)
{
    const int size = n_experts / routing.n_groups;
    for (int g = 0; g < routing.n_groups; g++) {
        ranked *members = experts + (size_t)g * size;
        select_best(members, size, MIN(size, 2));
        groups[g] = rank(ranked_score(members[0]) + (size > 1 ? ranked_score(members[1]) : 0), g);
    }
    select_best(groups, routing.n_groups, routing.n_best_groups);
    sort_by_index(groups, routing.n_best_groups);
    for (int i = 0; i < routing.n_best_groups; i++)
        memmove(experts + (size_t)i * size, experts + (size_t)ranked_index(groups[i]) * size,
                size * sizeof *experts);
    return routing.n_best_groups * size;
}

static void route_row(const struct row_job *job, int row, int worker)
{
    const struct route_op *op = job->op;
    const int n_experts = op->logits.width;
    const int k = op->experts.width;
    ranked *experts = area_of(*(const struct worker_areas *)job->extra, worker);
    ranked *groups = experts + n_experts;
    float *p = (float *)(groups + n_experts);

    to_probabilities(p, f32_row(op->logits, row), n_experts, op->routing.softmax);
    for (int e = 0; e < n_experts; e++)
        experts[e] = rank(p[e] + vector_values(op->bias)[e], e);
    const bool grouped = op->routing.n_groups > op->routing.n_best_groups;
    select_best(experts, grouped ? keep_best_groups(experts, groups, n_experts, op->routing) : n_experts, k);
    sort_by_index(experts, k);

    float sum = 0;
    for (int i = 0; i < k; i++)
        sum += p[ranked_index(experts[i])];
    const float scale = op->routing.scale / (op->routing.renormalize ? sum + 1e-20F : 1);
    for (int i = 0; i < k; i++) {
        i32_row(op->experts, row)[i] = ranked_index(experts[i]);
        f32_row(op->weights, row)[i] = p[ranked_index(experts[i])] * scale;
    }
}

void cpu_route(struct call *call, const void *op)
{
    const struct tensor logits = ((const struct route_op *)op)->logits;
    const struct worker_areas areas =
        call_take_each(call, (size_t)logits.width, 2 * sizeof(ranked) + sizeof(float));
    call_each_row(call, route_row, op, &areas, logits.n_rows, (size_t)logits.width * 32);
}

/* A pair is a token with one of its experts. Pairs are sorted by expert. */
struct pairs {
    int n_experts;
    int32_t *ends;   /* for each expert, of its pairs */
    int32_t *tokens; /* for each pair */
    int32_t *places; /* [token][choice]: the pair */
    struct tensor inner, results;
};

static struct tensor take_tensor(struct call *call, int n_rows, int width)
{
    return (struct tensor){.memory = call_take(call, (size_t)n_rows * width, sizeof(float)),
                           .stride = (size_t)width,
                           .n_rows = n_rows,
                           .width = width};
}

static void sort_pairs(const struct pairs *pairs, struct tensor chosen)
{
    memset(pairs->ends, 0, pairs->n_experts * sizeof *pairs->ends);
    for (int token = 0; token < chosen.n_rows; token++)
        for (int i = 0; i < chosen.width; i++)
            pairs->ends[i32_row(chosen, token)[i]]++;
    for (int e = 0, start = 0; e < pairs->n_experts; e++) {
        const int count = pairs->ends[e];
        pairs->ends[e] = start; /* it moves to the end as the pairs are placed */
        start += count;
    }
    for (int token = 0; token < chosen.n_rows; token++) {
        for (int i = 0; i < chosen.width; i++) {
            const int32_t place = pairs->ends[i32_row(chosen, token)[i]]++;
            pairs->tokens[place] = token;
            pairs->places[token * chosen.width + i] = place;
        }
    }
}

/* Lists a copy of `pattern` for each expert that has tokens, and returns their number. */
static int list_products(struct product *products, struct product pattern, const struct pairs *pairs,
                         struct tensor y)
{
    int count = 0;
    for (int e = 0, start = 0; e < pairs->n_experts; start = pairs->ends[e++]) {
        pattern.matrix = e;
        pattern.first_row = start;
        pattern.n_rows = pairs->ends[e] - start;
        pattern.y = f32_row(y, start);
        pattern.y_stride = y.stride;
        if (pattern.n_rows)
            products[count++] = pattern;
    }
    return count;
}

static void combine_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct experts_op *op = job->op;
    const struct pairs *pairs = job->extra;
    const int k = op->experts.width;
    for (int i = 0; i < k; i++)
        (i ? job->vector->add_scaled
           : job->vector->scale)(f32_row(op->y, row), f32_row(pairs->results, pairs->places[row * k + i]),
                                 f32_row(op->weights, row)[i], op->y.width);
}

void cpu_experts(struct call *call, const void *record)
{
    const struct experts_op *op = record;
    const int n_experts = op->gate->count;
    const int n_pairs = op->experts.n_rows * op->experts.width;
    struct pairs pairs = {.n_experts = n_experts};
    pairs.ends = call_take(call, (size_t)n_experts, sizeof(int32_t));
    pairs.tokens = call_take(call, (size_t)n_pairs, sizeof(int32_t));
    pairs.places = call_take(call, (size_t)n_pairs, sizeof(int32_t));
    pairs.inner = take_tensor(call, n_pairs, op->gate->n_outputs);
    pairs.results = take_tensor(call, n_pairs, op->down->n_outputs);
    struct inputs outer = {0};
    struct inputs inner = {0};
    const struct factor gate = {inputs_add(call, &outer, op->gate, op->x, pairs.tokens, n_pairs),
                                {.matrix = op->gate}};
    const struct factor up = {inputs_add(call, &outer, op->up, op->x, pairs.tokens, n_pairs),
                              {.matrix = op->up}};
    const struct factor down = {inputs_add(call, &inner, op->down, pairs.inner, NULL, n_pairs),
                                {.matrix = op->down}};
    struct product *products = call_take(call, (size_t)n_experts, sizeof *products);
    const struct worker_areas areas = products_areas(call);
    if (call_is_measuring(call))
        return;

    sort_pairs(&pairs, op->experts);
    inputs_prepare(call, &outer);
    const struct product gated = {.factors = {gate, up}, .activation = op->activation};
    products_run(call, areas, products, list_products(products, gated, &pairs, pairs.inner));
    inputs_prepare(call, &inner);
    products_run(call, areas, products,
                 list_products(products, (struct product){.factors = {down}}, &pairs, pairs.results));
    call_each_row(call, combine_row, op, &pairs, op->y.n_rows, (size_t)op->y.width * op->experts.width);
}
