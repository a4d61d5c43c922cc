#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "support/check.h"
#include "text/tokenizer/splitter.h"

static void count_characters(void *context, const char *word, size_t length)
{
    for (size_t at = 0; at < length; ++*(size_t *)context)
        utf8_next(word, length, &at);
}

static void classes_are_those_of_unicode_16(void **state)
{
    (void)state;
    static const struct {
        const char *pattern;
        size_t size;
    } sets[] = {
        {"\\p{Han}+", 99030},
        {"\\p{L}+", 141028},
        {"\\p{N}+", 1911},
        {"[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]+", 42584},
        {"[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]+", 42953},
        {"\\p{P}+", 855},
        {"\\p{S}+", 8514},
        {"\\s+", 25},
    };
    struct buffer everything = {0};
    for (int32_t c = 0; c <= 0x10FFFF; c = c == 0xD7FF ? 0xE000 : c + 1)
        utf8_add(&everything, c);
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        struct error err;
        struct splitter s = {0};
        const struct split_pattern keep = {
            .text = sets[i].pattern, .invert = true, .behavior = SPLIT_REMOVED};
        assert_ok(splitter_add_pattern(&s, keep, &err), &err);
        size_t size = 0;
        assert_ok(splitter_run(&s, everything.data, everything.length, count_characters, &size, &err), &err);
        assert_int_equal(size, sets[i].size);
        splitter_free(&s);
    }
    buffer_free(&everything);
}

static void note_length(void *context, const char *word, size_t length)
{
    size_t count = 0;
    count_characters(&count, word, length);
    buffer_printf(context, "%zu ", count);
}

static void expect_slices(const char *unit, int repeat, const char *want)
{
    struct buffer text = {0}, lengths = {0};
    for (int i = 0; i < repeat; i++)
        buffer_add_text(&text, unit);
    struct error err;
    struct splitter s = {0};
    splitter_add_kimi_slices(&s);
    assert_ok(splitter_run(&s, text.data, text.length, note_length, &lengths, &err), &err);
    assert_string_equal(lengths.data, want);
    splitter_free(&s);
    buffer_free(&text);
    buffer_free(&lengths);
}

static void slices_cut_long_runs_and_long_texts(void **state)
{
    (void)state;
    expect_slices("é", 25000, "25000 ");
    expect_slices("é", 50001, "25000 25000 1 ");
    expect_slices(" \x1C", 13000, "25000 1000 ");
    expect_slices("a\x1C", 200001, "400000 2 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(classes_are_those_of_unicode_16),
        cmocka_unit_test(slices_cut_long_runs_and_long_texts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
