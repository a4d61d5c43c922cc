#include "base/alloc.h"
#include "engine/step.h"
#include "support/check.h"

#define assert_list(got, ...) \
    assert_memory_equal(got, ((int32_t[]){__VA_ARGS__}), sizeof((int32_t[]){__VA_ARGS__}))

static void parts_fill_a_step_exactly_to_its_limits(void **state)
{
    (void)state;
    const struct step_limits limits = {.n_rows = 6, .n_sequences = 3, .n_outputs = 3, .n_pages = 4};
    const struct step_part parts[] = {
        {(int32_t[]){10, 11, 12}, 3, PAGE_TOKENS - 3, 2, (int32_t[]){7}, 4, 5},
        {(int32_t[]){13, 14}, 2, 0, 0, (int32_t[]){3}, NO_SLOT, 0},
        {(int32_t[]){15}, 1, PAGE_TOKENS, 1, (int32_t[]){9, 8}, 1, 1},
    };
    struct step *step = step_new(limits);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(step_add(step, parts[0]), 0);
        assert_int_equal(step_add(step, parts[1]), 2);
        assert_int_equal(step_add(step, parts[2]), 2);
        assert_memory_equal(&step->count, &limits, sizeof limits);
        assert_list(step_ids(step), 10, 11, 12, 13, 14, 15);
        assert_list(step_outputs(step), 1, 2, 5);
        assert_list(step_pages(step), 7, 3, 9, 8);
        const struct batch_sequence want[] = {
            {0, 3, PAGE_TOKENS - 3, 0, 4, 5}, {3, 2, 0, 1, NO_SLOT, 0}, {5, 1, PAGE_TOKENS, 2, 1, 1}};
        assert_memory_equal(step_sequences(step), want, sizeof want);
        step_clear(step);
    }
    free(step);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(parts_fill_a_step_exactly_to_its_limits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
