#include "base/alloc.h"
#include "engine/policy.h"
#include "engine/snapshot_policy.h"
#include "support/check.h"

static void decodes_go_first_then_the_oldest_prompt_then_the_shortest(void **state)
{
    (void)state;
    struct claim claims[] = {{5000, .rows_to_go = 5000},
                             {0, .rows_to_go = 7},
                             {900, .rows_to_go = 900},
                             {1, 1, .decoding = true},
                             {30, .rows_to_go = 30}};
    policy_share_rows(claims, COUNT_OF(claims), policy_micro_batch(201, 1, 0, 0),
                      (struct pace){0.01, .row_s = 0.0001});
    const int expected[] = {50, 0, 120, 1, 30};
    for (size_t i = 0; i < COUNT_OF(claims); i++)
        assert_int_equal(claims[i].n_rows, expected[i]);
}

static int prompt_rows(struct pace pace, bool beside_decode)
{
    struct claim claims[] = {{100000, .rows_to_go = 100000}, {1, 1, .decoding = true}};
    policy_share_rows(claims, 1 + beside_decode, policy_micro_batch(512, 1, 0, 0), pace);
    return claims[0].n_rows;
}

static struct pace pace_after_step(struct pace pace, int n_decodes, int n_prompt_rows, double elapsed_s)
{
    return pace_after_load(pace, (struct step_load){n_decodes, .n_prompt_rows = n_prompt_rows}, elapsed_s);
}

static void chunks_beside_decodes_follow_the_pace(void **state)
{
    (void)state;
    struct pace pace = pace_after_step((struct pace){0}, 1, 0, 1.0);
    pace = pace_after_step(pace, 1, 64, 1.0 + 64.0 / 32);
    assert_int_equal(prompt_rows(pace, true), 96); /* three decode steps' time */
    assert_int_equal(prompt_rows(pace, false), 512);
    assert_int_equal(prompt_rows(pace_after_step(pace, 1, 0, 100), true), 144); /* after a hiccup */
    for (int i = 0; i < 10; i++) /* as a long context slows each row */
        pace = pace_after_step(pace, 1, 16, 60);
    assert_int_equal(prompt_rows(pace, true), 16);
}

static void the_earliest_arrival_is_never_preempted(void **state)
{
    (void)state;
    const struct standing earliest = {.arrival = 1, .tenant_seats = 2};
    assert_true(policy_preempts_before((struct standing){.arrival = 2, .tenant_seats = 2}, earliest));
    assert_false(policy_preempts_before((struct standing){.arrival = 3, .tenant_seats = 1}, earliest));
}

static void seats_go_to_the_preempted_then_the_smallest_tenant_then_the_smallest_request(void **state)
{
    (void)state;
    const struct standing in_order[] = {
        {9, 5, 5, true}, {8, 0, 0, false}, {6, 2, 0, false}, {7, 2, 0, false}, {1, 2, 1, false}};
    for (size_t a = 0; a < COUNT_OF(in_order); a++)
        for (size_t b = 0; b < COUNT_OF(in_order); b++)
            assert_int_equal(policy_admits_before(in_order[a], in_order[b]), a < b);
}

static void a_long_history_gets_few_marks_with_its_first_and_last_messages_among_them(void **state)
{
    (void)state;
    enum { N_MESSAGES = 10000, LENGTH = 100 };
    static int32_t ends[N_MESSAGES];
    for (int i = 0; i < N_MESSAGES; i++)
        ends[i] = (i + 1) * LENGTH;
    struct snapshot_mark marks[MAX_PROMPT_MARKS];
    const int count =
        snapshot_marks(marks, (struct prompt_outline){N_MESSAGES * LENGTH + 10, 0, 0, ends, N_MESSAGES, 0});
    assert_in_range(count, 10, 20);
    assert_int_equal(marks[0].length, N_MESSAGES * LENGTH);
    assert_int_equal(marks[1].length, (N_MESSAGES - 1) * LENGTH);
    assert_int_equal(marks[count - 1].length, LENGTH);
}

static void worth_falls_with_age_and_rises_with_the_gap_and_with_forks(void **state)
{
    (void)state;
    const double usual = snapshot_worth(SNAPSHOT_MESSAGE, 1, 500, 1);
    assert_true(snapshot_worth(SNAPSHOT_MESSAGE, 1, 500, 2) < usual);
    assert_true(snapshot_worth(SNAPSHOT_MESSAGE, 1, 900, 1) > usual);
    assert_true(snapshot_worth(SNAPSHOT_MESSAGE, 2, 500, 1) > usual);
}

static int chosen(struct offer a, struct offer b)
{
    return policy_choose_group((struct offer[]){a, b}, 2, 0);
}

static void a_prompt_goes_to_its_prefix_unless_that_group_is_too_crowded(void **state)
{
    (void)state;
    const struct offer empty = {.n_new_tokens = 12100};
    assert_int_equal(chosen(empty, (struct offer){.n_new_tokens = 100, .n_sequences = 8}), 1);
    assert_int_equal(
        chosen(empty, (struct offer){.n_new_tokens = 100, .n_due_tokens = 1 << 20, .is_full = true}), 1);
    assert_int_equal(chosen(empty, (struct offer){.n_new_tokens = 100, .n_sequences = 16}), 0);
    assert_int_equal(chosen((struct offer){12000, .is_full = true}, empty), 1);
    assert_int_equal(chosen((struct offer){12100, .n_sequences = 1}, empty), 1);
    assert_int_equal(chosen((struct offer){12100, .n_used_pages = 1}, empty), 1);
}

static void a_prompt_waits_for_its_prefix_about_as_long_as_that_would_take(void **state)
{
    (void)state;
    const struct offer offers[] = {{.n_new_tokens = 100, .n_sequences = 1, .is_full = true},
                                   {.n_new_tokens = 16100}};
    assert_int_equal(policy_choose_group(offers, 2, 500), 0);
    assert_int_equal(policy_choose_group(offers, 2, 1000), 1);
}

static void a_prompt_is_paced_for_decodes_in_other_groups(void **state)
{
    (void)state;
    struct claim prompt = {.most_rows = 5000, .rows_to_go = 5000};
    struct step_room room = policy_micro_batch(512, 1, 0, 0);
    room.holds_up_decodes = true;
    policy_share_rows(&prompt, 1, room, (struct pace){0.01, .row_s = 0.002});
    assert_int_equal(prompt.n_rows, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prompt_goes_to_its_prefix_unless_that_group_is_too_crowded),
        cmocka_unit_test(a_prompt_waits_for_its_prefix_about_as_long_as_that_would_take),
        cmocka_unit_test(a_prompt_is_paced_for_decodes_in_other_groups),
        cmocka_unit_test(decodes_go_first_then_the_oldest_prompt_then_the_shortest),
        cmocka_unit_test(chunks_beside_decodes_follow_the_pace),
        cmocka_unit_test(the_earliest_arrival_is_never_preempted),
        cmocka_unit_test(seats_go_to_the_preempted_then_the_smallest_tenant_then_the_smallest_request),
        cmocka_unit_test(a_long_history_gets_few_marks_with_its_first_and_last_messages_among_them),
        cmocka_unit_test(worth_falls_with_age_and_rises_with_the_gap_and_with_forks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
