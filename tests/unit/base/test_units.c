#include "base/alloc.h"
#include "base/units.h"
#include "support/check.h"

static void prints_three_digits(void **state)
{
    (void)state;
    assert_string_equal(format_bytes(0).text, "0 B");
    assert_string_equal(format_bytes(999).text, "999 B");
    assert_string_equal(format_bytes(999499).text, "999 kB");
    assert_string_equal(format_bytes(999500).text, "1 MB");
    assert_string_equal(format_bytes(1560000000000).text, "1.56 TB");
    assert_string_equal(format_bytes(UINT64_MAX).text, "18.4 EB");
}

static void reads_binary_and_decimal_units(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t size_bytes;
    } cases[] = {{"4096", 4096},
                 {"7 B", 7},
                 {"2k", 2048},
                 {"6G", 6ULL << 30},
                 {"1.5 GiB", 3ULL << 29},
                 {"64 GB", 64000000000},
                 {"1tb", 1000000000000}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t size_bytes = 0;
        assert_true(parse_bytes(cases[i].text, &size_bytes));
        assert_int_equal(size_bytes, cases[i].size_bytes);
    }
}

static void refuses_what_is_no_size(void **state)
{
    (void)state;
    static const char *const texts[] = {"", "G", "-1", "nan", "1iB", "1 GBs", "1,5G", "1X", "8192P", "1e999"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        uint64_t size_bytes;
        assert_false(parse_bytes(texts[i], &size_bytes));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prints_three_digits),
        cmocka_unit_test(reads_binary_and_decimal_units),
        cmocka_unit_test(refuses_what_is_no_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
