/* MoeGatingTopK: each token's experts and their weights. */
#include "common.h"

#include <math.h>

enum { SOFTMAX, SIGMOID, ROOT_OF_SOFTPLUS };

struct gating {
    const struct tensor *x, *bias, *weights, *experts, *scores;
    int64_t k, n_kept_groups, n_groups, activation;
    bool by_best_two, renormalises, returns_scores;
    float scale, epsilon;
};

static void activate(const struct gating *a, float *x, int64_t n)
{
    float max, sum = a->activation == SOFTMAX ? exponentiate(x, n, &max) : 1;
    for (int64_t i = 0; i < n; i++) {
        if (a->activation == SOFTMAX)
            x[i] /= sum;
        else
            x[i] = a->activation == SIGMOID ? sigmoid(x[i]) : sqrtf(softplus(x[i]));
    }
}

static void drop_groups(const struct gating *a, struct ranked *experts, int64_t n, struct ranked *groups)
{
    int64_t size = n / a->n_groups;
    for (int32_t g = 0; g < a->n_groups; g++) {
        struct ranked *members = experts + g * size;
        sort_ranked(members, size);
        groups[g] = (struct ranked){members[0].score + (a->by_best_two ? members[1].score : 0), g};
    }
    sort_ranked(groups, a->n_groups);
    for (int64_t g = a->n_kept_groups; g < a->n_groups; g++)
        for (int64_t i = 0; i < size; i++)
            experts[groups[g].index * size + i].score = -INFINITY;
}

static bool run(struct op *op, const void *arguments)
{
    const struct gating *a = arguments;
    int64_t n_tokens = a->x->dims[0], n = a->x->dims[1], *experts = scratch_zeros(op, n_tokens * a->k);
    float *scores = tensor_floats_copy(op, a->x), *weights = scratch_floats(op, n_tokens * a->k);
    const float *bias = a->bias ? tensor_floats(op, a->bias) : NULL;
    struct ranked *ranked = op_scratch(op, (n + a->n_groups) * sizeof *ranked);
    for (int64_t t = 0; t < n_tokens; t++) {
        float *score = scores + t * n, sum = 0;
        activate(a, score, n);
        for (int32_t i = 0; i < n; i++)
            ranked[i] = (struct ranked){score[i] + (bias ? bias[i] : 0), i};
        if (a->n_groups > 1)
            drop_groups(a, ranked, n, ranked + n);
        sort_ranked(ranked, n);
        for (int64_t j = 0; j < a->k; j++)
            sum += score[ranked[j].index];
        for (int64_t j = 0; j < a->k; j++) {
            experts[t * a->k + j] = ranked[j].index;
            weights[t * a->k + j] =
                a->scale * score[ranked[j].index] / (a->renormalises ? sum + a->epsilon : 1);
        }
    }
    tensor_write(a->weights, weights);
    tensor_write_ints(a->experts, experts);
    if (a->returns_scores)
        tensor_write(a->scores, scores);
    else
        tensor_fill(a->scores, NAN);
    return true;
}

EXPORT int aclnnMoeGatingTopKGetWorkspaceSize(const struct tensor *x, const struct tensor *bias, int64_t k,
                                              int64_t n_kept_groups, int64_t n_groups, int64_t group_mode,
                                              int64_t renorm, int64_t activation, bool returns_scores,
                                              double scale, double epsilon, const struct tensor *weights,
                                              const struct tensor *experts, const struct tensor *scores,
                                              PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnMoeGatingTopK", run, sizeof(struct gating));
    struct gating *a = op_arguments(op);
    *a = (struct gating){.k = k,
                         .n_kept_groups = n_kept_groups,
                         .n_groups = n_groups,
                         .activation = activation,
                         .by_best_two = group_mode,
                         .renormalises = activation != SOFTMAX || renorm,
                         .returns_scores = returns_scores,
                         .scale = scale,
                         .epsilon = epsilon};
    a->x = op_tensor(op, "x", x, FLOATS, INPUT | NOT_EMPTY);
    a->bias = op_optional(op, "bias", bias, ONLY(a->x->type));
    a->weights = op_output(op, "yOut", weights, ONLY(a->x->type));
    a->experts = op_output(op, "expertIdxOut", experts, ONLY(I32));
    a->scores = op_output(op, "outOut", scores, ONLY(F32)); /* even when it is not asked for */
    int64_t n_tokens = tensor_dim(a->x, 0), n = tensor_dim(a->x, 1);
    require_shape(op, ERR_TILING, a->x, DIMS(-1, -1));
    require_range(op, ERR_TILING, "the number of experts in x", n, 1, 2048);
    require_range(op, ERR_TILING, "groupSelectMode", group_mode, 0, 1);
    require_range(op, ERR_TILING, "renorm", renorm, 0, 1);
    require_range(op, ERR_TILING, "normType", activation, 0,
                  standin_chip() == CHIP_950 ? ROOT_OF_SOFTPLUS : SIGMOID);
    require_range(op, ERR_TILING, "groupCount", n_groups, 1, n);
    require_range(op, ERR_TILING, "kGroup", n_kept_groups, 1, n_groups);
    if (require_multiple(op, ERR_TILING, "the number of experts in x", n, n_groups)) {
        REQUIRE(op, ERR_TILING, n / n_groups > group_mode && round_up(n / n_groups, 32) * n_groups <= 2048,
                "groupCount leaves too few experts in a group");
        require_range(op, ERR_TILING, "k", k, 1, n / n_groups * n_kept_groups);
    }
    require_shape(op, ERR_TILING, a->bias, DIMS(n));
    require_shape(op, ERR_TILING, a->weights, DIMS(n_tokens, k));
    require_shape(op, ERR_TILING, a->experts, DIMS(n_tokens, k));
    require_shape(op, ERR_TILING, a->scores, DIMS(n_tokens, n));
    op_workspace(op, tensor_bytes(a->scores));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnMoeGatingTopK)
