#include <string.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "support/check.h"

#define BAD "\uFFFD"

static void every_code_point_agrees_with_utf8proc(void **state)
{
    (void)state;
    struct buffer got = {0};
    for (int32_t c = 0; c <= 0x10FFFF; c = c == 0xD7FF ? 0xE000 : c + 1) {
        uint8_t want[4];
        buffer_truncate(&got, 0);
        utf8_add(&got, c);
        assert_int_equal(got.length, utf8proc_encode_char(c, want));
        assert_memory_equal(got.data, want, got.length);
        size_t at = 0;
        assert_int_equal(utf8_next(got.data, got.length, &at), c);
        assert_int_equal(at, got.length);
    }
    buffer_free(&got);
}

static void assert_repair(const char *text, bool more_follows, size_t n_used, const char *want)
{
    struct buffer got = {0};
    assert_int_equal(utf8_add_repaired(&got, text, strlen(text), more_follows), n_used);
    assert_string_equal(buffer_text(&got), want);
    buffer_free(&got);
}

/* The counts are those of Python's errors="replace". */
static void replaces_each_faulty_sequence(void **state)
{
    (void)state;
    assert_repair("\x80z", false, 2, BAD "z");
    assert_repair("\xC1\xBF", false, 2, BAD BAD);                 /* overlong */
    assert_repair("\xE0\x9F\xBF", false, 3, BAD BAD BAD);         /* overlong */
    assert_repair("\xF0\x8F\xBF\xBF", false, 4, BAD BAD BAD BAD); /* overlong */
    assert_repair("\xED\xA0\x80", false, 3, BAD BAD BAD);         /* a surrogate */
    assert_repair("\xF4\x90\x80\x80", false, 4, BAD BAD BAD BAD); /* past U+10FFFF */
    assert_repair("\xF5\x80", false, 2, BAD BAD);
    assert_repair("\xF0\x9F\x98z", false, 4, BAD "z");
}

static void waits_for_the_rest_of_a_character(void **state)
{
    (void)state;
    assert_repair("é\xF0\x9F\x98", true, 2, "é");
    assert_repair("é\xF0\x9F\x98", false, 5, "é" BAD);
    assert_repair("\xED\xA0", true, 2, BAD BAD); /* no byte could complete this */
    assert_int_equal(utf8_valid_length("é\xF0\x9F\x98", 5), 2);
    assert_int_equal(utf8_valid_length("é\0z", 4), 4);
}

static void makes_control_characters_visible(void **state)
{
    (void)state;
    static const char text[] = "é\t\n\r\0\x1B\x7F\xC2\x9B\x9B";
    struct buffer got = {0};
    utf8_add_printable(&got, text, sizeof text - 1);
    assert_string_equal(got.data, "é\t\n\\x0d\\x00\\x1b\\x7f\\x9b" BAD);
    buffer_free(&got);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_code_point_agrees_with_utf8proc),
        cmocka_unit_test(replaces_each_faulty_sequence),
        cmocka_unit_test(waits_for_the_rest_of_a_character),
        cmocka_unit_test(makes_control_characters_visible),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
