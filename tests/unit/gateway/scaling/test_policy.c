/* The scaling policy on a fake clock, over a pool whose replicas take ten minutes to start. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/random.h"
#include "gateway/scaling/policy.h"
#include "support/check.h"

enum {
    MINUTE = 60,
    HOUR = 3600,
    START = 10 * MINUTE,
    START_TIMEOUT = 30 * MINUTE,
    SEATS = 8,
    CACHE = 100000,
    MOST = 64
};

struct world {
    struct scaling_rules rules;
    struct pool_policy policy;
    double now_s;
    int n_ready, n_starting;
    int n_canaries; /* of the ready */
    struct {
        double began_s;
        bool hangs;
    } starting[MOST];

    double n_requests, held_tokens;
    double n_fitting;   /* requests that a replica runs before any waits */
    double slow_beyond; /* requests on each replica; 0 if latency never suffers */
    bool is_always_slow, is_refusing, is_asked, has_platform, is_rolling_out;
    int n_hanging, n_failing; /* of the next starts */

    int n_starts, n_stops, n_changes, peak;
    double start_times_s[MOST];
};

static struct world world_of(int n_ready)
{
    return (struct world){.rules = {.min = 1,
                                    .max = 20,
                                    .queue = 2,
                                    .cache = 0.75,
                                    .grow_after_s = 30,
                                    .shrink_after_s = 600,
                                    .retry_after_s = 10},
                          .now_s = 5000,
                          .n_ready = n_ready,
                          .n_fitting = SEATS};
}

static void start(struct world *w)
{
    w->start_times_s[w->n_starts++ % MOST] = w->now_s;
    policy_count_launch(&w->policy, &w->rules, w->now_s);
    if (w->n_failing-- > 0) {
        policy_count_failed_start(&w->policy, &w->rules, w->now_s, w->now_s);
        return;
    }
    w->starting[w->n_starting].began_s = w->now_s;
    w->starting[w->n_starting++].hangs = w->n_hanging-- > 0;
}

static void finish_starts(struct world *w)
{
    for (int i = w->n_starting; i-- > 0;) {
        if (w->now_s - w->starting[i].began_s < (w->starting[i].hangs ? START_TIMEOUT : START))
            continue;
        if (w->starting[i].hangs) {
            policy_count_failed_start(&w->policy, &w->rules, w->starting[i].began_s, w->now_s);
        } else {
            policy_count_start(&w->policy, START);
            w->n_ready++;
        }
        w->starting[i] = w->starting[--w->n_starting];
    }
}

static void pass(struct world *w, int seconds)
{
    for (int second = 0; second < seconds; second++) {
        w->now_s++;
        finish_starts(w);
        const bool is_slow =
            w->is_always_slow || (w->slow_beyond > 0 && w->n_requests > w->slow_beyond * w->n_ready);
        if (w->n_requests > 0)
            policy_count_request(
                &w->policy, &w->rules,
                &(struct served_request){w->now_s - 5, is_slow ? 9 : 0.5, -1, w->is_refusing});
        const struct pool_view view = {.n_ready = w->n_ready,
                                       .n_coming = w->n_starting,
                                       .n_requests = w->n_requests,
                                       .n_waiting = fmax(w->n_requests - w->n_fitting * w->n_ready, 0),
                                       .held_tokens = w->held_tokens,
                                       .n_seats = w->n_ready ? SEATS : 0,
                                       .cache_tokens = w->n_ready ? CACHE : 0,
                                       .is_asked = w->is_asked,
                                       .has_launcher = !w->has_platform,
                                       .is_rolling_out = w->is_rolling_out,
                                       .n_own = w->n_ready + w->n_starting - w->n_canaries,
                                       .n_stoppable = w->has_platform ? 0 : w->n_ready + w->n_starting};
        w->n_changes += policy_observe(&w->policy, &w->rules, &view, w->now_s);
        w->peak = MAX(w->peak, w->policy.wanted);
        for (int s = 0; s < N_SIGNALS; s++)
            assert_true(isfinite(w->policy.needs[s]));
        const enum scaling_move move = policy_move(&w->policy, &view, w->now_s);
        if (move == MOVE_START)
            start(w);
        w->n_stops += move == MOVE_STOP;
        if (move == MOVE_STOP)
            --*(w->n_starting ? &w->n_starting : &w->n_ready);
    }
}

static void test_an_idle_pool_shrinks_to_its_minimum_but_not_at_once(void **state)
{
    (void)state;
    struct world w = world_of(9);
    w.rules.min = 2;
    w.rules.first_token_s = w.rules.between_tokens_s = 1; /* whose averages stay empty */
    pass(&w, 590);
    assert_int_equal(w.n_ready, 9);
    pass(&w, MINUTE);
    assert_int_equal(w.n_ready, 2);
    pass(&w, 5 * HOUR);
    assert_int_equal(w.n_stops, 7);
}

static void test_the_last_latency_does_not_outlive_the_traffic(void **state)
{
    (void)state;
    struct world w = world_of(2);
    w.rules.first_token_s = 2;
    w.rules.max = 4;
    w.is_always_slow = true;
    w.n_requests = 6;
    pass(&w, HOUR);
    assert_int_equal(w.n_ready, 4);
    w.n_requests = 0;
    pass(&w, 25 * MINUTE);
    assert_int_equal(w.n_ready, 1);
}

static void test_a_pool_of_none_wakes_and_stays_while_it_has_any_request(void **state)
{
    (void)state;
    struct world w = world_of(0);
    w.rules.min = 0;
    pass(&w, HOUR);
    assert_int_equal(w.n_starts, 0);
    w.is_asked = true;
    pass(&w, START + 5);
    assert_int_equal(w.n_ready, 1);
    w.is_asked = false;
    for (int i = 0; i < 12; i++) { /* each is over before any view has seen it */
        policy_count_request(&w.policy, &w.rules, &(struct served_request){w.now_s, 0.01, 0.01, false});
        pass(&w, 5 * MINUTE);
    }
    assert_int_equal(w.n_stops, 0);
    pass(&w, 10 * MINUTE);
    assert_int_equal(w.n_ready, 0);
}

static void test_each_signal_grows_a_pool_by_itself(void **state)
{
    (void)state;
    struct world worlds[N_SIGNALS];
    for (int s = 0; s < N_SIGNALS; s++) {
        worlds[s] = world_of(2);
        worlds[s].n_requests = 7;
        worlds[s].rules.first_token_s = 2;
        pass(&worlds[s], 20 * MINUTE);
        assert_int_equal(worlds[s].policy.wanted, 2);
    }
    worlds[SIGNAL_REQUESTS].n_requests = 14;
    worlds[SIGNAL_CACHE].held_tokens = 1.7 * CACHE;
    worlds[SIGNAL_QUEUE].n_fitting = 1;
    worlds[SIGNAL_LATENCY].slow_beyond = 3;
    worlds[SIGNAL_REFUSALS].is_refusing = true;
    const char *const words[] = {"open requests", "cache", "queue", "latency", "refuses"};
    for (int s = 0; s < N_SIGNALS; s++) {
        pass(&worlds[s], MINUTE);
        assert_int_equal(worlds[s].policy.wanted, 3);
        assert_non_null(strstr(worlds[s].policy.reason, words[s]));
    }
}

static void test_a_slow_request_on_an_idle_replica_starts_nothing(void **state)
{
    (void)state;
    struct world w = world_of(1);
    w.rules.first_token_s = 2;
    w.is_always_slow = true;
    w.n_requests = 1;
    pass(&w, HOUR);
    assert_int_equal(w.n_starts, 0);
}

static void test_a_burst_starts_nothing(void **state)
{
    (void)state;
    struct world w = world_of(1);
    for (int i = 0; i < 50; i++) {
        w.n_requests = 200;
        pass(&w, 6);
        w.n_requests = 2;
        pass(&w, 67);
    }
    assert_int_equal(w.n_starts, 0);
}

static void test_a_backlog_during_a_slow_start_orders_no_more(void **state)
{
    (void)state;
    struct world w = world_of(2);
    for (int i = 0; i < START; i++) {
        w.n_requests = 30 + i;
        pass(&w, 1);
    }
    assert_int_equal(w.n_starts, 2);
}

static void test_a_steady_rise_is_met_in_time(void **state)
{
    (void)state;
    struct world w = world_of(6);
    w.rules.start_s = START;
    for (int i = 0; i < HOUR; i++) {
        w.n_requests = 28 + 0.9 * i / MINUTE;
        pass(&w, 1);
        if (i > 25 * MINUTE)
            assert_true(w.n_requests <= 0.75 * SEATS * w.n_ready + 3); /* a start late, it would be 9 over */
    }
    assert_in_range(w.peak, 14, 16);
}

static void test_a_stuck_start_freezes_nothing(void **state)
{
    (void)state;
    struct world w = world_of(2);
    w.n_hanging = 1;
    w.n_requests = 16;
    pass(&w, 2 * MINUTE);
    assert_int_equal(w.n_starting, 1);
    w.n_requests = 22; /* it still grows */
    pass(&w, START + MINUTE);
    assert_int_equal(w.n_ready, 3);
    assert_int_equal(w.n_starting, 1);
    pass(&w, START_TIMEOUT); /* the stuck one times out, and another takes its place */
    assert_int_equal(w.n_ready, 4);
    assert_int_equal(w.n_starts, 3);

    w.n_hanging = 1;
    w.n_requests = 28;
    pass(&w, MINUTE);
    assert_int_equal(w.n_starting, 1);
    w.n_requests = 0; /* it still shrinks, before that one has timed out */
    pass(&w, 25 * MINUTE);
    assert_int_equal(w.n_ready + w.n_starting, 1);
}

static void test_failed_starts_are_tried_ever_more_seldom(void **state)
{
    (void)state;
    struct world w = world_of(0);
    w.rules.min = 3;
    w.n_failing = 9;
    pass(&w, 2 * HOUR);
    const double waits_s[] = {10, 20, 40, 80, 160, 320, 640, 640, 640};
    for (size_t i = 0; i < COUNT_OF(waits_s); i++)
        assert_close(w.start_times_s[i + 1] - w.start_times_s[i], waits_s[i], 1);
    assert_close(w.start_times_s[11] - w.start_times_s[9], START, 2); /* a success ends the wait */
    assert_int_equal(w.n_ready, 3);
}

/* The one that was started last. */
static void die(struct world *w)
{
    w->n_ready--;
    policy_count_death(&w->policy, &w->rules, w->n_starts ? w->start_times_s[(w->n_starts - 1) % MOST] : 0,
                       w->now_s);
}

static void test_a_dead_replica_is_replaced_at_once_unless_they_keep_dying(void **state)
{
    (void)state;
    struct world w = world_of(1);
    const double waits_s[] = {1, 10, 20, 40};
    pass(&w, MINUTE);
    for (size_t i = 0; i < COUNT_OF(waits_s); i++) {
        const double died_s = w.now_s;
        die(&w);
        pass(&w, START + MINUTE);
        assert_close(w.start_times_s[i] - died_s, waits_s[i], 0.5);
    }
    pass(&w, 2 * HOUR);
    die(&w);
    pass(&w, 1);
    assert_int_equal(w.n_starting, 1);
}

static void test_faults_that_strike_many_at_once_count_as_one(void **state)
{
    (void)state;
    struct world w = world_of(8);
    w.rules.min = w.n_hanging = 8;
    pass(&w, MINUTE);
    while (w.n_ready)
        die(&w);
    pass(&w, 8);
    assert_int_equal(w.n_starts, 8);
    pass(&w, START_TIMEOUT + 4);
    assert_int_equal(w.n_starts, 9);
}

/* Requests arrive at random and last a minute, so their number wanders about its mean. */
static void test_noisy_load_does_not_flap(void **state)
{
    (void)state;
    struct random random = {11};
    for (int mean = 4; mean <= 60; mean += 4) {
        struct world w = world_of(mean / 6 + 1);
        w.n_requests = mean;
        for (int i = 0; i < 13 * HOUR; i++) {
            if (i == HOUR)
                w.n_stops = 0;
            w.n_requests += (random_unit(&random) < mean / 60.0) - (random_unit(&random) < w.n_requests / 60);
            pass(&w, 1);
        }
        assert_in_range(w.n_stops, 0, 4);
        assert_in_range(w.peak, 1, mean / 6 + 5);
    }
}

/* At 3 replicas all is well, and their seats alone would say that 2 are plenty. */
static void test_a_pool_does_not_shrink_back_into_its_trouble(void **state)
{
    (void)state;
    struct world w = world_of(2);
    w.rules.first_token_s = 2;
    w.slow_beyond = 3;
    w.n_requests = 8;
    pass(&w, 2 * HOUR);
    assert_int_equal(w.n_starts, 1);
    assert_int_equal(w.n_stops, 0);
    w.n_requests = 5;
    pass(&w, 15 * MINUTE);
    assert_int_equal(w.n_ready, 2);
}

static void test_a_platform_is_told_what_it_has_at_first_but_its_surge_is_not_followed(void **state)
{
    (void)state;
    struct world w = world_of(0);
    w.has_platform = true;
    w.n_requests = 27;
    pass(&w, 2);
    w.n_ready = 5; /* found through DNS after a restart */
    pass(&w, 1);
    assert_int_equal(w.policy.wanted, 5);
    pass(&w, HOUR);
    w.n_ready = 6;
    pass(&w, HOUR);
    assert_int_equal(w.policy.wanted, 5);
    assert_int_equal(w.n_starts + w.n_stops, 0);
}

static void test_during_a_rollout_it_only_grows_under_load_and_replaces_the_dead(void **state)
{
    (void)state;
    struct world w = world_of(3);
    w.n_requests = 16;
    pass(&w, MINUTE);
    w.is_rolling_out = true;
    w.n_ready = 2; /* the rollout is about to start its successor */
    pass(&w, MINUTE);
    w.n_ready = 4;
    w.n_canaries = 1;
    pass(&w, HOUR);
    assert_int_equal(w.n_starts + w.n_stops, 0);
    die(&w);
    w.n_requests = 22;
    pass(&w, MINUTE);
    assert_int_equal(w.n_starts, 2);
}

static void test_a_death_that_a_rollback_makes_up_for_is_not_made_up_for_twice(void **state)
{
    (void)state;
    struct world w = world_of(2);
    pass(&w, MINUTE);
    w.is_rolling_out = true;
    die(&w);
    w.starting[w.n_starting++].began_s = w.now_s;
    pass(&w, 1);
    w.is_rolling_out = false;
    pass(&w, MINUTE);
    assert_int_equal(w.n_starts + w.n_stops, 0);
    assert_int_equal(w.peak, 2);
}

static void test_a_restart_during_a_rollout_neither_grows_nor_shrinks_the_pool(void **state)
{
    (void)state;
    for (int n_requests = 0; n_requests <= 16; n_requests += 16) {
        struct world w = world_of(4);
        w.n_canaries = 1;
        w.n_requests = n_requests;
        w.is_rolling_out = true;
        pass(&w, MINUTE);
        w.n_ready = 3;
        w.n_canaries = 0;
        w.is_rolling_out = false;
        pass(&w, MINUTE);
        assert_int_equal(w.n_starts + w.n_stops, 0);
    }
}

static void test_limits_hold_and_change(void **state)
{
    (void)state;
    struct world w = world_of(1);
    w.rules.max = 5;
    w.n_requests = 1000;
    pass(&w, HOUR);
    assert_int_equal(w.peak, 5);
    w.rules.max = 3;
    pass(&w, 5);
    assert_int_equal(w.n_ready, 3);
}

static void test_the_cheapest_to_lose_goes_first(void **state)
{
    (void)state;
    struct spare_replica spares[] = {
        {.began_s = 9},
        {.began_s = 8}, /* nearer to being ready */
        {.is_ready = true, .cached_tokens = 100},
        {.is_ready = true, .cached_tokens = 100, .n_requests = 1},
        {.is_ready = true, .cached_tokens = 900},
        {.is_ready = true, .held_tokens = 600},
        {.is_ready = true, .is_last_of_version = true},
    };
    for (size_t i = 0; i + 1 < COUNT_OF(spares); i++) {
        assert_int_equal(policy_cheapest(spares + i, COUNT_OF(spares) - i), 0);
        assert_int_equal(policy_cheapest((struct spare_replica[]){spares[i + 1], spares[i]}, 2), 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_idle_pool_shrinks_to_its_minimum_but_not_at_once),
        cmocka_unit_test(test_the_last_latency_does_not_outlive_the_traffic),
        cmocka_unit_test(test_a_pool_of_none_wakes_and_stays_while_it_has_any_request),
        cmocka_unit_test(test_each_signal_grows_a_pool_by_itself),
        cmocka_unit_test(test_a_slow_request_on_an_idle_replica_starts_nothing),
        cmocka_unit_test(test_a_burst_starts_nothing),
        cmocka_unit_test(test_a_backlog_during_a_slow_start_orders_no_more),
        cmocka_unit_test(test_a_steady_rise_is_met_in_time),
        cmocka_unit_test(test_a_stuck_start_freezes_nothing),
        cmocka_unit_test(test_failed_starts_are_tried_ever_more_seldom),
        cmocka_unit_test(test_a_dead_replica_is_replaced_at_once_unless_they_keep_dying),
        cmocka_unit_test(test_noisy_load_does_not_flap),
        cmocka_unit_test(test_a_pool_does_not_shrink_back_into_its_trouble),
        cmocka_unit_test(test_a_platform_is_told_what_it_has_at_first_but_its_surge_is_not_followed),
        cmocka_unit_test(test_during_a_rollout_it_only_grows_under_load_and_replaces_the_dead),
        cmocka_unit_test(test_faults_that_strike_many_at_once_count_as_one),
        cmocka_unit_test(test_a_death_that_a_rollback_makes_up_for_is_not_made_up_for_twice),
        cmocka_unit_test(test_a_restart_during_a_rollout_neither_grows_nor_shrinks_the_pool),
        cmocka_unit_test(test_limits_hold_and_change),
        cmocka_unit_test(test_the_cheapest_to_lose_goes_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
