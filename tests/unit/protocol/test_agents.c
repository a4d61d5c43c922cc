/* Responses and Messages on scripted events, for what a model cannot be made to do on demand. */
#include <string.h>

#include "base/alloc.h"
#include "protocol/anthropic/anthropic.h"
#include "protocol/responses/responses.h"
#include "protocol/responses/store.h"
#include "protocol/seal.h"
#include "support/check.h"

#define MESSAGES(fields) "{'max_tokens': 9, 'messages': [{'role': 'user', 'content': 'Hi'}]" fields "}"
#define RESPONSES(fields) "{'input': 'Hi'" fields "}"
#define STREAM ", 'stream': true"

static struct service *service;
static const struct endpoint *endpoint;
static struct exchange *x;

/* In this file's JSON, single quotes stand for double ones. */
static char *requote(const char *text)
{
    char *copy = xstrdup(text);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return copy;
}

static void begin(const struct endpoint *e, const char *text)
{
    if (x)
        endpoint->close(x);
    endpoint = e;
    char *body = requote(text);
    x = e->open(&(struct exchange_input){.service = service, .body = body, .length = strlen(body)});
    free(body);
    assert_int_equal(x->status, 200);
}

static void feed(const struct event *fields, const char *text)
{
    char *piece = requote(text);
    const size_t length = strlen(piece);
    struct event *event = xmalloc(sizeof *event + length + 1);
    *event = *fields;
    event->length = length;
    memcpy(event->text, piece, length + 1);
    endpoint->take(x, event);
    free(event);
    free(piece);
}

#define FEED(text, ...) feed(&(struct event){__VA_ARGS__}, text)

static int times_written(const char *words)
{
    char *wanted = requote(words);
    int count = 0;
    for (const char *at = strstr(buffer_text(&x->out), wanted); at; at = strstr(at + 1, wanted))
        count++;
    free(wanted);
    return count;
}

static void call_twice_and_run_out(void)
{
    FEED("first", .kind = EVENT_CALL);
    FEED("{'n':123456789012345678901234567890}", .kind = EVENT_ARGUMENTS);
    FEED("", .kind = EVENT_CALL_END);
    FEED("second", .kind = EVENT_CALL, .call = 1);
    FEED("", .kind = EVENT_END, .reason = FINISH_LENGTH);
    endpoint->finish(x, NULL);
    assert_true(times_written("123456789012345678901234567890"));
    assert_int_equal(times_written("second"), x->streamed);
}

static void only_the_call_that_was_cut_is_left_unfinished(void **state)
{
    (void)state;
    begin(&anthropic_messages_endpoint, MESSAGES(""));
    call_twice_and_run_out();
    begin(&anthropic_messages_endpoint, MESSAGES(STREAM));
    call_twice_and_run_out();
    assert_int_equal(times_written("event: content_block_stop"), 1);
    begin(&responses_endpoint, RESPONSES(""));
    call_twice_and_run_out();
    begin(&responses_endpoint, RESPONSES(STREAM));
    call_twice_and_run_out();
    assert_int_equal(times_written("event: response.output_item.done"), 1);
}

static void a_custom_input_is_the_same_wherever_it_is_split(void **state)
{
    (void)state;
    const char arguments[] = "{'input':'a\\n\\u00fc\\\\'}";
    for (size_t split = 1; split < strlen(arguments); split++) {
        begin(&responses_endpoint, RESPONSES(STREAM ", 'tools': [{'type': 'custom', 'name': 'edit'}]"));
        char *start = xstrndup(arguments, split);
        FEED("edit", .kind = EVENT_CALL);
        FEED(start, .kind = EVENT_ARGUMENTS);
        FEED(arguments + split, .kind = EVENT_ARGUMENTS);
        FEED("", .kind = EVENT_CALL_END);
        free(start);
        assert_int_equal(times_written("'delta':'a\\nü\\\\'"), 1);
        assert_int_equal(times_written("'input':'a\\nü\\\\'"), 2);
    }
}

static void fail_midway(const char *cut)
{
    FEED("half", .kind = EVENT_TEXT, .channel = CHANNEL_CONTENT);
    if (!cut)
        FEED("a NaN", .kind = EVENT_END, .reason = FINISH_FAILED, .failure = ERR_NUMERIC);
    endpoint->finish(x, cut);
    assert_int_equal(x->status, cut ? 503 : 500);
    assert_true(times_written(cut ? cut : "a NaN"));
    assert_int_equal(times_written("half"), x->streamed);
    assert_int_equal(times_written("event: error\n"), x->streamed);
    assert_false(times_written("message_stop") || times_written("response.completed"));
}

static void a_failure_or_a_drain_is_an_explicit_error(void **state)
{
    (void)state;
    const char *const cuts[] = {NULL, "closing down"};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        begin(&anthropic_messages_endpoint, MESSAGES(""));
        fail_midway(cuts[i]);
        begin(&anthropic_messages_endpoint, MESSAGES(STREAM));
        fail_midway(cuts[i]);
        assert_true(times_written(cuts[i] ? "overloaded_error" : "api_error"));
        begin(&responses_endpoint, RESPONSES(""));
        fail_midway(cuts[i]);
        begin(&responses_endpoint, RESPONSES(STREAM));
        fail_midway(cuts[i]);
        assert_int_equal(times_written("event: response.failed"), 1);
    }
}

static void a_long_wait_and_hidden_thinking_get_more_than_pings(void **state)
{
    (void)state;
    begin(&anthropic_messages_endpoint,
          MESSAGES(STREAM ", 'thinking': {'type': 'adaptive', 'display': 'omitted'}"));
    endpoint->keep_alive(x);
    assert_int_equal(times_written("event: ping"), 1);
    assert_false(times_written("message_delta"));
    x->created_s -= 300;
    endpoint->keep_alive(x);
    assert_int_equal(times_written("'delta':{'stop_reason':null"), 1);
    FEED("secret", .kind = EVENT_TEXT, .channel = CHANNEL_REASONING);
    endpoint->keep_alive(x);
    assert_int_equal(times_written("event: message_start"), 1);
    assert_int_equal(times_written("{'type':'thinking_delta','thinking':''}"), 1);
    assert_false(times_written("secret"));
}

static void a_seal_holds_any_text_and_others_are_not_opened(void **state)
{
    (void)state;
    const char text[] = "a\0bcd";
    for (size_t length = 0; length < sizeof text; length++) {
        json_t *seal = seal_make(text, length), *opened = seal_open(seal);
        assert_non_null(opened);
        assert_int_equal(json_string_length(opened), length);
        assert_memory_equal(json_string_value(opened), text, length);
        json_decref(opened);
        json_decref(seal);
    }
    const char *const others[] = {"", "gAAAAAB", "Y2Fpcm4x=", "Y2Fpcm4x!!!!", "Y2Fpcm4x////"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        json_t *seal = json_string(others[i]);
        assert_null(seal_open(seal));
        json_decref(seal);
    }
}

static void store_bytes(const char *id, int size_bytes)
{
    struct buffer response = {0}, history = {0};
    buffer_add_text(&response, "{}");
    buffer_printf(&history, "%*s", size_bytes, "{}");
    store_add(id, &response, &history);
    buffer_free(&response);
    buffer_free(&history);
}

static bool is_stored(const char *id)
{
    json_t *response = store_find_response(id, (struct meter){0});
    const bool found = response != NULL;
    json_decref(response);
    return found;
}

static void the_store_forgets_what_was_used_longest_ago(void **state)
{
    (void)state;
    store_bytes("a", STORE_BYTES / 3);
    store_bytes("b", STORE_BYTES / 3);
    assert_true(is_stored("a"));
    store_bytes("c", STORE_BYTES / 3);
    store_bytes("too large", STORE_BYTES);
    assert_true(is_stored("a") && is_stored("c"));
    assert_false(is_stored("b") || is_stored("too large"));
}

int main(void)
{
    bool ok = true;
    struct error err;
    struct service_options options = service_options_read(&(struct json_fields){.ok = &ok, .err = &err});
    options.context_tokens = 2048;
    service = service_open(TEST_DATA "/tiny-k31", &options, &err);
    assert_ok(service, &err);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_call_that_was_cut_is_left_unfinished),
        cmocka_unit_test(a_custom_input_is_the_same_wherever_it_is_split),
        cmocka_unit_test(a_failure_or_a_drain_is_an_explicit_error),
        cmocka_unit_test(a_long_wait_and_hidden_thinking_get_more_than_pings),
        cmocka_unit_test(a_seal_holds_any_text_and_others_are_not_opened),
        cmocka_unit_test(the_store_forgets_what_was_used_longest_ago),
    };
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    endpoint->close(x);
    service_close(service);
    return n_failed;
}
