#include <string.h>

#include "base/error.h"
#include "support/check.h"

static void a_prefix_keeps_the_code(void **state)
{
    (void)state;
    struct error err;
    assert_false(error_set(&err, ERR_CORRUPT, "%s is short", "100%s"));
    assert_false(error_prefix(&err, "layer %d", 3));
    assert_string_equal(err.message, "layer 3: 100%s is short");
    assert_int_equal(err.code, ERR_CORRUPT);
}

static void a_long_message_is_cut(void **state)
{
    (void)state;
    struct error err;
    error_set(&err, ERR_IO, "%5000d", 1);
    error_prefix(&err, "here");
    assert_int_equal(strlen(err.message), sizeof err.message - 1);
    assert_memory_equal(err.message, "here: ", 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_keeps_the_code),
        cmocka_unit_test(a_long_message_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
