/* A program that embeds the library may have chosen a locale with a decimal comma. */
#include "support/check.h"

#include <locale.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/units.h"
#include "checkpoint/hub/settings.h"
#include "text/json_reader.h"
#include "text/template.h"

/* Few machines have such a locale, so one is made. localedef warns of all that it lacks, and exits with 1. */
static int enter_locale(void **state)
{
    static const char map[] = "CHARMAP\n<U002C> \\x2c\nEND CHARMAP\n";
    static const char source[] = "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\n"
                                 "END LC_NUMERIC\n";
    scratch_enter(state);
    free(scratch_file(".", "map", map, strlen(map)));
    free(scratch_file(".", "source", source, strlen(source)));
    char *const arguments[] = {"localedef", "--quiet",  "-c",      "-f", "./map",
                               "-i",        "./source", "./comma", NULL};
    pid_t pid;
    assert_int_equal(posix_spawnp(&pid, arguments[0], NULL, NULL, arguments, environ), 0);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    setenv("LOCPATH", ".", 1);
    assert_non_null(setlocale(LC_NUMERIC, "comma"));
    assert_string_equal(localeconv()->decimal_point, ",");
    return 0;
}

static int leave_locale(void **state)
{
    setlocale(LC_NUMERIC, "C");
    return scratch_leave(state);
}

static void sizes_have_a_point(void **state)
{
    (void)state;
    uint64_t size_bytes;
    assert_true(parse_bytes("1.5K", &size_bytes));
    assert_int_equal(size_bytes, 1536);
}

static void the_hubs_timeout_has_a_point(void **state)
{
    (void)state;
    unsetenv("HF_ENDPOINT");
    setenv("HF_TOKEN", "none", 1);
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "2.5", 1);
    struct hub_access access;
    struct error err;
    assert_ok(settings_read_access(&access, &err), &err);
    assert_close(access.timeout_s, 2.5, 0);
    hub_access_free(&access);
}

static void prompts_have_a_point(void **state)
{
    (void)state;
    static const char source[] = "{{ 0.5 }} {{ '1.25' | float }} {{ x }}", json[] = "{\"x\": 2.75}";
    struct error err;
    struct rendered out = {0};
    json_t *variables = json_parse_wide(json, strlen(json), "variables", &err);
    struct template *t = template_compile(source, strlen(source), &err);
    assert_ok(variables && t && template_render(t, NULL, variables, &out, &err), &err);
    assert_string_equal(buffer_text(&out.text), "0.5 1.25 2.75");
    rendered_free(&out);
    template_free(t);
    json_decref(variables);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_have_a_point),
        cmocka_unit_test(the_hubs_timeout_has_a_point),
        cmocka_unit_test(prompts_have_a_point),
    };
    return cmocka_run_group_tests(tests, enter_locale, leave_locale);
}
