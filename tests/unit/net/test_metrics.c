#include <string.h>

#include "net/metrics.h"
#include "support/check.h"

static void labels_stay_text_and_counts_keep_their_digits(void **state)
{
    (void)state;
    struct buffer out = {0};
    metrics_sample(&out, "m", (const char *const[]){"a", "x\"}\n\\", "b", "", NULL}, 1234567890123456);
    assert_string_equal(out.data, "m{a=\"x\\\"}\\n\\\\\",b=\"\"} 1234567890123456\n");
    buffer_free(&out);
}

static void a_bucket_holds_its_bound_and_all_below(void **state)
{
    (void)state;
    struct histogram h = {0};
    histogram_add(&h, 0);
    histogram_add(&h, 0.5);
    histogram_add(&h, 1e4);
    struct buffer out = {0};
    metrics_histogram(&out, "t", "Time.", &h);
    assert_non_null(strstr(out.data, "t_bucket{le=\"0.25\"} 1\nt_bucket{le=\"0.5\"} 2\n"));
    assert_non_null(strstr(out.data, "\"3600\"} 2\nt_bucket{le=\"+Inf\"} 3\nt_sum 10000.5\nt_count 3\n"));
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_stay_text_and_counts_keep_their_digits),
        cmocka_unit_test(a_bucket_holds_its_bound_and_all_below),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
