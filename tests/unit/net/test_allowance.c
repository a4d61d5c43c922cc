#include "net/allowance.h"
#include "support/check.h"

static void large_holders_leave_room_for_small_ones(void **state)
{
    (void)state;
    struct allowance a = {.limit_bytes = 3200};
    uint64_t large = 0, second = 0, small[5] = {0};
    assert_false(allowance_try(&a, &large, 2801));
    assert_true(allowance_try(&a, &large, 2800));
    assert_false(allowance_try(&a, &second, 101));
    for (int i = 0; i < 5; i++)
        assert_int_equal(allowance_try(&a, &small[i], 100), i < 4);
    assert_int_equal(second + small[4], 0);
    assert_int_equal(a.used_bytes, 3200);
}

static void shrinking_works_beyond_the_limit(void **state)
{
    (void)state;
    struct allowance a = {.limit_bytes = 100};
    uint64_t held = 0;
    allowance_set(&a, &held, 500);
    assert_true(allowance_try(&a, &held, 400));
    assert_int_equal(a.used_bytes, 400);
    allowance_set(&a, &held, 0);
    assert_int_equal(a.used_bytes, 0);
}

static void growing_holders_give_way_at_the_limit(void **state)
{
    (void)state;
    struct allowance a = {.limit_bytes = 3200};
    uint64_t first = 0, second = 0, small = 0;
    assert_true(allowance_grow(&a, &first, 2000));
    assert_true(allowance_grow(&a, &second, 1200));
    assert_false(allowance_grow(&a, &second, 1));
    assert_true(allowance_grow(&a, &small, 100));
    allowance_set(&a, &second, 0);
    assert_true(allowance_grow(&a, &first, 800));
    assert_false(allowance_grow(&a, &first, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_holders_leave_room_for_small_ones),
        cmocka_unit_test(shrinking_works_beyond_the_limit),
        cmocka_unit_test(growing_holders_give_way_at_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
