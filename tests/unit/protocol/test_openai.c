/* Scripted events, for what a real model cannot be made to do on demand. */
#include <string.h>

#include "base/alloc.h"
#include "protocol/fault.h"
#include "protocol/openai/endpoints.h"
#include "support/check.h"

#define CHAT(fields) "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]" fields "}"
#define STREAM ", \"stream\": true"

static struct service *service;
static const struct endpoint *endpoint;
static struct exchange *x;

static void begin(const struct endpoint *e, const char *body)
{
    if (x)
        endpoint->close(x);
    endpoint = e;
    x = e->open(&(struct exchange_input){.service = service,
                                         .model_name = "tiny\xff",
                                         .request_id = "r",
                                         .body = body,
                                         .length = strlen(body)});
    assert_int_equal(x->status, 200);
}

static void feed(const struct event *fields, const char *text)
{
    const size_t length = strlen(text);
    struct event *event = xmalloc(sizeof *event + length + 1);
    *event = *fields;
    event->length = length;
    memcpy(event->text, text, length + 1);
    endpoint->take(x, event);
    free(event);
}

#define FEED(text, ...) feed(&(struct event){__VA_ARGS__}, text)

/* Single quotes in `words` stand for double ones. */
static bool wrote(const char *words)
{
    char *wanted = xstrdup(words);
    for (char *quote = wanted; (quote = strchr(quote, '\''));)
        *quote = '"';
    const bool found = strstr(buffer_text(&x->out), wanted) != NULL;
    free(wanted);
    return found;
}

static void call_twice_and_run_out(void)
{
    FEED("first", .kind = EVENT_CALL);
    FEED("{}", .kind = EVENT_ARGUMENTS);
    FEED("", .kind = EVENT_CALL_END);
    FEED("second", .kind = EVENT_CALL, .call = 1);
    FEED("{", .kind = EVENT_ARGUMENTS, .call = 1);
    FEED("", .kind = EVENT_END, .reason = FINISH_LENGTH);
    endpoint->finish(x, NULL);
    assert_true(wrote("'name':'first'") && wrote("'finish_reason':'length'"));
}

static void only_a_stream_shows_a_call_that_was_cut(void **state)
{
    (void)state;
    begin(&chat_completions_endpoint, CHAT(""));
    call_twice_and_run_out();
    assert_false(wrote("second"));
    begin(&chat_completions_endpoint, CHAT(STREAM));
    call_twice_and_run_out();
    assert_true(wrote("{'function':{'arguments':'{'},'index':1}"));
}

static void fail_one_choice(void)
{
    FEED("fine", .kind = EVENT_TEXT);
    FEED("", .kind = EVENT_END, .reason = FINISH_STOP);
    FEED("a NaN", .kind = EVENT_END, .choice = 1, .reason = FINISH_FAILED, .failure = ERR_NUMERIC);
    endpoint->finish(x, NULL);
    assert_int_equal(x->status, 500);
    assert_true(wrote("{'error':{'message':'a NaN','type':'server_error','param':null,'code':null}}"));
    assert_int_equal(wrote("fine"), x->streamed);
    assert_false(wrote("[DONE]") || wrote("'finish_reason':'error'"));
}

static void a_failed_choice_fails_the_reply(void **state)
{
    (void)state;
    begin(&chat_completions_endpoint, CHAT(", \"n\": 2"));
    fail_one_choice();
    begin(&chat_completions_endpoint, CHAT(", \"n\": 2" STREAM));
    fail_one_choice();
    begin(&text_completions_endpoint, "{\"prompt\": [\"a\", \"b\"]" STREAM "}");
    fail_one_choice();
}

static void a_reply_cut_by_the_server_is_an_error(void **state)
{
    (void)state;
    begin(&chat_completions_endpoint, CHAT(STREAM));
    FEED("half", .kind = EVENT_TEXT);
    endpoint->finish(x, "closing down");
    assert_int_equal(x->status, 503);
    assert_true(wrote("data: {'error':{'message':'closing down'") && !wrote("[DONE]"));
}

static void keep_alives_change_nothing(void **state)
{
    (void)state;
    begin(&chat_completions_endpoint, CHAT(", \"n\": 2" STREAM));
    FEED("", .kind = EVENT_END, .reason = FINISH_STOP);
    buffer_truncate(&x->out, 0);
    endpoint->keep_alive(x);
    endpoint->keep_alive(x);
    assert_true(wrote("'index':1,'delta':{'role':'assistant','content':''}") &&
                wrote("'index':1,'delta':{}"));
    assert_false(wrote("'index':0") || wrote("usage"));

    begin(&text_completions_endpoint, "{\"prompt\": \"abc\", \"echo\": true, \"logprobs\": 0" STREAM "}");
    FEED("", .kind = EVENT_TOKEN, .token = {.token = {'b', -0.5F}, .in_prompt = true});
    endpoint->keep_alive(x);
    assert_true(wrote("'text':''"));
    FEED("", .kind = EVENT_TOKEN, .token = {.token = {'c', -0.1F}, .in_prompt = true});
    FEED("", .kind = EVENT_END, .reason = FINISH_LENGTH);
    assert_true(wrote("'text':'abc'") && wrote("'token_logprobs':[null,-0.5,-0.10000000149011612]"));
}

static void a_prompt_counts_once_and_siblings_are_no_cache_hit(void **state)
{
    (void)state;
    begin(&text_completions_endpoint, "{\"prompt\": [\"abcde\", \"fgh\"], \"n\": 2}");
    const int cached[] = {4, 1, 2, 2};
    for (int i = 0; i < 4; i++)
        FEED("", .kind = EVENT_END, .choice = i,
             .usage = {.cached_tokens = cached[i], .completion_tokens = 10});
    endpoint->finish(x, NULL);
    assert_true(wrote("'prompt_tokens':8,'completion_tokens':40,'total_tokens':48"));
    assert_true(wrote("'cached_tokens':3"));
}

static void errors_have_each_vendors_shape(void **state)
{
    (void)state;
    struct buffer out = {0};
    api_error_write(&out, DIALECT_OPENAI, 401, "no \"key\"\n\xe2", "r");
    assert_string_equal(out.data, "{\"error\":{\"message\":\"no \\\"key\\\"\\n\xef\xbf\xbd\",\"type\":"
                                  "\"invalid_request_error\",\"param\":null,\"code\":\"invalid_api_key\"}}");
    buffer_truncate(&out, 0);
    api_error_write(&out, DIALECT_ANTHROPIC, 429, "busy", "r");
    assert_string_equal(out.data, "{\"type\":\"error\",\"error\":{\"type\":\"rate_limit_error\",\"message\":"
                                  "\"busy\"},\"request_id\":\"r\"}");
    buffer_free(&out);
}

static void a_prompt_that_just_fills_the_context_is_over_anthropics_maximum(void **state)
{
    (void)state;
    const struct request r = {.n_tokens = 512, .max_tokens = 1};
    const struct fault fault = fault_full_context(WORDING_MESSAGES, service, &r);
    assert_string_equal(fault.message, "prompt is too long: 512 tokens > 511 maximum");
}

int main(void)
{
    bool ok = true;
    struct error err;
    struct service_options options = service_options_read(&(struct json_fields){.ok = &ok, .err = &err});
    options.context_tokens = 512;
    service = service_open(TEST_DATA "/tiny-k31", &options, &err);
    assert_ok(service, &err);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_stream_shows_a_call_that_was_cut),
        cmocka_unit_test(a_failed_choice_fails_the_reply),
        cmocka_unit_test(a_reply_cut_by_the_server_is_an_error),
        cmocka_unit_test(keep_alives_change_nothing),
        cmocka_unit_test(a_prompt_counts_once_and_siblings_are_no_cache_hit),
        cmocka_unit_test(errors_have_each_vendors_shape),
        cmocka_unit_test(a_prompt_that_just_fills_the_context_is_over_anthropics_maximum),
    };
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    endpoint->close(x);
    service_close(service);
    return n_failed;
}
