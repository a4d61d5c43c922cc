#include "gateway/verify/deviation.h"
#include "support/check.h"

static double error_between(const char *recorded, const char *judged)
{
    json_t *a = json_loads(recorded, 0, NULL), *b = json_loads(judged, 0, NULL);
    const double error = position_error(a, b);
    json_decref(a);
    json_decref(b);
    return error;
}

static void compares_tokens_and_not_ranks(void **state)
{
    (void)state;
    assert_close(error_between("[1, -1.0, 2, -1.1]", "[2, -1.0, 1, -1.3]"), 0.2, 1e-6);
}

static void bounds_a_token_that_one_side_lacks(void **state)
{
    (void)state;
    /* Token 2 has fallen by at least 2, and token 4 may not have moved. */
    assert_close(error_between("[1, -0.5, 2, -1, 3, -2]", "[1, -0.5, 3, -2, 4, -3]"), 2.0 / 3, 1e-12);
    /* An unlikely token of the prompt says nothing of those that are not listed. */
    assert_close(error_between("[9, -20, 1, -1, 2, -2]", "[9, -20, 1, -1, 3, -2]"), 0, 1e-12);
}

/* Each `period`th position from `first` on has `error`, and the others 0.01. */
static struct deviation deviation_with(size_t count, size_t first, size_t period, double error)
{
    struct error_list list = {0};
    for (size_t i = 0; i < count; i++)
        error_list_add(&list, i >= first && i % period == 0 ? error : 0.01);
    const struct deviation d = deviation_of(&list);
    error_list_free(&list);
    return d;
}

static void forgives_flips_and_finds_faults(void **state)
{
    (void)state;
    assert_close(deviation_with(8192, 0, 20, 9).value, 0.01, 1e-3);
    assert_true(deviation_with(8192, 0, 5, 1).value > 0.2);
    const struct deviation late = deviation_with(8192, 7936, 1, 0.5);
    assert_close(late.value, 0.5, 0.01);
    assert_close(late.median, 0.01, 1e-12);
    assert_int_equal(late.first, 7936);
    assert_close(deviation_with(0, 0, 1, 1).value, 0, 0);
}

static void allows_for_few_positions(void **state)
{
    (void)state;
    assert_close(deviation_with(1, 0, 1, 0.5).value, 0.1, 1e-12);
    assert_true(deviation_with(6, 0, 6, 3).value < tolerance_for(0));
    assert_true(deviation_with(6, 0, 1, 0.5).value > tolerance_for(0));
}

static void keeps_the_tolerance_within_bounds(void **state)
{
    (void)state;
    assert_close(tolerance_for(0.03), 0.15, 0);
    assert_close(tolerance_for(0.5), 0.3, 0);
    assert_close(tolerance_for(50), 0.4, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compares_tokens_and_not_ranks),
        cmocka_unit_test(bounds_a_token_that_one_side_lacks),
        cmocka_unit_test(forgives_flips_and_finds_faults),
        cmocka_unit_test(allows_for_few_positions),
        cmocka_unit_test(keeps_the_tolerance_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
