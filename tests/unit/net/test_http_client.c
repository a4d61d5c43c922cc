#include <stdlib.h>

#include "net/http_client.h"
#include "net/url.h"
#include "support/check.h"

static void assert_text(char *got, const char *want)
{
    assert_string_equal(got ? got : "(none)", want ? want : "(none)");
    free(got);
}

static void origins_ignore_all_but_scheme_host_and_port(void **state)
{
    (void)state;
    assert_text(url_origin("https://hub.example/a?b"), "https://hub.example:443");
    assert_text(url_origin("HTTP://user:secret@hub.example:81"), "http://hub.example:81");
    assert_text(url_origin("https://hub.example@other.example/"), "https://other.example:443");
    assert_text(url_origin("hub.example"), NULL);
    assert_text(url_origin("file:///a"), NULL);
}

static void a_base_has_one_spelling(void **state)
{
    (void)state;
    assert_text(url_base("http://a.example"), "http://a.example:80");
    assert_text(url_base("HTTPS://a.example:81/b/c//"), "https://a.example:81/b/c");
    assert_text(url_base("http://[::1]:81/"), "http://[::1]:81");
    assert_text(url_base("http://user@a.example"), NULL);
    assert_text(url_base("http://a.example/?b"), NULL);
    assert_text(url_base("a.example:81"), NULL);
}

static void knows_loopback_by_sight(void **state)
{
    (void)state;
    assert_true(url_is_loopback("http://localhost:81/a"));
    assert_true(url_is_loopback("https://127.0.0.2"));
    assert_true(url_is_loopback("http://[::1]:81"));
    assert_false(url_is_loopback("http://192.0.2.1"));
    assert_false(url_is_loopback("http://127.0.0.1.example"));
}

static void escapes_names(void **state)
{
    (void)state;
    assert_text(url_escape("refs/pr/1", ""), "refs%2Fpr%2F1");
    assert_text(url_escape("a b/\xC3\xA9#?%.x", "/"), "a%20b/%C3%A9%23%3F%25.x");
    assert_text(url_escape("", ""), "");
}

static const struct http_reply *with_header(struct http_reply *reply, const char *name, const char *value)
{
    json_object_set_new(reply->headers, name, json_string(value));
    return reply;
}

static void reads_ranges_and_numbers(void **state)
{
    (void)state;
    struct http_reply r = {.headers = json_object()};
    uint64_t first = 0, total = 7;
    assert_false(http_content_range(&r, &first, &total));
    assert_true(http_content_range(with_header(&r, "content-range", "bytes 1-2/*"), &first, &total));
    assert_true(first == 1 && total == 7);
    with_header(&r, "content-range", "bytes 5000000000-5000000001/17000000000");
    assert_true(http_content_range(&r, &first, &total));
    assert_true(first == 5000000000 && total == 17000000000);
    assert_false(http_content_range(with_header(&r, "content-range", "bytes */9"), &first, &total));
    assert_false(http_content_range(with_header(&r, "content-range", "bytes 1-2/"), &first, &total));
    assert_false(http_header_number(with_header(&r, "n", "-1"), "n", &first));
    assert_false(http_header_number(with_header(&r, "n", "1 Jan"), "n", &first));
    assert_false(http_header_number(with_header(&r, "n", "18446744073709551616"), "n", &first));
    json_decref(r.headers);
}

static void finds_the_next_page(void **state)
{
    (void)state;
    struct http_reply r = {.headers = json_object()};
    assert_text(http_next_link(&r), NULL);
    assert_text(http_next_link(with_header(&r, "link", "</next>; rel=prev, </b?c=1,2>; rel=\"next\"")),
                "/b?c=1,2");
    assert_text(http_next_link(with_header(&r, "link", "</next")), NULL);
    json_decref(r.headers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(origins_ignore_all_but_scheme_host_and_port),
        cmocka_unit_test(a_base_has_one_spelling),
        cmocka_unit_test(knows_loopback_by_sight),
        cmocka_unit_test(escapes_names),
        cmocka_unit_test(reads_ranges_and_numbers),
        cmocka_unit_test(finds_the_next_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
