#include "base/alloc.h"
#include "support/check.h"

static void arithmetic_reports_overflow(void **state)
{
    (void)state;
    uint64_t result;
    assert_true(checked_mul(1ULL << 32, (1ULL << 32) - 1, &result));
    assert_int_equal(result, 0xFFFFFFFF00000000);
    assert_false(checked_mul(1ULL << 32, 1ULL << 32, &result));
    assert_true(checked_add(UINT64_MAX - 1, 1, &result));
    assert_int_equal(result, UINT64_MAX);
    assert_false(checked_add(UINT64_MAX, 1, &result));
}

static void aligned_memory_is_zeroed(void **state)
{
    (void)state;
    for (size_t count = 0; count < 40; count++) {
        char *memory = xcalloc_aligned(count, 3);
        assert_int_equal((uintptr_t)memory % CACHE_LINE_BYTES, 0);
        for (size_t i = 0; i < 3 * count; i++) {
            assert_int_equal(memory[i], 0);
            memory[i] = 1; /* for the next round, which may get the same memory */
        }
        free(memory);
    }
}

static void a_copy_keeps_nuls(void **state)
{
    (void)state;
    char *copy = xstrndup("a\0bc", 3);
    assert_memory_equal(copy, "a\0b", 4);
    free(copy);
}

static void growth_keeps_the_items_and_is_rare(void **state)
{
    (void)state;
    size_t *items = NULL, capacity = 0, n_growths = 0;
    for (size_t i = 0; i < 1000; i++) {
        const size_t before = capacity;
        items = xgrow(items, &capacity, i + 1, sizeof *items);
        n_growths += capacity != before;
        items[i] = i;
    }
    assert_in_range(n_growths, 1, 10);
    items = xgrow(items, &capacity, 100000, sizeof *items);
    assert_true(capacity >= 100000);
    for (size_t i = 0; i < 1000; i++)
        assert_int_equal(items[i], i);
    free(items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_reports_overflow),
        cmocka_unit_test(aligned_memory_is_zeroed),
        cmocka_unit_test(a_copy_keeps_nuls),
        cmocka_unit_test(growth_keeps_the_items_and_is_rare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
