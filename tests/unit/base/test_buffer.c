#include "base/buffer.h"
#include "support/check.h"

static void a_nul_always_follows(void **state)
{
    (void)state;
    struct buffer b = {0};
    buffer_truncate(&b, 0);
    assert_string_equal(buffer_text(&b), "");
    buffer_add(&b, NULL, 0);
    assert_string_equal(b.data, "");
    buffer_add(&b, "a\0b", 3);
    buffer_add_char(&b, 'c');
    buffer_add_text(&b, "de");
    assert_int_equal(b.length, 6);
    assert_memory_equal(b.data, "a\0bcde", 7);
    buffer_truncate(&b, 3);
    assert_memory_equal(b.data, "a\0b", 4);
    buffer_free(&b);
    assert_true(!b.data && !b.length && !b.capacity);
}

static void printf_adds_text_of_any_length(void **state)
{
    (void)state;
    for (int width = 1; width < 100; width++) {
        struct buffer b = {0};
        buffer_add_char(&b, '[');
        buffer_printf(&b, "%*d]", width, 7);
        assert_int_equal(b.length, width + 2);
        assert_int_equal(b.data[0], '[');
        assert_string_equal(b.data + width, "7]");
        buffer_free(&b);
    }
}

static void ids_keep_their_order(void **state)
{
    (void)state;
    struct id_list list = {0};
    id_list_extend(&list, NULL, 0);
    for (int32_t id = 0; id < 300; id += 3) {
        id_list_add(&list, id);
        id_list_extend(&list, (const int32_t[]){id + 1, id + 2}, 2);
    }
    assert_int_equal(list.count, 300);
    for (size_t i = 0; i < list.count; i++)
        assert_int_equal(list.ids[i], i);
    id_list_free(&list);
    assert_true(!list.ids && !list.count && !list.capacity);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_nul_always_follows),
        cmocka_unit_test(printf_adds_text_of_any_length),
        cmocka_unit_test(ids_keep_their_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
