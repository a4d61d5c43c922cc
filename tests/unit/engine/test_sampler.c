#include <float.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "engine/sampler.h"
#include "support/check.h"

enum { VOCAB = 6, N_DRAWS = 20000 };

/* A temperature, a top-p, and then any other fields. */
#define SETTINGS(t, ...) ((struct sampling){.temperature = (t), .top_p = __VA_ARGS__})

/* In hundredths. */
static const double SHARES[VOCAB] = {10, 40, 5, 25, 20, 0};

static int32_t choose(struct sampler *s, const float logits[VOCAB])
{
    float copy[VOCAB];
    struct scored_token scratch[VOCAB];
    memcpy(copy, logits, sizeof copy);
    return sampler_choose(s, copy, scratch);
}

/* Draws from logits that give `shares`. The counts must be in proportion to `want`, within five deviations.
 */
static void check_draws(struct sampling settings, const double shares[VOCAB], const double want[VOCAB])
{
    float logits[VOCAB];
    double total = 0;
    for (int id = 0; id < VOCAB; id++) {
        logits[id] = (float)log(shares[id]) + 100;
        total += want[id];
    }
    settings.repetition_penalty = 1;
    struct sampler s;
    sampler_init(&s, settings, VOCAB, NULL, 0);
    int counts[VOCAB] = {0};
    for (int i = 0; i < N_DRAWS; i++)
        counts[choose(&s, logits)]++;
    for (int id = 0; id < VOCAB; id++) {
        const double p = want[id] / total;
        assert_close(counts[id], N_DRAWS * p, 5 * sqrt(N_DRAWS * p * (1 - p)));
    }
    sampler_free(&s);
}

/* Choices from the same logits, as digits, after a prompt of ids 0 and 0. */
static void check_choices(struct sampling settings, const float logits[VOCAB], const char *want)
{
    struct sampler s;
    sampler_init(&s, settings, VOCAB, (int32_t[]){0, 0}, 2);
    for (; *want; want++)
        assert_int_equal(choose(&s, logits), *want - '0');
    sampler_free(&s);
}

static void temperature_is_a_power_of_the_probabilities(void **state)
{
    (void)state;
    const float temperatures[] = {0.5F, 1, 2};
    for (size_t i = 0; i < COUNT_OF(temperatures); i++) {
        double want[VOCAB];
        for (int id = 0; id < VOCAB; id++)
            want[id] = pow(SHARES[id], 1 / temperatures[i]);
        check_draws(SETTINGS(temperatures[i], 1), SHARES, want);
    }
}

static void each_filter_keeps_what_it_is_defined_to(void **state)
{
    (void)state;
    const double one[VOCAB] = {0, 40};
    const double two[VOCAB] = {0, 40, 0, 25};
    const double three[VOCAB] = {0, 40, 0, 25, 20};
    check_draws(SETTINGS(1, 1, .top_k = 1), SHARES, one);
    check_draws(SETTINGS(1, 1, .top_k = 3), SHARES, three);
    check_draws(SETTINGS(1, 1, .top_k = 1000), SHARES, SHARES);
    check_draws(SETTINGS(1, 0), SHARES, one);
    check_draws(SETTINGS(1, 0.64F), SHARES, two);
    check_draws(SETTINGS(1, 0.66F), SHARES, three);
    check_draws(SETTINGS(1, 1, .min_p = 0.49F), SHARES, three);
    check_draws(SETTINGS(1, 1, .min_p = 0.51F), SHARES, two);
    check_draws(SETTINGS(1, 1, .min_p = 1), SHARES, one);
}

static void each_filter_sees_what_the_one_before_left(void **state)
{
    (void)state;
    /* 65 of 85 is enough for top-p; 65 of 100 would not be. */
    check_draws(SETTINGS(1, 0.75F, .top_k = 3), SHARES, (double[VOCAB]){0, 40, 0, 25});
    /* Squared, the best is 1600 of 2750. */
    check_draws(SETTINGS(0.5F, 0.55F), SHARES, (double[VOCAB]){0, 1});
    /* After min-p, the best alone would be enough for top-p. */
    check_draws(SETTINGS(1, 0.6F, .min_p = 0.6F), SHARES, (double[VOCAB]){0, 40, 0, 25});
}

static void equal_logits_rank_by_the_lower_id(void **state)
{
    (void)state;
    const double tied[VOCAB] = {1, 5, 5, 1, 5, 5};
    check_draws(SETTINGS(0, 1), tied, (double[VOCAB]){0, 1});
    check_draws(SETTINGS(1, 1, .top_k = 3), tied, (double[VOCAB]){0, 1, 1, 0, 1});
    check_draws(SETTINGS(1, 0.4F), tied, (double[VOCAB]){0, 1, 1});
}

/* These two have the same probability in f32. */
static void a_top_k_of_one_is_greedy_for_the_closest_logits(void **state)
{
    (void)state;
    const float logits[VOCAB] = {0.01F, nextafterf(0.01F, 1)};
    check_choices(SETTINGS(1, 1, .top_k = 1, .repetition_penalty = 1), logits, "1");
}

static void a_tiny_temperature_is_greedy(void **state)
{
    (void)state;
    const float temperatures[] = {0, FLT_TRUE_MIN, 1e-30F, 1e-5F, 1e-3F};
    for (size_t i = 0; i < COUNT_OF(temperatures); i++)
        check_draws(SETTINGS(temperatures[i], 1), SHARES, (double[VOCAB]){0, 1});
}

static void a_bias_adds_to_a_logit_before_the_temperature(void **state)
{
    (void)state;
    const struct scored_token biases[] = {{1, -INFINITY}, {2, logf(6)}, {5, 100}};
    check_draws(SETTINGS(0.5F, 1, .biases = biases, .n_biases = 3), SHARES,
                (double[VOCAB]){100, 0, 900, 625, 400});
}

static void penalties_follow_their_definitions(void **state)
{
    (void)state;
    const float positive[VOCAB] = {5, 3.5F, 2.2F};
    const float negative[VOCAB] = {-2, -3, -5, -9, -9, -9};
    check_choices(SETTINGS(0, 1, .repetition_penalty = 1, .presence_penalty = 2), positive, "01000");
    check_choices(SETTINGS(0, 1, .repetition_penalty = 1, .frequency_penalty = 1), positive, "0010120");
    check_choices(SETTINGS(0, 1, .repetition_penalty = 2), positive, "1000");
    check_choices(SETTINGS(0, 1, .repetition_penalty = 2), negative, "1000");
}

static uint64_t draws_of_seed(uint64_t seed)
{
    struct sampler s;
    sampler_init(&s, SETTINGS(1, 1, .repetition_penalty = 1, .seed = seed), VOCAB, NULL, 0);
    uint64_t digits = 0;
    for (int i = 0; i < 24; i++)
        digits = digits * VOCAB + (uint64_t)choose(&s, (float[VOCAB]){0});
    sampler_free(&s);
    return digits;
}

static void a_seed_repeats_and_its_neighbours_are_independent(void **state)
{
    (void)state;
    int last_draws[VOCAB] = {0};
    for (uint64_t seed = 0; seed < 600; seed++) {
        assert_int_equal(draws_of_seed(seed), draws_of_seed(seed));
        assert_int_not_equal(draws_of_seed(seed), draws_of_seed(seed + 1));
        assert_int_not_equal(draws_of_seed(seed), draws_of_seed(seed + (1ULL << 32)));
        last_draws[draws_of_seed(seed) % VOCAB]++;
    }
    for (int id = 0; id < VOCAB; id++)
        assert_in_range(last_draws[id], 55, 145);
}

static void forbidding_every_token_is_reported(void **state)
{
    (void)state;
    const float none[VOCAB] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY, -INFINITY, -INFINITY};
    struct sampler s;
    sampler_init(&s, SETTINGS(1, 1, .repetition_penalty = 2), VOCAB, NULL, 0);
    assert_int_equal(choose(&s, none), -1);
    sampler_free(&s);
}

static void logits_are_checked_normalised_and_ranked(void **state)
{
    (void)state;
    assert_true(logits_are_finite((float[]){FLT_MAX, -FLT_MAX, -0.0F, FLT_TRUE_MIN}, 4));
    const float bad[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(logits_are_finite((float[]){1, 2, bad[i]}, 3));

    const float logits[] = {998, 1000, -INFINITY, 999, 1000};
    assert_close(logits_normalizer(logits, 5), 1000 + log(2 + exp(-1) + exp(-2)), 1e-6);
    const struct scored_token want[] = {{1, 1000}, {4, 1000}, {3, 999}, {0, 998}, {2, -INFINITY}};
    for (int k = 1; k <= 5; k++) {
        struct scored_token top[5];
        logits_top(top, k, logits, 5);
        assert_memory_equal(top, want, k * sizeof *top);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_is_a_power_of_the_probabilities),
        cmocka_unit_test(each_filter_keeps_what_it_is_defined_to),
        cmocka_unit_test(each_filter_sees_what_the_one_before_left),
        cmocka_unit_test(equal_logits_rank_by_the_lower_id),
        cmocka_unit_test(a_top_k_of_one_is_greedy_for_the_closest_logits),
        cmocka_unit_test(a_tiny_temperature_is_greedy),
        cmocka_unit_test(a_bias_adds_to_a_logit_before_the_temperature),
        cmocka_unit_test(penalties_follow_their_definitions),
        cmocka_unit_test(a_seed_repeats_and_its_neighbours_are_independent),
        cmocka_unit_test(forbidding_every_token_is_reported),
        cmocka_unit_test(logits_are_checked_normalised_and_ranked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
