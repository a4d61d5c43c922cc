/* In tiny-k31 every ordinary token is one byte, so these replies are split at every possible place. */
#include "support/check.h"

#include <string.h>

#include "base/alloc.h"
#include "base/random.h"
#include "base/utf8.h"
#include "text/reply.h"

#define OPEN(tag) "<|open|>" tag "<|sep|>"
#define CLOSE(tag) "<|close|>" tag "<|sep|>"
#define FFFD "\xEF\xBF\xBD"

struct fixture {
    struct tokenizer *tokenizer;
    struct chat_format *format;
};

struct reply {
    struct buffer reasoning, content;
    size_t n_taken; /* ids before the one that ended the reply */
};

static struct fixture fixture_open(const char *folder)
{
    struct error err;
    struct fixture f = {.tokenizer = tokenizer_open(folder, &err)};
    assert_ok(f.tokenizer, &err);
    f.format = chat_format_open(folder, f.tokenizer, &err);
    assert_ok(f.format, &err);
    return f;
}

static void fixture_close(struct fixture f)
{
    chat_format_close(f.format);
    tokenizer_close(f.tokenizer);
}

static void collect(void *context, const struct reply_piece *piece)
{
    struct reply *reply = context;
    assert_true(piece->length > 0);
    assert_int_equal(utf8_valid_length(piece->text, piece->length), piece->length);
    assert_true(piece->kind == PIECE_REASONING || piece->kind == PIECE_CONTENT);
    buffer_add(piece->kind == PIECE_REASONING ? &reply->reasoning : &reply->content, piece->text,
               piece->length);
}

static struct reply parse(struct fixture f, enum reply_channel channel, const int32_t *ids, size_t count)
{
    struct reply reply = {0};
    const struct reply_form form = {.channel = channel};
    struct reply_parser *parser = reply_parser_new(f.format, &form, collect, &reply);
    while (reply.n_taken < count && reply_parser_feed(parser, ids[reply.n_taken]))
        reply.n_taken++;
    reply_parser_finish(parser, true);
    reply_parser_free(parser);
    return reply;
}

static void expect(struct reply reply, const char *reasoning, const char *content)
{
    assert_string_equal(buffer_text(&reply.reasoning), reasoning);
    assert_string_equal(buffer_text(&reply.content), content);
    buffer_free(&reply.reasoning);
    buffer_free(&reply.content);
}

/* Spellings give control ids, and a byte that is not UTF-8 gives its own token. */
static struct id_list script(struct fixture f, const char *text)
{
    struct error err;
    struct id_list ids = {0};
    while (*text) {
        const size_t n_valid = utf8_valid_length(text, strlen(text));
        assert_ok(tokenizer_encode(f.tokenizer, text, n_valid, ENCODE_CONTROL, &ids, &err), &err);
        text += n_valid;
        if (*text)
            id_list_add(&ids, (unsigned char)*text++);
    }
    return ids;
}

static void text_goes_to_its_channel(void **state)
{
    (void)state;
    static const struct {
        enum reply_channel start;
        const char *output, *reasoning, *content;
    } cases[] = {
        {CHANNEL_REASONING, " 因为\n" CLOSE("think") OPEN("response") "\n🙂 " CLOSE("response"), " 因为\n",
         "\n🙂 "},
        {CHANNEL_CONTENT, "a" CLOSE("response") "dropped", "", "a"},
        {CHANNEL_REASONING, "cut short", "cut short", ""},
        {CHANNEL_REASONING, "a<|close|>thi", "a", ""},
        /* Tags that are missing, stray or unknown. */
        {CHANNEL_REASONING, "a" OPEN("response") "b", "a", "b"},
        {CHANNEL_REASONING, "a" CLOSE("think") "b" OPEN("think") "c", "ac", "b"},
        {CHANNEL_CONTENT, "a" CLOSE("think") "b" OPEN("think") "c<|sep|>d[BOS]e<|media_pad|>", "", "abcde"},
        {CHANNEL_REASONING, "a" CLOSE("thinking") CLOSE("thin") CLOSE("") "b", "ab", ""},
        {CHANNEL_REASONING, "a<|open|>x" CLOSE("think") OPEN("response x=\"y\"") "b", "a", "b"},
        /* Nothing inside a call is content. */
        {CHANNEL_CONTENT,
         "a" OPEN("tools") "b" OPEN("call tool=\"f\"") "c" OPEN("argument key=\"k\"") "d" OPEN(
             "response") "e",
         "", "a"},
        /* Bytes that make no character. */
        {CHANNEL_CONTENT, "x\xFFy\xE4\xB8z\x80", "", "x" FFFD "y" FFFD "z" FFFD},
        {CHANNEL_CONTENT, "x\xF0\x9F\x99", "", "x" FFFD},
        {CHANNEL_REASONING, "x\xE4\xB8" CLOSE("think") OPEN("response") "\xAD", "x" FFFD, FFFD},
    };
    const struct fixture f = fixture_open(TEST_DATA "/tiny-k31");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct id_list ids = script(f, cases[i].output);
        const struct reply reply = parse(f, cases[i].start, ids.ids, ids.count);
        assert_int_equal(reply.n_taken, ids.count);
        expect(reply, cases[i].reasoning, cases[i].content);
        id_list_free(&ids);
    }
    fixture_close(f);
}

static void the_end_of_the_message_ends_the_reply(void **state)
{
    (void)state;
    static const char *const outputs[] = {"a<|end_of_msg|>", "a[EOS]" CLOSE("message"),
                                          "a" OPEN("tools") "<|open|>call<|end_of_msg|>"};
    const struct fixture f = fixture_open(TEST_DATA "/tiny-k31");
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        struct id_list ids = script(f, outputs[i]);
        const struct reply reply = parse(f, CHANNEL_CONTENT, ids.ids, ids.count);
        assert_int_equal(reply.n_taken, ids.count - 1);
        expect(reply, "", "a");
        id_list_free(&ids);
    }
    fixture_close(f);
}

static void a_tag_spelt_in_ordinary_tokens_is_text(void **state)
{
    (void)state;
    static const char quoted[] = CLOSE("think") "<|end_of_msg|>";
    const struct fixture f = fixture_open(TEST_DATA "/tiny-k31");
    struct error err;
    struct id_list ids = {0};
    assert_ok(tokenizer_encode(f.tokenizer, quoted, strlen(quoted), ENCODE_PLAIN, &ids, &err), &err);
    expect(parse(f, CHANNEL_REASONING, ids.ids, ids.count), quoted, "");
    id_list_free(&ids);
    fixture_close(f);
}

static void text_is_sent_as_soon_as_it_is_whole(void **state)
{
    (void)state;
    static const char text[] = "<é中";
    static const size_t n_sent[] = {1, 1, 3, 3, 3, 6};
    const struct fixture f = fixture_open(TEST_DATA "/tiny-k31");
    struct reply reply = {0};
    const struct reply_form form = {.channel = CHANNEL_CONTENT};
    struct reply_parser *parser = reply_parser_new(f.format, &form, collect, &reply);
    for (size_t i = 0; i < COUNT_OF(n_sent); i++) {
        assert_true(reply_parser_feed(parser, (unsigned char)text[i]));
        assert_int_equal(reply.content.length, n_sent[i]);
    }
    reply_parser_free(parser);
    expect(reply, "", text);
    fixture_close(f);
}

static void an_endless_tag_is_given_up(void **state)
{
    (void)state;
    const struct fixture f = fixture_open(TEST_DATA "/tiny-k31");
    struct id_list ids = script(f, "<|open|>");
    for (int i = 0; i < 1028; i++)
        id_list_add(&ids, 'x');
    expect(parse(f, CHANNEL_CONTENT, ids.ids, ids.count), "", "xxx");
    id_list_free(&ids);
    fixture_close(f);
}

/* What a model with random weights writes, with ids beyond the vocabulary too. */
static void random_ids_give_valid_text_without_control_spellings(void **state)
{
    (void)state;
    const struct fixture f = fixture_open(TEST_DATA "/tiny-k31");
    struct random random = {1};
    size_t n_bytes = 0;
    for (int round = 0; round < 500; round++) {
        int32_t ids[200];
        for (size_t i = 0; i < COUNT_OF(ids); i++)
            ids[i] = 1 + random_below(&random, 600);
        struct reply reply = parse(f, CHANNEL_CONTENT, ids, COUNT_OF(ids));
        assert_null(strstr(buffer_text(&reply.content), "|reserved"));
        assert_int_equal(reply.reasoning.length, 0);
        n_bytes += reply.content.length;
        buffer_free(&reply.content);
    }
    assert_true(n_bytes > 10000);
    fixture_close(f);
}

/* Here tokens hold several bytes, and begin and end inside characters. */
static void a_template_model_writes_content_until_its_eos(void **state)
{
    (void)state;
    static const char config[] = "{\"chat_template\": \"\", \"eos_token\": {\"content\": \"</s>\"}}";
    static const char tokenizer[] =
        "{\"pre_tokenizer\": {\"type\": \"ByteLevel\"},"
        " \"model\": {\"merges\": [], \"vocab\": {\"aÃ\": 0, \"©Ã\": 1, \"©b\": 2}},"
        " \"added_tokens\": [{\"id\": 3, \"content\": \"<s>\", \"special\": true},"
        " {\"id\": 4, \"content\": \"</s>\", \"special\": true}, {\"id\": 5, \"content\": \"<b>\"}]}";
    char *folder = scratch_folder_new();
    free(scratch_file(folder, "tokenizer_config.json", config, strlen(config)));
    free(scratch_file(folder, "tokenizer.json", tokenizer, strlen(tokenizer)));
    const struct fixture f = fixture_open(folder);
    const int32_t ids[] = {0, 1, 2, 3, 5, 0, 4, 2};
    const struct reply reply = parse(f, CHANNEL_CONTENT, ids, COUNT_OF(ids));
    assert_int_equal(reply.n_taken, 6);
    expect(reply, "", "aééb<b>a" FFFD);
    fixture_close(f);
    scratch_folder_free(folder);
}

static void the_prompt_says_where_the_reply_starts(void **state)
{
    (void)state;
#define PARTIAL "{\"messages\": [{\"role\": \"assistant\", \"partial\": true, \"reasoning_content\": \"r\""
    static const struct {
        const char *request;
        enum reply_channel channel;
    } cases[] = {
        {"{\"messages\": [{\"role\": \"user\"}]}", CHANNEL_REASONING},
        {"{\"messages\": [{\"role\": \"user\"}], \"reasoning_effort\": \"none\"}", CHANNEL_CONTENT},
        {PARTIAL "}]}", CHANNEL_REASONING},
        {PARTIAL ", \"content\": \"c\"}]}", CHANNEL_CONTENT},
    };
    const struct fixture f = fixture_open(TEST_DATA "/tiny-k31");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct prompt prompt = {0};
        json_t *request = chat_parse_request(cases[i].request, strlen(cases[i].request), "request", &err);
        assert_ok(request && chat_render(f.format, request, (struct chat_files){0}, &prompt, &err), &err);
        assert_int_equal(prompt.rules.channel, cases[i].channel);
        prompt_free(&prompt);
        json_decref(request);
    }
    fixture_close(f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_goes_to_its_channel),
        cmocka_unit_test(the_end_of_the_message_ends_the_reply),
        cmocka_unit_test(a_tag_spelt_in_ordinary_tokens_is_text),
        cmocka_unit_test(text_is_sent_as_soon_as_it_is_whole),
        cmocka_unit_test(an_endless_tag_is_given_up),
        cmocka_unit_test(random_ids_give_valid_text_without_control_spellings),
        cmocka_unit_test(a_template_model_writes_content_until_its_eos),
        cmocka_unit_test(the_prompt_says_where_the_reply_starts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
