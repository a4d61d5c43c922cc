/* Refusals, limits and marks. What templates print is compared with Jinja2 in tests/e2e. */
#include "support/check.h"

#include <string.h>

#include "base/alloc.h"
#include "text/json_reader.h"
#include "text/template.h"

struct failure {
    const char *source, *words;
};

static void expect_refusal(const char *source, enum error_code code, const char *words)
{
    struct error err;
    assert_fails(template_compile(source, strlen(source), &err), &err, words);
    assert_int_equal(err.code, code);
}

/* The source must compile. */
static bool render(const char *source, struct rendered *out, struct error *err)
{
    static const char variables[] = "{\"u\": \"a\\nb\", \"d\": {\"k\": 1}, \"wide\": -100000000000000000001}";
    json_t *untrusted = json_parse_wide(variables, strlen(variables), "variables", err);
    json_t *trusted = json_pack("{s:s}", "t", "xy");
    struct template *t = template_compile(source, strlen(source), err);
    assert_ok(untrusted && t, err);
    const bool ok = template_render(t, trusted, untrusted, out, err);
    template_free(t);
    json_decref(trusted);
    json_decref(untrusted);
    return ok;
}

static void expect_render_failures(const struct failure *cases, size_t count, enum error_code code)
{
    for (size_t i = 0; i < count; i++) {
        struct error err;
        struct rendered out = {0};
        assert_fails(render(cases[i].source, &out, &err), &err, cases[i].words);
        assert_int_equal(err.code, code);
        rendered_free(&out);
    }
}

static void other_constructs_are_refused_by_name(void **state)
{
    (void)state;
    static const struct failure cases[] = {
        {"\n\n{% if false %}{% include 'x' %}{% endif %}", "line 3: the tag 'include'"},
        {"{% raw %}{% endraw %}", "the tag 'raw'"},
        {"{% call m() %}{% endcall %}", "the tag 'call'"},
        {"{% for x in y recursive %}{% endfor %}", "a recursive loop"},
        {"{% set x | trim %}{% endset %}", "a filter on a 'set' block"},
        {"{% macro m() %}{{ varargs }}{% endmacro %}", "'varargs'"},
        {"{{ x | wordwrap }}", "the filter 'wordwrap'"},
        {"{{ x | map('wordwrap') }}", "the filter 'wordwrap'"},
        {"{{ x is escaped }}", "the test 'escaped'"},
        {"{{ x | selectattr('a', 'escaped') }}", "the test 'escaped'"},
        {"{{ x.append(1) }}", "the method 'append'"},
        {"{{ lipsum() }}", "the function 'lipsum'"},
        {"{{ x | int(base=16) }}", "the argument 'base' of 'int'"},
        {"{{ x.find('a', 1) }}", "'find' with 2 arguments"},
        {"{{ range(*x) }}", "unpacking arguments"},
        {"{{ x[0]() }}", "calling the result of an expression"},
        {"{{ '%s' % x }}", "formatting a string with '%'"},
        {"{{ '\\N{DASH}' }}", "the escape \\N"},
        {"{{ 99999999999999999999 }}", "beyond 64 bits"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i].source, ERR_UNSUPPORTED, cases[i].words);
}

static void faulty_syntax_is_named(void **state)
{
    (void)state;
    static const struct failure cases[] = {
        {"{% if x %}\r\na", "expected 'endif'"},
        {"a\r\n{% endfor %}", "line 2: 'endfor' belongs to no open block"},
        {"{% break %}", "outside a loop"},
        {"{{ 'a }}", "a string is not closed"},
        {"{# a", "a comment is not closed"},
        {"{{ a ? b }}", "U+003F"},
        {"\xFF", "not valid UTF-8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i].source, ERR_CORRUPT, cases[i].words);
}

static void sources_are_bounded(void **state)
{
    (void)state;
    static const struct {
        const char *start, *unit, *words;
    } cases[] = {
        {"{{ ", "(", "nested more than"},      {"{{ ", "[", "nested more than"},
        {"{{ ", "-", "nested more than"},      {"{{ ", "not ", "nested more than"},
        {"{{ ", "x[", "nested more than"},     {"{{ ", "1 if 1 else ", "more than"},
        {"{% set ", "(", "nested more than"},  {"", "{% if x %}", "nested more than"},
        {"{{ ", "x + ", "chains more than"},   {"{{ x", ".y", "chains more than"},
        {"{{ x", "|trim", "chains more than"}, {"", "twenty-one characters", "longer than 1 MiB"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer source = {0};
        buffer_add_text(&source, cases[i].start);
        for (int n = 0; n < 50000; n++)
            buffer_add_text(&source, cases[i].unit);
        expect_refusal(source.data, ERR_UNSUPPORTED, cases[i].words);
        buffer_free(&source);
    }
}

#define REPEAT(start, count, step)         \
    "{% set n = namespace(x=" start ") %}" \
    "{% for i in range(" count ") %}{% set n.x = " step " %}{% endfor %}"

static void rendering_is_bounded(void **state)
{
    (void)state;
    static const struct failure cases[] = {
        {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested too deeply"},
        {REPEAT("[]", "50000", "[n.x]") "{{ n.x | tojson }}", "nested too deeply"},
        {REPEAT("[]", "50000", "[n.x]") "{{ n.x == [n.x] }}", "nested too deeply"},
        {"{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}", "steps"},
        {REPEAT("[]", "60", "[n.x, n.x]") "{{ n.x == [n.x[0], n.x[1]] }}", "steps"},
        {"{{ range(100001) }}", "more than 100000 numbers"},
        {REPEAT("'a' * 1000", "60", "n.x ~ n.x"), "longer than 64 MiB"},
        {"{% set s = 'a' * 1000 %}{% for i in range(99999) %}{{ s }}{% endfor %}", "longer than 64 MiB"},
        {"{{ 'a' * 9223372036854775807 }}", "the template"},
        {"{{ [1] * 9223372036854775807 }}", "the template"},
    };
    expect_render_failures(cases, COUNT_OF(cases), ERR_NO_ROOM);
}

/* A long input allows enough steps to reach the limit on memory. */
static void memory_is_bounded(void **state)
{
    (void)state;
    static const char source[] = REPEAT("[]", "100", "n.x + [i ~ text]");
    enum { TEXT_BYTES = 16 << 20 };
    char *text = xcalloc(TEXT_BYTES + 1, 1);
    memset(text, 'a', TEXT_BYTES);
    json_t *variables = json_pack("{s:s}", "text", text);
    struct error err;
    struct rendered out = {0};
    struct template *t = template_compile(source, strlen(source), &err);
    assert_ok(t, &err);
    assert_fails(template_render(t, NULL, variables, &out, &err), &err, "more than 512 MiB of memory");
    rendered_free(&out);
    template_free(t);
    json_decref(variables);
    free(text);
}

static void faults_while_rendering_give_their_line(void **state)
{
    (void)state;
    static const struct failure cases[] = {
        {"\n{{ raise_exception('Roles must ' ~ 'alternate') }}", "Roles must alternate"},
        {"\n\n{{ nothing.x }}", "line 3: 'nothing' is undefined"},
        {"{{ 1 // 0 }}", "division by zero"},
        {"{{ 2 ** 64 }}", "does not fit in 64 bits"},
        {"{{ u + 1 }}", "cannot apply '+' to a string and an integer"},
    };
    expect_render_failures(cases, COUNT_OF(cases), ERR_INVALID);
}

/* A ^ stands under each foreign byte. */
static void marks_follow_the_bytes(void **state)
{
    (void)state;
    static const struct {
        const char *source, *text, *marks;
    } cases[] = {
        {"<{{ t + u[0] ~ 1 }}>", "<xya1>", "...^.."},
        {"{{ u.split() | join(t) | upper }}", "AXYB", "^..^"},
        {"{{ (t ~ u) | replace('\\n', '-') | reverse }}", "b-ayx", "^.^.."},
        {"{{ '{}:{}'.format(t, d.k) }}", "xy:1", "...^"},
        {"{{ [t, u] | tojson }}", "[\"xy\", \"a\\nb\"]", ".......^^^^^^."},
        {"{% macro m(x) %}({{ x }}){% endmacro %}{% for k in d %}{{ m(k) }}{% endfor %}", "(k)", ".^."},
        {"{{ [wide] | tojson }}{{ wide < 0 and t }}", "[-100000000000000000001]xy",
         ".^^^^^^^^^^^^^^^^^^^^^^..."},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct rendered out = {0};
        assert_ok(render(cases[i].source, &out, &err), &err);
        for (size_t at = 0; at < out.foreign.length; at++)
            out.foreign.data[at] = out.foreign.data[at] ? '^' : '.';
        assert_string_equal(buffer_text(&out.text), cases[i].text);
        assert_string_equal(buffer_text(&out.foreign), cases[i].marks);
        rendered_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_constructs_are_refused_by_name),
        cmocka_unit_test(faulty_syntax_is_named),
        cmocka_unit_test(sources_are_bounded),
        cmocka_unit_test(rendering_is_bounded),
        cmocka_unit_test(memory_is_bounded),
        cmocka_unit_test(faults_while_rendering_give_their_line),
        cmocka_unit_test(marks_follow_the_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
