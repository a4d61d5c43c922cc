#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/random.h"
#include "gateway/gist.h"
#include "support/check.h"

/* Reads ' as ", and from memory that ends where the text does. */
static struct gist gist_of(const char *text)
{
    const size_t length = strlen(text);
    char *body = xmalloc(length);
    for (size_t i = 0; i < length; i++)
        body[i] = (char)(text[i] == '\'' ? '"' : text[i]);
    const struct gist d = gist_of_body(body, length);
    free(body);
    return d;
}

static bool goes_on(const char *earlier, const char *later)
{
    struct gist a = gist_of(earlier), b = gist_of(later);
    bool found = false;
    assert_true(a.n_marks > 0);
    for (size_t i = 0; i < b.n_marks; i++)
        found |= b.marks[i] == a.marks[a.n_marks - 1];
    gist_free(&a);
    gist_free(&b);
    return found;
}

static void ignores_what_clients_change(void **state)
{
    (void)state;
    assert_true(goes_on(
        "{'system':[{'type':'text','text':'x-anthropic-billing-header: 1'},{'type':'text','text':'S'}],"
        "'messages':[{'role':'user','content':[{'type':'text','text':'\\u00e9\\ud83d\\ude00\\/\\n',"
        "'cache_control':{'type':'ephemeral','ttl':'1h'}}]}],'max_tokens':1}",
        "{ 'messages' : [ {'content':'é😀/\\u000A', 'name':null, 'role':'user'}, {'role':'assistant',"
        "'content':'b'} ], 'system':'S', 'max_tokens':2 }"));
    assert_true(goes_on("{'messages':[{'role':'assistant','content':'a','reasoning_content':'r'}]}",
                        "{'messages':[{'role':'assistant','content':'a'},{'role':'user','content':'b'}]}"));
    assert_true(goes_on("{'input':'a'}", "{'input':[{'type':'message','role':'user','content':[{'type':"
                                         "'input_text','text':'a'}]},{'role':'user','content':'b'}]}"));
    assert_true(goes_on("{'prompt':'Once upon a time'}", "{'prompt':['Once upon a time there was']}"));
    assert_true(goes_on("{'prompt':[1,2,3]}", "{'prompt':[1, 2, 3, 4]}"));
}

static void tells_conversations_apart(void **state)
{
    (void)state;
    const char *first = "{'system':'S','messages':[{'role':'user','content':'a'}]}";
    assert_false(goes_on(first, "{'system':'T','messages':[{'role':'user','content':'a'}]}"));
    assert_false(goes_on(first, "{'system':'S','messages':[{'role':'user','content':'b'}]}"));
    assert_false(goes_on(first, "{'system':'S','messages':[{'role':'assistant','content':'a'}]}"));
    assert_false(
        goes_on(first, "{'cache_salt':'1','system':'S','messages':[{'role':'user','content':'a'}]}"));
    assert_false(goes_on("{'prompt':[1,2,3]}", "{'prompt':[1,2,30]}"));
    assert_int_equal(gist_of("{'messages':[{'role':'system','content':'S'}]}").n_marks, 0);
}

static void finds_the_stored_response(void **state)
{
    (void)state;
    static const char id[] = "resp_abc";
    const uint64_t pin = gist_pin((struct span){id, id + strlen(id)});
    const char *bodies[] = {"{'input':'a','previous_response_id':'resp_abc'}",
                            "{'input':[{'type':'item_reference','id':'msg_abc_0'}]}",
                            "{'input':[{'id':'rs_abc_12'}]}",
                            "{'input':[{'id':'msg_abc_0','role':'assistant','content':'whole'}]}"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        struct gist d = gist_of(bodies[i]);
        assert_int_equal(d.pin, i < 3 ? pin : 0);
        gist_free(&d);
    }
}

static void stays_small_on_large_bodies(void **state)
{
    (void)state;
    const char *const shapes[][3] = {{"{'messages':[", "{'role':'user','content':'abcd'},", "1]}"},
                                     {"{'prompt':'", "abcdefgh", "'}"},
                                     {"{'messages':[{'content':[{'image_url':{'url':'", "AAAA", "'}}]}]}"},
                                     {"{'messages':", "[", ""}};
    const int64_t tokens[] = {200001, 200000, 1024, 0};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct buffer body = {0};
        buffer_add_text(&body, shapes[i][0]);
        for (int n = 0; n < 100000; n++)
            buffer_add_text(&body, shapes[i][1]);
        buffer_add_text(&body, shapes[i][2]);
        struct gist d = gist_of(body.data);
        assert_in_range(d.n_marks, tokens[i] > 0, MAX_MARKS);
        assert_int_equal(d.n_tokens, tokens[i]);
        gist_free(&d);
        buffer_free(&body);
    }
}

/* The sanitizers judge the reads. */
static void survives_damage(void **state)
{
    (void)state;
    static const char junk[] = "'\\{}[],:u0 ";
    struct random random = {1};
    for (int round = 0; round < 20000; round++) {
        char text[] =
            "{'prompt':['\\ud83d\\ude00',[1]],'input':[{'id':'a_b_1'},{'content':[{'text':'\\\\'}]}]}";
        for (int i = 0; i < 3; i++)
            text[random_below(&random, sizeof text - 1)] = junk[random_below(&random, sizeof junk)];
        struct gist d = gist_of(text);
        assert_in_range(d.n_tokens, 0, sizeof text);
        gist_free(&d);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ignores_what_clients_change),
        cmocka_unit_test(tells_conversations_apart),
        cmocka_unit_test(finds_the_stored_response),
        cmocka_unit_test(stays_small_on_large_bodies),
        cmocka_unit_test(survives_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
