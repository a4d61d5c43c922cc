/* What is drafted, and when. The scheduler's own test has drafts among all other traffic. */
#include "base/alloc.h"
#include "base/random.h"
#include "engine/draft/drafter.h"
#include "engine/policy.h"
#include "support/check.h"

enum { MOST = 8 };

static struct draft draft_after(const int32_t *ids, int n_prompt, int n_ids)
{
    struct draft draft;
    struct drafter *d = lookup_drafter_new(n_prompt);
    d->propose(d, ids, n_ids, MOST, &draft);
    d->free(d);
    return draft;
}

static void a_draft_is_what_followed_the_last_three_tokens(void **state)
{
    (void)state;
    const int32_t ids[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 2, 3, 4};
    assert_int_equal(draft_after(ids, 12, 14).n_tokens, 0);
    const struct draft draft = draft_after(ids, 12, 15);
    assert_int_equal(draft.n_tokens, MOST);
    assert_memory_equal(draft.ids, ids + 4, MOST * sizeof *ids);
}

static void a_loop_goes_on_past_the_end(void **state)
{
    (void)state;
    const int32_t ids[] = {9, 1, 2, 1, 2, 1};
    const int32_t expected[MOST] = {2, 1, 2, 1, 2, 1, 2, 1};
    const struct draft draft = draft_after(ids, 1, COUNT_OF(ids));
    assert_memory_equal(draft.ids, expected, sizeof expected);
}

static void a_copy_is_not_led_astray_by_a_later_and_shorter_match(void **state)
{
    (void)state;
    const int32_t ids[] = {1, 2, 3, 4, 5, 6, 0, 3, 4, 5, 7, 1, 2, 3, 4, 5};
    assert_int_equal(draft_after(ids, 11, COUNT_OF(ids)).ids[0], 6);
}

static int length_of(struct draft draft, struct pace pace, int n_decodes)
{
    return policy_draft_length(draft.chances, draft.n_tokens, policy_draft_row_cost(pace, n_decodes), true);
}

static struct draft draft_in_a_copy(void)
{
    int32_t ids[150];
    for (int i = 0; i < (int)COUNT_OF(ids); i++)
        ids[i] = i % 100;
    return draft_after(ids, 100, COUNT_OF(ids));
}

static void drafts_are_tried_in_a_copy_but_not_in_noise_or_in_a_large_batch(void **state)
{
    (void)state;
    assert_int_equal(length_of(draft_in_a_copy(), (struct pace){0}, 1), MOST);
    assert_int_equal(length_of(draft_in_a_copy(), (struct pace){0}, 16), 0);
    int32_t ids[1000];
    struct random r = {1};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = random_below(&r, 6);
    const struct draft draft = draft_after(ids, 1, COUNT_OF(ids));
    assert_int_equal(draft.n_tokens, MOST);
    assert_int_equal(length_of(draft, (struct pace){0}, 1), 0);
}

static void drafts_stop_where_rows_cost_as_much_as_steps_and_are_tried_again_later(void **state)
{
    (void)state;
    const struct draft draft = draft_in_a_copy();
    const struct step_load plain = {.n_decodes = 1};
    struct pace pace = pace_after_load((struct pace){0}, plain, 1);
    for (int n, n_steps = 0; (n = length_of(draft, pace, 1)); n_steps++) {
        assert_true(n_steps < 10);
        pace = pace_after_load(pace, (struct step_load){.n_decodes = 1, .n_draft_rows = n}, 1 + n);
    }
    for (int i = 0; i < 200; i++)
        pace = pace_after_load(pace, plain, 1);
    assert_true(length_of(draft, pace, 1) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draft_is_what_followed_the_last_three_tokens),
        cmocka_unit_test(a_loop_goes_on_past_the_end),
        cmocka_unit_test(a_copy_is_not_led_astray_by_a_later_and_shorter_match),
        cmocka_unit_test(drafts_are_tried_in_a_copy_but_not_in_noise_or_in_a_large_batch),
        cmocka_unit_test(drafts_stop_where_rows_cost_as_much_as_steps_and_are_tried_again_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
