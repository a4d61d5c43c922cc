#include "base/random.h"
#include "support/check.h"

/* A user's seed must give the same text in every release. These are SplitMix64's first outputs. */
static void the_sequence_is_fixed(void **state)
{
    (void)state;
    struct random r = {0};
    assert_int_equal(random_bits(&r), 0xE220A8397B1DCDAF);
    assert_int_equal(random_bits(&r), 0x6E789E6AA1B965F4);
}

static void draws_fill_their_ranges_evenly(void **state)
{
    (void)state;
    enum { N_BINS = 10, PER_BIN = 10000, SLACK = 500 /* five standard deviations */ };
    struct random r = {1};
    int counts[3][N_BINS] = {0};
    for (int i = 0; i < N_BINS * PER_BIN; i++) {
        const double draws[] = {random_below(&r, N_BINS), random_unit(&r) * N_BINS,
                                (random_signed(&r) + 1.0) / 2 * N_BINS};
        for (int kind = 0; kind < 3; kind++) {
            assert_true(draws[kind] >= 0 && draws[kind] < N_BINS);
            counts[kind][(int)draws[kind]]++;
        }
    }
    for (int kind = 0; kind < 3; kind++)
        for (int bin = 0; bin < N_BINS; bin++)
            assert_in_range(counts[kind][bin], PER_BIN - SLACK, PER_BIN + SLACK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sequence_is_fixed),
        cmocka_unit_test(draws_fill_their_ranges_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
