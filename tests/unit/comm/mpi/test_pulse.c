#include "base/clock.h"
#include "comm/mpi/pulse.h"
#include "support/check.h"

enum { N_RANKS = 3, NOW_S = 100, TIMEOUT_S = 20, LONG_AGO_S = NOW_S - TIMEOUT_S };

static struct vitals doing(enum activity activity, int awaited)
{
    return (struct vitals){{.activity = activity, .awaited = awaited}, NOW_S, LONG_AGO_S};
}

static void expect(const struct vitals *ranks, enum finding finding, int rank)
{
    const struct verdict v = judge_ranks(ranks, N_RANKS, NOW_S, TIMEOUT_S);
    assert_int_equal(v.finding, finding);
    assert_int_equal(v.rank, rank);
}

static void rest_is_no_fault_but_silence_is(void **state)
{
    (void)state;
    struct vitals ranks[] = {{.pulse.activity = RANK_ABSENT}, doing(RANK_STARTING, -1), doing(RANK_IDLE, -1)};
    ranks[2].heard_s = LONG_AGO_S + 1;
    expect(ranks, FOUND_NOTHING, 0);
    ranks[2].heard_s = LONG_AGO_S;
    expect(ranks, FOUND_SILENT, 2);
    ranks[1].heard_s = LONG_AGO_S - 1;
    expect(ranks, FOUND_SILENT, 1);
}

static void anyones_progress_excuses_all(void **state)
{
    (void)state;
    struct vitals ranks[] = {doing(RANK_WAITING, 2), doing(RANK_BUSY, -1), doing(RANK_IDLE, -1)};
    expect(ranks, FOUND_STUCK, 1);
    ranks[2].advanced_s++;
    expect(ranks, FOUND_NOTHING, 0);
}

static void waiting_is_followed_to_its_end(void **state)
{
    (void)state;
    struct vitals ranks[] = {doing(RANK_WAITING, 2), doing(RANK_IDLE, -1), doing(RANK_WAITING, 1)};
    expect(ranks, FOUND_AWAITED, 1);
    ranks[1] = doing(RANK_WAITING, 2);
    const struct verdict v = judge_ranks(ranks, N_RANKS, NOW_S, TIMEOUT_S);
    assert_int_equal(v.finding, FOUND_AWAITED);
    assert_int_equal(v.rank * v.waiter, 1 * 2); /* the two of the circle */
}

static void a_rank_that_is_falling_silent_is_not_blamed_on_others(void **state)
{
    (void)state;
    struct vitals ranks[] = {doing(RANK_BUSY, -1), doing(RANK_WAITING, 0), doing(RANK_WAITING, 1)};
    ranks[1].heard_s = LONG_AGO_S + 1;
    expect(ranks, FOUND_NOTHING, 0);
}

static void a_suspension_counts_for_two_periods(void **state)
{
    (void)state;
    const struct timespec nap = {.tv_nsec = 20000000};
    struct waking_clock clock = {0};
    assert_true(waking_seconds(&clock, 0.001) == 0);
    nanosleep(&nap, NULL);
    assert_true(waking_seconds(&clock, 0.001) == 0.002);
    nanosleep(&nap, NULL);
    assert_true(waking_seconds(&clock, 1000) >= 0.02);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rest_is_no_fault_but_silence_is),
        cmocka_unit_test(anyones_progress_excuses_all),
        cmocka_unit_test(waiting_is_followed_to_its_end),
        cmocka_unit_test(a_rank_that_is_falling_silent_is_not_blamed_on_others),
        cmocka_unit_test(a_suspension_counts_for_two_periods),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
