/* Choosing each token's experts. */
#include <math.h>

#include "backend/cpu/streaming/streamer.h"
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
    const struct experts_op *next = ((const struct route_op *)op)->chosen_for;
    /* With other data groups, most tokens are yet to arrive. */
    if (call->streamer && next && next->places.data.size <= 1 && logits.n_rows > 0)
        streamer_send_for_experts(call, next, experts_here(next), next->experts);
}
