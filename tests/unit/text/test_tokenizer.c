#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/file.h"
#include "support/check.h"
#include "text/tokenizer.h"

/* The tests write JSON with ' for ". */
static void write_file(const char *folder, const char *name, const char *text)
{
    char *copy = xstrdup(text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    free(scratch_file(folder, name, copy, strlen(copy)));
    free(copy);
}

static struct tokenizer *open_file(const char *name, const char *text, const char *config, struct error *err)
{
    char *folder = scratch_folder_new();
    write_file(folder, name, text);
    if (config)
        write_file(folder, "tokenizer_config.json", config);
    struct tokenizer *t = tokenizer_open(folder, err);
    scratch_folder_free(folder);
    return t;
}

/* Members of `top` and `model` replace those of a small tokenizer.json. */
static struct tokenizer *open_json(const char *top, const char *model, struct error *err)
{
    char *text = xasprintf(
        "{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false}, %s 'model': {"
        "'merges': ['b c', ['a', 'b'], 'a a'], "
        "'vocab': {'a': 0, 'b': 1, 'c': 2, 'Ġ': 3, 'ab': 4, 'bc': 5, 'aa': 6, 'abc': 7, '?': 8}, %s 'x': 0}}",
        top, model);
    struct tokenizer *t = open_file("tokenizer.json", text, NULL, err);
    free(text);
    return t;
}

static void expect_list(struct id_list *list, const char *want)
{
    struct buffer got = {0};
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(&got, i ? " %d" : "%d", list->ids[i]);
    assert_string_equal(buffer_text(&got), want);
    buffer_free(&got);
    id_list_free(list);
}

static void expect_ids(const struct tokenizer *t, const char *text, unsigned flags, const char *want)
{
    struct error err;
    struct id_list list = {0};
    assert_ok(tokenizer_encode(t, text, strlen(text), flags, &list, &err), &err);
    expect_list(&list, want);
}

/* A ^ in `marks` makes that byte foreign. */
static void expect_marked(const struct tokenizer *t, const char *text, const char *marks, const char *want)
{
    char foreign[32];
    assert_int_equal(strlen(marks), strlen(text));
    for (size_t i = 0; marks[i]; i++)
        foreign[i] = marks[i] == '^';
    struct error err;
    struct id_list list = {0};
    assert_ok(tokenizer_encode_marked(t, text, foreign, strlen(text), &list, &err), &err);
    expect_list(&list, want);
}

static void tiktoken_control_tokens_go_by_name(void **state)
{
    (void)state;
    struct error err;
    struct tokenizer *t = tokenizer_open(TEST_DATA "/tiny-k31", &err);
    assert_ok(t, &err);
    assert_int_equal(tokenizer_size(t), 512);
    assert_int_equal(tokenizer_find_control(t, "<|open|>"), 259);
    assert_int_equal(tokenizer_find_control(t, "a"), -1);
    assert_true(tokenizer_is_control(t, 259) && !tokenizer_is_control(t, 255) &&
                !tokenizer_is_control(t, 512));
    expect_ids(t, "a[BOS]<|reserved_token_300|>", ENCODE_CONTROL | ENCODE_FRAME, "97 256 300");
    expect_ids(t, "[BOS]", ENCODE_PLAIN, "91 66 79 83 93");
    expect_ids(t, "", ENCODE_PLAIN, "");

    size_t length;
    assert_memory_equal(tokenizer_bytes(t, 261, &length), "<|sep|>", 7);
    assert_int_equal(length, 7);
    tokenizer_bytes(t, -1, &length);
    assert_int_equal(length, 0);
    struct id_list list = {0};
    assert_fails(tokenizer_encode(t, "ab\xC3", 3, ENCODE_PLAIN, &list, &err), &err, "not UTF-8 at byte 2");
    tokenizer_close(t);
}

static void faulty_tiktoken_files_are_named(void **state)
{
    (void)state;
    struct error err;
    assert_fails(open_file("other", "", NULL, &err), &err, "has no tokenizer");
    assert_int_equal(err.code, ERR_NOT_FOUND);
    assert_fails(open_file("tiktoken.model", "", NULL, &err), &err, "no token for the byte 0x00");
    assert_fails(open_file("tiktoken.model", "AA== 0\r\nAQ==", NULL, &err), &err, "tiktoken.model, line 2");
    assert_fails(open_file("tiktoken.model", "AA== 0\nAQ== 0\n", NULL, &err), &err, "line 2");
    assert_fails(open_file("tiktoken.model", "AA== 99999999999999999999\n", NULL, &err), &err, "line 1");
    struct buffer ranks = {0};
    assert_ok(file_read(TEST_DATA "/tiny-k31/tiktoken.model", &ranks, &err), &err);
    assert_fails(
        open_file("tiktoken.model", ranks.data, "{'added_tokens_decoder': {'900': {'content': 'x'}}}", &err),
        &err, "does not fit");
    assert_fails(open_file("tiktoken.model", ranks.data, "{", &err), &err,
                 "tokenizer_config.json is not valid");
    buffer_free(&ranks);
}

static void merges_go_by_rank_then_from_the_left(void **state)
{
    (void)state;
    static const struct {
        const char *model, *text, *ids;
    } cases[] = {
        {"", "abc aaa", "0 5 3 6 0"},
        {"'ignore_merges': true,", "abc abc", "7 3 0 5"},
        {"", "axxb", "4"},
        {"", "xx", ""},
        {"'unk_token': '?',", "axxb", "0 8 8 1"},
        {"'unk_token': '?', 'fuse_unk': true,", "axxb", "0 8 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct tokenizer *t = open_json("", cases[i].model, &err);
        assert_ok(t, &err);
        expect_ids(t, cases[i].text, ENCODE_PLAIN, cases[i].ids);
        tokenizer_close(t);
    }
}

static void foreign_text_never_gives_a_control_token(void **state)
{
    (void)state;
    struct error err;
    struct tokenizer *t = open_json("'normalizer': {'type': 'NFC'}, 'added_tokens': ["
                                    "{'id': 4, 'content': 'ab', 'special': true},"
                                    "{'id': 9, 'content': 'c?', 'special': true, 'normalized': true},"
                                    "{'id': 10, 'content': 'cc', 'special': false},"
                                    "{'id': 11, 'content': 'a;', 'special': true, 'normalized': true}],",
                                    "'ignore_merges': true,", &err);
    assert_ok(t, &err);
    expect_ids(t, "ab cc", ENCODE_CONTROL, "4 3 10");
    expect_ids(t, "ab cc", ENCODE_PLAIN, "0 1 3 10"); /* though "ab" is a whole word, and a merge */
    expect_marked(t, "ab ab ab", "^.....^^", "0 1 3 4 3 0 1");
    expect_marked(t, "ab ab", ".^...", "0 1 3 4");
    /* NFC shortens U+212B, and turns U+037E into a semicolon. */
    expect_marked(t, "c?\u212Bc?c?", "..^^^^^..", "9 2 8 9");
    expect_marked(t, "a\u037Ea\u037E", "....^^", "11 0");
    tokenizer_close(t);
}

static void the_frame_is_optional(void **state)
{
    (void)state;
    struct error err;
    struct tokenizer *t = open_json(
        "'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'s': {'ids': [7, 8]}},"
        "'single': [{'SpecialToken': {'id': 's'}}, {'Sequence': {}}, {'SpecialToken': {'id': 's'}}]},",
        "", &err);
    assert_ok(t, &err);
    expect_ids(t, "a", ENCODE_FRAME, "7 8 0 7 8");
    expect_ids(t, "a", ENCODE_CONTROL, "0");
    tokenizer_close(t);
}

static void other_kinds_are_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *top, *model, *words;
    } cases[] = {
        {"", "'type': 'Unigram', 'vocab': [],", "tokenizer.json: model.type is \"Unigram\""},
        {"", "'byte_fallback': true,", "byte_fallback"},
        {"", "'dropout': 0.1,", "dropout"},
        {"", "'end_of_word_suffix': '</w>',", "end_of_word_suffix"},
        {"", "'vocab': [],", "vocab must be an object"},
        {"", "'vocab': {'a': 1e99},", "must give \"a\" an id"},
        {"", "'merges': {},", "merges must be an array"},
        {"", "'merges': ['a b', ['a']],", "entry 1"},
        {"", "'merges': ['c c'],", "joins \"c\" and \"c\""},
        {"'pre_tokenizer': null,", "", "no ByteLevel step"},
        {"'pre_tokenizer': {'type': 'Metaspace'},", "", "\"Metaspace\""},
        {"'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '('}},", "", "is faulty"},
        {"'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'ByteLevel'}, {'type': "
         "'Digits'}]},",
         "", "pretokenizers[1].type follows ByteLevel"},
        {"'normalizer': {'type': 'NFKC'},", "", "\"NFKC\""},
        {"'decoder': {'type': 'WordPiece'},", "", "\"WordPiece\""},
        {"'post_processor': {'type': 'BertProcessing'},", "", "\"BertProcessing\""},
        {"'post_processor': {'type': 'TemplateProcessing', 'single': [1]},", "", "gives no ids"},
        {"'added_tokens': [{'id': -1, 'content': 'a'}],", "", "added_tokens[0].id"},
        {"oops", "", "not valid JSON at line 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        assert_fails(open_json(cases[i].top, cases[i].model, &err), &err, cases[i].words);
    }
}

/* The pages are never touched, so they take no memory. */
static void a_text_of_more_than_512_mib_is_refused(void **state)
{
    (void)state;
    const size_t length = (512 << 20) + 1;
    char *text = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(text != MAP_FAILED);
    struct error err;
    struct tokenizer *t = open_json("", "", &err);
    assert_ok(t, &err);
    struct id_list ids = {0};
    assert_fails(tokenizer_encode(t, text, length, ENCODE_PLAIN, &ids, &err), &err, "longer than 512 MiB");
    id_list_free(&ids);
    tokenizer_close(t);
    munmap(text, length);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiktoken_control_tokens_go_by_name),
        cmocka_unit_test(faulty_tiktoken_files_are_named),
        cmocka_unit_test(merges_go_by_rank_then_from_the_left),
        cmocka_unit_test(foreign_text_never_gives_a_control_token),
        cmocka_unit_test(the_frame_is_optional),
        cmocka_unit_test(other_kinds_are_refused_by_name),
        cmocka_unit_test(a_text_of_more_than_512_mib_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
