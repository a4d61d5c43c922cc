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
        {(int32_t[]){10, 11, 12}, 3, PAGE_TOKENS - 3, 2, (int32_t[]){7}, 4, 5, false},
        {(int32_t[]){13, 14}, 2, 0, 0, (int32_t[]){3}, NO_SLOT, 0, false},
        {(int32_t[]){15}, 1, PAGE_TOKENS, 1, (int32_t[]){9, 8}, 1, 1, false},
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

static void the_parts_of_a_sequence_share_one_list_of_pages_on_every_rank(void **state)
{
    (void)state;
    const struct step_limits limits = {.n_rows = 200, .n_sequences = 3, .n_pages = 4};
    static const int32_t ids[100];
    const int32_t pages[] = {4, 7, 2};
    struct step *step = step_new(limits);
    struct step *own = step_new(limits);
    step_add(step, (struct step_part){ids, 1, 0, 0, (int32_t[]){10}, NO_SLOT, 2, false});
    step_add(step, (struct step_part){ids, 60, 0, 0, pages, NO_SLOT, 0, false});
    step_add(step, (struct step_part){ids, 100, 60, 0, pages, 0, 1, .continues = true});
    assert_list(step_pages(step), 10, 4, 7, 2);
    for (int rank = 0; rank < 2; rank++) {
        step_extract(own, step, (struct rank_group){.size = 2, .index = rank});
        assert_int_equal(own->count.n_pages, rank ? 1 : 3);
        assert_int_equal(step_sequences(own)[1].first_page, !rank);
        assert_int_equal(step_sequences(own)[2].first_page, !rank);
        assert_int_equal(step_pages(own)[own->count.n_pages - 1], rank ? 3 : 1);
    }
    free(step);
    free(own);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_fill_a_step_exactly_to_its_limits),
        cmocka_unit_test(the_parts_of_a_sequence_share_one_list_of_pages_on_every_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
