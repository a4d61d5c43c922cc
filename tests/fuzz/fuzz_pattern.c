/* The section "pattern" and its negation become automata, which read each line of "texts". No text is in
 * both. Where a pattern means the same to Oniguruma, that must agree. */
#include <oniguruma.h>

#include "invariants.h"
#include "text/grammar/pattern.h"

enum { WORK = 100 * 1000 };

static struct automaton *automaton_of(const struct section *pattern, bool negated)
{
    struct error err = {0};
    struct terms terms;
    int term;
    terms_init(&terms, WORK);
    char *text = xstrndup(pattern->data, pattern->length);
    const bool ok = succeeded(pattern_read(&terms, text, pattern->length, negated, &term, &err), &err);
    free(text);
    struct automaton *a = ok ? automaton_new(&terms, term) : NULL;
    terms_free(&terms);
    return a;
}

/* NULL for anything that the two dialects read differently. */
static regex_t *second_opinion(const struct section *pattern)
{
    static const char *const differing[] = {"[]", "[^]", "{,", "[[", "[:", "[=", "[."};
    char *text = xstrndup(pattern->data, pattern->length);
    bool is_common = strspn(text, "abcdefxyz0123456789().|*+?{},^$[]-:=!") == pattern->length;
    for (size_t i = 0; i < COUNT_OF(differing); i++)
        is_common &= !strstr(text, differing[i]);
    regex_t *regex = NULL;
    onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1);
    if (is_common && onig_new(&regex, (const UChar *)text, (const UChar *)text + pattern->length,
                              ONIG_OPTION_NONE, ONIG_ENCODING_UTF8, ONIG_SYNTAX_PERL, NULL) != ONIG_NORMAL)
        regex = NULL;
    free(text);
    return regex;
}

static void check_text(const struct automaton *yes, const struct automaton *no, regex_t *regex,
                       const char *text, size_t length)
{
    const bool matches = automaton_accepts(yes, text, length), fails = automaton_accepts(no, text, length);
    REQUIRE(!matches || !fails);
    fuzz_got_through |= matches;
    const UChar *start = (const UChar *)text, *end = start + length;
    onig_set_retry_limit_in_search(WORK);
    const int found = regex ? onig_search(regex, start, end, start, end, NULL, ONIG_OPTION_NONE) : INT32_MIN;
    REQUIRE(!matches || found != ONIG_MISMATCH);
    REQUIRE(!fails || found < 0);
}

void fuzz(const struct input *in)
{
    const struct section *pattern = input_find(in, "pattern"), *texts = input_find(in, "texts");
    if (!is_utf8(pattern->data, pattern->length) || !is_utf8(texts->data, texts->length))
        return; /* both come from JSON */
    struct automaton *yes = automaton_of(pattern, false), *no = yes ? automaton_of(pattern, true) : NULL;
    regex_t *regex = no ? second_opinion(pattern) : NULL;
    for (size_t at = 0, length; no && at <= texts->length; at += length + 1) {
        const char *feed = memchr(texts->data + at, '\n', texts->length - at);
        length = feed ? (size_t)(feed - texts->data) - at : texts->length - at;
        check_text(yes, no, regex, texts->data + at, length);
    }
    onig_free(regex);
    automaton_free(yes);
    automaton_free(no);
}
