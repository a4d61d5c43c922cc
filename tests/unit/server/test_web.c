#include "server/web/web.h"
#include "support/check.h"

static void holds_whole_files(void **state)
{
    (void)state;
    const struct web_file *page = web_find("/");
    assert_non_null(page);
    assert_string_equal(page->content_type, "text/html; charset=utf-8");
    assert_memory_equal(page->bytes, "<!doctype html>", 15);
    assert_memory_equal(page->bytes + page->length - 8, "</html>\n", 8);
    assert_string_equal(web_find("/web/icon.svg")->content_type, "image/svg+xml");
}

static void finds_nothing_else(void **state)
{
    (void)state;
    assert_null(web_find(""));
    assert_null(web_find("/web/"));
    assert_null(web_find("/web/web.c"));
    assert_null(web_find("/web/../web/icon.svg"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_whole_files),
        cmocka_unit_test(finds_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
