#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/shard_list.h"
#include "support/check.h"

/* JSON in this file is written with ' for ". */
#define ENTRY(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define FOUR_BYTES(name) "{" ENTRY(name, "U8", "4", "0,4") "}"

static struct error err;

static char *with_quotes(const char *text)
{
    char *json = xstrdup(text);
    for (char *quote = strchr(json, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return json;
}

static void write_text(const char *name, const char *text)
{
    char *json = with_quotes(text);
    free(scratch_file(".", name, json, strlen(json)));
    free(json);
}

/* The data is a hole in the file, but for its last four bytes, which are "last". */
static void write_shard(const char *name, const char *header, uint64_t data_bytes)
{
    char *json = with_quotes(header);
    const uint64_t length = strlen(json);
    const int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_int_equal(write(fd, &length, 8), 8);
    assert_int_equal(write(fd, json, length), length);
    assert_int_equal(pwrite(fd, "last", 4, (off_t)(8 + length + data_bytes - 4)), 4);
    close(fd);
    free(json);
}

static void assert_refused(const char *words)
{
    assert_fails(checkpoint_open(".", &err), &err, words);
}

static void assert_holds(const char *names)
{
    struct checkpoint *c = checkpoint_open(".", &err);
    assert_ok(c, &err);
    assert_int_equal(checkpoint_count(c), strlen(names));
    for (size_t i = 0; names[i]; i++) {
        const char name[] = {names[i], '\0'};
        assert_ptr_equal(checkpoint_find(c, name), checkpoint_tensor(c, i));
    }
    checkpoint_close(c);
}

static void reads_a_published_layout(void **state)
{
    (void)state;
    struct checkpoint *c = checkpoint_open(TEST_DATA "/tiny-k31", &err);
    assert_ok(c, &err);
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < checkpoint_count(c); i++) {
        const struct stored_tensor *t = checkpoint_tensor(c, i);
        assert_ptr_equal(checkpoint_find(c, t->name), t);
        total_bytes += t->size_bytes;
    }
    assert_int_equal(total_bytes, 4679424); /* the index's total_size */
    assert_int_equal(checkpoint_find(c, "language_model.lm_head.weight")->type, DTYPE_BF16);
    assert_null(checkpoint_find(c, "language_model.lm_head"));
    checkpoint_close(c);
}

static void reads_beyond_4_gib(void **state)
{
    (void)state;
    write_shard("model.safetensors",
                "{" ENTRY("high", "F16", "1,2", "5368709120,5368709124") "," //
                ENTRY("wide", "U8", "5,1073741824", "0,5368709120") "}",
                5368709124);
    struct checkpoint *c = checkpoint_open(".", &err);
    assert_ok(c, &err);
    const struct stored_tensor *high = checkpoint_find(c, "high"), *wide = checkpoint_find(c, "wide");
    char got[4];
    assert_ok(stored_tensor_read(high, 0, got, 4, &err), &err);
    assert_memory_equal(got, "last", 4);
    assert_int_equal(wide->n_elements, 5368709120);
    assert_ok(stored_tensor_read(wide, 5368709116, got, 4, &err), &err);
    assert_memory_equal(got, "\0\0\0\0", 4);
    assert_fails(stored_tensor_read(wide, 5368709117, got, 4, &err), &err, "smaller than");
    assert_fails(stored_tensor_read(high, UINT64_MAX, got, 2, &err), &err, "smaller than");
    assert_int_equal(truncate("model.safetensors", 1000), 0);
    assert_fails(stored_tensor_read(high, 0, got, 4, &err), &err, "model.safetensors ends too early");
    checkpoint_close(c);
}

static void accepts_unusual_tensors(void **state)
{
    (void)state;
    write_shard("model.safetensors",
                "{'__metadata__':{'format':'pt'}," ENTRY("b", "I64", "", "0,8") "," //
                ENTRY("a", "F32", "0,3", "0,0") "," ENTRY("c", "F2_NEW", "16", "8,12") "}   ",
                12);
    assert_holds("abc");
    struct checkpoint *c = checkpoint_open(".", &err);
    assert_false(checkpoint_find(c, "b")->type_is_known);
    assert_int_equal(checkpoint_find(c, "b")->n_elements, 1);
    assert_string_equal(checkpoint_find(c, "c")->type_name, "F2_NEW");
    checkpoint_close(c);
}

static void refuses_bad_headers(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "damaged header"},
        {"[]", "no JSON object"},
        {"{'a':1}", "tensor a: dtype"},
        {"{" ENTRY("a", "U8", "4", "0,4") "," ENTRY("a", "U8", "4", "0,4") "}", "duplicate"},
        {"{" ENTRY("a", "U8", "-4", "0,4") "}", "none negative"},
        {"{" ENTRY("a", "U8", "4.5", "0,4") "}", "whole numbers"},
        {"{" ENTRY("a", "U8", "1,1,1,1,1,1,1,1,4", "0,4") "}", "at most 8"},
        {"{" ENTRY("a", "U8", "4611686018427387905,4", "0,4") "}", "impossibly large"},
        {"{" ENTRY("a", "F32", "4611686018427387905", "0,4") "}", "its data has 4 bytes"},
        {"{" ENTRY("a", "I64", "4", "0,4") "}", "4 values of I64"},
        {"{" ENTRY("a", "U8", "4", "4,0") "}", "data_offsets"},
        {"{" ENTRY("a", "U8", "4", "-4,0") "}", "data_offsets"},
        {"{" ENTRY("a", "U8", "4", "0") "}", "data_offsets"},
        {"{" ENTRY("a", "U8", "3", "0,3") "," ENTRY("b", "U8", "2", "2,4") "}", "a and b overlap"},
        {"{" ENTRY("a", "U8", "5", "0,5") "}", "shorter than its header says"},
        {"{" ENTRY("a", "U8", "1", "9223372036854775806,9223372036854775807") "}", "shorter than"},
        {"{" ENTRY("a", "U8", "3", "0,3") "}", "longer than its header says"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_shard("model.safetensors", cases[i][0], 4);
        assert_refused(cases[i][1]);
        assert_non_null(strstr(err.message, "model.safetensors"));
    }
}

static void refuses_a_shard_cut_anywhere(void **state)
{
    (void)state;
    write_shard("model.safetensors", FOUR_BYTES("a"), 4);
    for (off_t size = 8 + sizeof FOUR_BYTES("a") - 1 + 3; size >= 0; size--) {
        assert_int_equal(truncate("model.safetensors", size), 0);
        assert_refused("short");
    }
}

static void names_what_stands_in_for_weights(void **state)
{
    (void)state;
    assert_fails(checkpoint_open("absent", &err), &err, "cannot read the folder absent");
    assert_refused("has no weights");
    write_text("pytorch_model.bin", "");
    assert_refused("pytorch_model.bin, but cairn reads only safetensors");
    write_text("q4.gguf", "");
    assert_refused("q4.gguf");
    assert_int_equal(symlink("blob", "model.safetensors"), 0);
    assert_refused("link whose target is missing");
    write_text("blob", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4\n");
    assert_refused("Git LFS pointer");
    write_text("blob", "<html>Not found</html>");
    assert_refused("not a safetensors file");
    write_shard("blob", FOUR_BYTES("a"), 4);
    assert_holds("a");
    assert_int_equal(unlink("blob") || mkfifo("blob", 0600), 0);
    assert_refused("not a plain file");
}

static void finds_shards_without_an_index(void **state)
{
    (void)state;
    write_text("._x.safetensors", "");
    write_shard("consolidated.safetensors", FOUR_BYTES("z"), 4);
    write_shard("x.safetensors", FOUR_BYTES("x"), 4);
    write_shard("y.safetensors", FOUR_BYTES("y"), 4);
    assert_holds("xy");
    write_shard("y.safetensors", FOUR_BYTES("x"), 4);
    assert_refused("tensor x is in both");
    write_shard("model-00001-of-000003.safetensors", FOUR_BYTES("a"), 4);
    write_shard("model-00003-of-000003.safetensors", FOUR_BYTES("c"), 4);
    assert_refused("model-00002-of-000003.safetensors is missing");
    write_shard("model-00002-of-000003.safetensors", FOUR_BYTES("b"), 4);
    assert_holds("abc");
    write_shard("model-00001-of-000004.safetensors", FOUR_BYTES("d"), 4);
    assert_refused("remove the stale ones");
    write_shard("model.safetensors", FOUR_BYTES("m"), 4);
    assert_holds("m");
}

static void follows_the_index(void **state)
{
    (void)state;
    write_text(SHARD_INDEX_NAME, "\xEF\xBB\xBF{'weight_map':{'a':'one','b':'two'}}\r\n");
    write_shard("model.safetensors", FOUR_BYTES("m"), 4);
    assert_holds("m");
    write_shard("one", "{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("b", "U8", "2", "2,4") "}", 4);
    assert_refused("two is missing");
    write_shard("two", FOUR_BYTES("c"), 4);
    assert_refused("two lacks tensor b");
    write_shard("two", FOUR_BYTES("b"), 4);
    assert_holds("ab");
}

static void refuses_bad_indexes(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'weight_map':", "not valid JSON"},
        {"{'weight_map':[]}", "no weight_map"},
        {"{'weight_map':{'a':3}}", "inside the model's folder"},
        {"{'weight_map':{'a':'../one'}}", "inside the model's folder"},
        {"{'weight_map':{'a':'sub/../../one'}}", "inside the model's folder"},
        {"{'weight_map':{'a':'/one'}}", "inside the model's folder"},
        {"{'weight_map':{'a':'one\\u0000x'}}", "inside the model's folder"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_text(SHARD_INDEX_NAME, cases[i][0]);
        assert_refused(cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(reads_a_published_layout),      IN_SCRATCH_FOLDER(reads_beyond_4_gib),
        IN_SCRATCH_FOLDER(accepts_unusual_tensors),       IN_SCRATCH_FOLDER(refuses_bad_headers),
        IN_SCRATCH_FOLDER(refuses_a_shard_cut_anywhere),  IN_SCRATCH_FOLDER(names_what_stands_in_for_weights),
        IN_SCRATCH_FOLDER(finds_shards_without_an_index), IN_SCRATCH_FOLDER(follows_the_index),
        IN_SCRATCH_FOLDER(refuses_bad_indexes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
