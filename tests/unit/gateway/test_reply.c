#include <string.h>

#include "base/alloc.h"
#include "gateway/reply.h"
#include "support/check.h"

#define ROLE "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\r\n\r\n"
#define TOKEN \
    "data:{\"choices\":[{\"delta\":{\"content\":\"[DONE] \\\"error\\\"\"},\"finish_reason\":null}]}\n\n"
#define STOP "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n"
#define FIGURES FIGURES_COMMENT "1 status=0 prompt=9 cached=4 generated=1 first_token=0.5 generation=0\n\n"

static void passes_whole_events_however_they_are_split(void **state)
{
    (void)state;
    static const char sent[] = ROLE FIGURES TOKEN ": alive\n\n" TOKEN "data: {\"cho";
    for (size_t step = 1; step < sizeof sent; step++) {
        struct reply r = {.api = API_COMPLETIONS};
        struct buffer pending = {0}, out = {0};
        for (size_t at = 0; at < strlen(sent); at += step) {
            buffer_add(&pending, sent + at, MIN(step, strlen(sent) - at));
            reply_sift(&r, &pending, &out);
            assert_int_equal(r.has_token, at + step >= strlen(ROLE FIGURES));
        }
        assert_false(reply_end_stream(&r, &pending, &out, true));
        assert_string_equal(out.data, ROLE TOKEN ": alive\n\n" TOKEN);
        assert_true(r.figures.prompt_tokens == 9 && r.figures.cached_tokens == 4 && r.n_deltas == 2);
        buffer_free(&pending);
        buffer_free(&out);
    }
}

static void knows_a_whole_stream(void **state)
{
    (void)state;
    const struct {
        const char *sent;
        enum api api;
        bool is_framed, is_whole;
    } cases[] = {
        {TOKEN "data: [DONE]\n\n", API_COMPLETIONS, false, true},
        {TOKEN "data: [DONE]", API_COMPLETIONS, true, true},
        {TOKEN STOP, API_COMPLETIONS, true, true},
        {TOKEN STOP, API_COMPLETIONS, false, false},
        {TOKEN, API_COMPLETIONS, true, false},
        {TOKEN, API_OTHER, true, true},
        {"data: {\"error\":{\"message\":\"no\"}}\n\n", API_COMPLETIONS, false, true},
        {"data: {\"type\":\"message_stop\"}\n\n", API_MESSAGES, false, true},
        {"event: message_stop\n", API_MESSAGES, true, false},
        {"event: response.completed\ndata: {\"type\":\"response.completed\",\"resp", API_RESPONSES, true,
         false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reply r = {.api = cases[i].api};
        struct buffer pending = {0}, out = {0};
        buffer_add_text(&pending, cases[i].sent);
        reply_sift(&r, &pending, &out);
        assert_int_equal(reply_end_stream(&r, &pending, &out, cases[i].is_framed), cases[i].is_whole);
        if (cases[i].is_whole)
            assert_string_equal(out.data, cases[i].sent);
        buffer_free(&pending);
        buffer_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(passes_whole_events_however_they_are_split),
                                       cmocka_unit_test(knows_a_whole_stream)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
