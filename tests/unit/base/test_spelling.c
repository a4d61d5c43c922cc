#include <string.h>

#include "base/alloc.h"
#include "base/spelling.h"
#include "support/check.h"

static const char *meant(const char *typed)
{
    static const char *const names[] = {"threads", "top-k", "top-p", "temperature", "dir"};
    struct spelling s = spelling_start(typed, strcspn(typed, "="));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        spelling_consider(&s, names[i]);
    return s.best ? s.best : "nothing";
}

static void finds_the_nearest_name(void **state)
{
    (void)state;
    assert_string_equal(meant("thread"), "threads");
    assert_string_equal(meant("htreads=1000"), "threads");
    assert_string_equal(meant("tempratuer"), "temperature");
    assert_string_equal(meant("top_p"), "top-p");
    assert_string_equal(meant("top-x"), "top-k"); /* the first of equals */
}

static void offers_nothing_that_is_far(void **state)
{
    (void)state;
    assert_string_equal(meant("banana"), "nothing");
    assert_string_equal(meant("r"), "nothing");
    assert_string_equal(meant(""), "nothing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_the_nearest_name),
        cmocka_unit_test(offers_nothing_that_is_far),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
