#include <math.h>

#include "base/alloc.h"
#include "base/random.h"
#include "support/check.h"
#include "support/rig.h"
#include "support/scores.h"

enum { MAX_CHOICES = 1024 };

struct choices {
    int32_t experts[MAX_CHOICES];
    float weights[MAX_CHOICES];
};

/* On the narrowest settings, which must leave the bias alone. */
static struct choices route(const float *logits, const float *bias, int n_rows, int n_experts, int k,
                            struct routing routing)
{
    struct rig rig = rig_open((struct device_options){PRECISION_FAST, QUANTIZE_Q4, .n_threads = 3});
    const struct tensor experts = rig_tensor(&rig, DTYPE_I32, n_rows, k, NULL);
    const struct tensor weights = rig_tensor(&rig, DTYPE_F32, n_rows, k, NULL);
    op_route(&rig.stream, .experts = experts, .weights = weights,
             .logits = rig_tensor(&rig, DTYPE_F32, n_rows, n_experts, logits),
             .bias = rig_vector(&rig, bias, n_experts), .routing = routing);
    struct choices c;
    rig_read(&rig, c.experts, experts);
    rig_read(&rig, c.weights, weights);
    rig_close(&rig);
    return c;
}

/* All these biases would round to one BF16 value, and the probabilities differ no more than they do. */
static void biases_close_to_seven_decide_the_choice_but_not_the_weights(void **state)
{
    (void)state;
    enum { N_ROWS = 20, N_EXPERTS = 896, K = 16 };
    static float logits[N_ROWS][N_EXPERTS];
    float bias[N_EXPERTS];
    struct random random = {1};
    for (int e = 0; e < N_EXPERTS; e++) {
        bias[e] = 7 + 0.01F * random_signed(&random);
        for (int row = 0; row < N_ROWS; row++)
            logits[row][e] = 0.04F * random_signed(&random);
    }
    const struct routing routing = {1, 1, .renormalize = true, .scale = 2.5F};
    const struct choices c = route(logits[0], bias, N_ROWS, N_EXPERTS, K, routing);

    for (size_t row = 0; row < N_ROWS; row++) {
        float p[N_EXPERTS];
        float scores[N_EXPERTS];
        for (int e = 0; e < N_EXPERTS; e++) {
            p[e] = 1 / (1 + expf(-logits[row][e]));
            scores[e] = p[e] + bias[e];
        }
        const int32_t *chosen = c.experts + row * K;
        assert_best(chosen, K, scores, N_EXPERTS);
        double sum = 0;
        for (int i = 0; i < K; i++)
            sum += p[chosen[i]];
        for (int i = 0; i < K; i++)
            assert_close(c.weights[row * K + i], 2.5 * p[chosen[i]] / sum, 1e-6);
    }
}

static void ties_go_to_the_lower_expert(void **state)
{
    (void)state;
    const float bias[] = {0, 7, 7, 0, 7, 7};
    const struct choices c = route((float[6]){0}, bias, 1, 6, 3, (struct routing){1, 1, .scale = 1});
    assert_memory_equal(c.experts, ((int32_t[]){1, 2, 4}), 3 * sizeof(int32_t));
    assert_close(c.weights[0], 0.5, 0);
}

static void a_group_is_judged_by_its_two_best(void **state)
{
    (void)state;
    const float bias[] = {9, 0, 0, 1, 6, 5, 4.5F, 4.5F, 4.5F, 7, 0, 3};
    const struct choices c = route((float[12]){0}, bias, 1, 12, 4, (struct routing){4, 2, .scale = 1});
    assert_memory_equal(c.experts, ((int32_t[]){4, 5, 9, 11}), 4 * sizeof(int32_t));
}

static void a_softmax_router_bears_large_logits(void **state)
{
    (void)state;
    const float logits[] = {1000, 998, 1001, -1000};
    const struct choices c =
        route(logits, (float[4]){0}, 1, 4, 2, (struct routing){1, 1, .softmax = true, .scale = 1});
    assert_memory_equal(c.experts, ((int32_t[]){0, 2}), 2 * sizeof(int32_t));
    assert_close(c.weights[1], 1 / (1 + exp(-1) + exp(-3)), 1e-6);
}

/* The ids index the weights, so they must be sound whatever a broken sequence feeds in. */
static void nan_logits_still_choose_distinct_experts(void **state)
{
    (void)state;
    const float logits[] = {NAN, -NAN, INFINITY, NAN, -INFINITY, -NAN};
    const struct choices c = route(logits, (float[6]){0}, 1, 6, 3, (struct routing){3, 2, .scale = 1});
    for (int i = 0; i < 3; i++)
        assert_in_range(c.experts[i], i ? c.experts[i - 1] + 1 : 0, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(biases_close_to_seven_decide_the_choice_but_not_the_weights),
        cmocka_unit_test(ties_go_to_the_lower_expert),
        cmocka_unit_test(a_group_is_judged_by_its_two_best),
        cmocka_unit_test(a_softmax_router_bears_large_logits),
        cmocka_unit_test(nan_logits_still_choose_distinct_experts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
