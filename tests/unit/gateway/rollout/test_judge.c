#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/random.h"
#include "gateway/rollout/judge.h"
#include "support/check.h"

struct bench {
    struct judge judge;
    struct rollout_settings settings;
    struct random random;
    double now_s;
};

static int set_up(void **state)
{
    struct bench *b = *state = xcalloc(1, sizeof *b);
    b->settings = rollout_settings_default();
    return 0;
}

static int tear_down(void **state)
{
    free(*state);
    return 0;
}

/* What the same version would do on either side. */
static struct request_outcome answer(int64_t prompt, int64_t cached, int n_beside)
{
    return (struct request_outcome){.status = 200,
                                    .is_new = cached == 0,
                                    .prompt_tokens = prompt,
                                    .cached_tokens = cached,
                                    .generated_tokens = 51,
                                    .n_beside = n_beside,
                                    .first_token_s =
                                        (0.02 + (double)(prompt - cached) / 1000) * (1 + n_beside),
                                    .generation_s = 1 + n_beside};
}

static void add(struct bench *b, enum side side, struct request_outcome o)
{
    o.ended_s = b->now_s += 0.1;
    o.started_s += o.ended_s;
    judge_add_request(&b->judge, &b->settings, side, &o);
}

static struct request_outcome ending(enum blame blame, int status, double waited_s)
{
    return (struct request_outcome){.blame = blame,
                                    .status = status,
                                    .is_new = true,
                                    .started_s = -waited_s,
                                    .first_token_s = -1,
                                    .generation_s = -1,
                                    .prompt_tokens = 100,
                                    .cached_tokens = -1};
}

#define assert_verdict(b, measure, want) \
    assert_int_equal(judge_verdict(&(b)->judge, &(b)->settings, measure), want)

static double value_of(const struct bench *b, enum measure measure)
{
    return judge_finding(&b->judge, &b->settings, measure).value;
}

/* Rare large values are where a test that assumes a bell curve goes wrong. */
static void a_tally_keeps_its_risk_however_often_it_is_asked(void **state)
{
    struct bench *b = *state;
    const struct tally_terms terms = {1, 0.1};
    int n_wrong = 0, n_right = 0;
    for (int run = 0; run < 400; run++) {
        struct tally_sums t = {0};
        bool is_wrong = false;
        for (int i = 0; i < 1000; i++) {
            tally_add(&t, terms, random_unit(&b->random) < 0.05 ? -0.95 : 0.05);
            is_wrong |= tally_shows_above(&t, terms, 0);
        }
        n_wrong += is_wrong;
        n_right += tally_low(&t, terms) > -0.06 && tally_high(&t, terms) < 0.06;
    }
    assert_in_range(n_wrong, 1, 40);
    assert_in_range(n_right, 380, 400);
}

static void a_cold_canary_is_not_blamed_for_its_prompts(void **state)
{
    struct bench *b = *state;
    for (int i = 0; i < 2000; i++) {
        const int64_t prompt = 500 + random_below(&b->random, 8000);
        add(b, SIDE_STABLE, answer(prompt, i % 5 ? prompt - 50 : 0, 0));
        if (i % 10 == 0)
            add(b, SIDE_CANARY, answer(2000 + random_below(&b->random, 8000), 0, 0));
    }
    assert_verdict(b, MEASURE_FIRST_TOKEN, VERDICT_GOOD);
    assert_close(value_of(b, MEASURE_FIRST_TOKEN), 1, 0.05);
}

static void load_neither_condemns_nor_excuses(void **state)
{
    struct bench *b = *state;
    for (int i = 0; i < 300; i++) {
        add(b, SIDE_STABLE, answer(100, 0, random_below(&b->random, 3)));
        add(b, SIDE_CANARY, answer(100, 0, 6 + random_below(&b->random, 6)));
    }
    assert_verdict(b, MEASURE_FIRST_TOKEN, VERDICT_GOOD);
    assert_verdict(b, MEASURE_TOKEN_TIME, VERDICT_GOOD);

    judge_begin_step(&b->judge);
    assert_verdict(b, MEASURE_TOKEN_TIME, VERDICT_UNSURE);
    for (int i = 0; i < 300; i++) {
        struct request_outcome idle = answer(100, 0, 0);
        idle.generation_s *= 2;
        add(b, SIDE_STABLE, answer(100, 0, 3 + random_below(&b->random, 3)));
        add(b, SIDE_CANARY, idle);
    }
    assert_verdict(b, MEASURE_FIRST_TOKEN, VERDICT_GOOD);
    assert_verdict(b, MEASURE_TOKEN_TIME, VERDICT_BAD);
}

static void unlike_or_distant_requests_are_no_evidence(void **state)
{
    struct bench *b = *state;
    for (int i = 0; i < 200; i++) {
        add(b, SIDE_STABLE, answer(9000, 8990, 0));
        add(b, SIDE_CANARY, answer(9000, 0, 0));
    }
    b->now_s += 3600;
    add(b, SIDE_STABLE, answer(9000, 0, 0));
    assert_verdict(b, MEASURE_FIRST_TOKEN, VERDICT_UNSURE);
    assert_true(isnan(value_of(b, MEASURE_FIRST_TOKEN)));
}

static void a_few_endless_requests_do_not_decide(void **state)
{
    struct bench *b = *state;
    for (int i = 0; i < 300; i++) {
        struct request_outcome o = answer(100, 0, 0);
        add(b, SIDE_STABLE, o);
        o.first_token_s *= i % 30 ? 1 : 1e9;
        add(b, SIDE_CANARY, o);
    }
    assert_verdict(b, MEASURE_FIRST_TOKEN, VERDICT_GOOD);
}

static void only_a_workers_own_errors_count(void **state)
{
    struct bench *b = *state;
    for (int i = 0; i < 1000; i++) {
        const bool is_outage = i >= 100 && i < 200;
        add(b, SIDE_CANARY, ending(BLAME_CLIENT, 400, 5));
        add(b, SIDE_CANARY, ending(BLAME_CLIENT, 0, 0.1));
        add(b, SIDE_CANARY, ending(BLAME_LOAD, 429, 5));
        for (int side = 0; side < N_SIDES; side++)
            add(b, side, is_outage ? ending(BLAME_WORKER, 500, 0) : answer(100, 0, 0));
    }
    assert_verdict(b, MEASURE_ERRORS, VERDICT_GOOD);
    assert_close(value_of(b, MEASURE_FIRST_TOKEN), 1, 1e-9);

    judge_begin_step(&b->judge);
    for (int i = 0; i < 25; i++) {
        add(b, SIDE_STABLE, answer(100, 0, 0));
        add(b, SIDE_CANARY, ending(BLAME_WORKER, 500, 0));
        if (i == 2)
            assert_verdict(b, MEASURE_ERRORS, VERDICT_UNSURE);
    }
    assert_verdict(b, MEASURE_ERRORS, VERDICT_BAD);
}

static void a_canary_that_hangs_until_clients_leave_is_slow(void **state)
{
    struct bench *b = *state;
    for (int i = 0; i < 50; i++) {
        add(b, SIDE_STABLE, answer(100, 0, 0));
        add(b, SIDE_CANARY, ending(BLAME_CLIENT, 200, 30));
    }
    assert_verdict(b, MEASURE_FIRST_TOKEN, VERDICT_BAD);
}

static void what_no_worker_reports_is_not_waited_for(void **state)
{
    struct bench *b = *state;
    struct request_outcome whole = answer(100, -1, 0);
    whole.generated_tokens = whole.generation_s = -1;
    add(b, SIDE_STABLE, whole);
    add(b, SIDE_CANARY, whole);
    assert_verdict(b, MEASURE_FIRST_TOKEN, VERDICT_UNSURE);
    assert_verdict(b, MEASURE_TOKEN_TIME, VERDICT_UNMEASURED);
    assert_verdict(b, MEASURE_MEMORY, VERDICT_UNMEASURED);
}

static struct replica reporting(const char *version, enum pool_kind pool, uint64_t own, uint64_t cache)
{
    struct replica r = {.pool = pool,
                        .state = REPLICA_READY,
                        .report = {.memory_bytes = own + cache, .cache_memory_bytes = cache}};
    snprintf(r.version, sizeof r.version, "%s", version);
    return r;
}

static void memory_is_compared_at_equal_cache_fill_in_the_worst_pool(void **state)
{
    (void)state;
    struct replica rs[] = {reporting("old", POOL_DECODE, 100, 20), reporting("new", POOL_DECODE, 100, 500),
                           reporting("old", POOL_PREFILL, 100, 100), reporting("new", POOL_PREFILL, 190, 0),
                           reporting("other", POOL_PREFILL, 900, 0)};
    struct fleet f = {.replicas = (struct replica *[]){rs, rs + 1, rs + 2, rs + 3, rs + 4}, .n_replicas = 2};
    struct memory_reading m = memory_read(&f, "old", "new");
    assert_close(m.bytes[SIDE_CANARY], 120, 0);
    assert_close(m.bytes[SIDE_STABLE], 120, 0);
    f.n_replicas = COUNT_OF(rs);
    m = memory_read(&f, "old", "new");
    assert_close(m.bytes[SIDE_CANARY], 290, 0);
    assert_close(m.bytes[SIDE_STABLE], 200, 0);

    rs[1].report.device_bytes = 80; /* beside a stable version without a device */
    assert_false(memory_read(&f, "old", "new").is_on_device);
    rs[0].report.device_bytes = 70;
    assert_false(memory_read(&f, "old", "new").is_on_device);
    rs[0].report.device_bytes = 50;
    m = memory_read(&f, "old", "new");
    assert_true(m.is_on_device);
    assert_close(m.bytes[SIDE_CANARY] / m.bytes[SIDE_STABLE], 1.6, 1e-12);
}

static void memory_must_stay_over_its_limit(void **state)
{
    struct bench *b = *state;
    for (int second = 0; second < 100; second++) {
        judge_add_memory(&b->judge, &b->settings,
                         (struct memory_reading){.bytes = {100, second % 20 ? 200 : 110}}, 1);
        assert_verdict(b, MEASURE_MEMORY, second % 20 ? VERDICT_UNSURE : VERDICT_GOOD);
    }
    judge_add_memory(&b->judge, &b->settings, (struct memory_reading){.bytes = {100, 200}}, 12);
    assert_verdict(b, MEASURE_MEMORY, VERDICT_BAD);
}

#define ON_BENCH(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BENCH(a_tally_keeps_its_risk_however_often_it_is_asked),
        ON_BENCH(a_cold_canary_is_not_blamed_for_its_prompts),
        ON_BENCH(load_neither_condemns_nor_excuses),
        ON_BENCH(unlike_or_distant_requests_are_no_evidence),
        ON_BENCH(a_few_endless_requests_do_not_decide),
        ON_BENCH(only_a_workers_own_errors_count),
        ON_BENCH(a_canary_that_hangs_until_clients_leave_is_slow),
        ON_BENCH(what_no_worker_reports_is_not_waited_for),
        ON_BENCH(memory_is_compared_at_equal_cache_fill_in_the_worst_pool),
        ON_BENCH(memory_must_stay_over_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
