#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "support/check.h"

struct bytes {
    const char *data;
    size_t length;
};
#define BYTES(literal) ((struct bytes){literal, sizeof(literal) - 1})

static struct error err;

static void put(struct bytes content)
{
    free(scratch_file(".", "a b", content.data, content.length));
}

static void assert_reads_as(struct bytes content, struct bytes want)
{
    put(content);
    struct buffer text = {0};
    assert_ok(file_read_text("a b", &text, &err), &err);
    assert_int_equal(text.length, want.length);
    assert_memory_equal(text.data, want.data, want.length + 1);
    buffer_free(&text);
}

static void assert_refused(struct bytes content, const char *words)
{
    put(content);
    struct buffer text = {0};
    assert_fails(file_read_text("a b", &text, &err), &err, words);
    buffer_free(&text);
}

static void reads_text_however_it_was_saved(void **state)
{
    (void)state;
    const struct bytes want = BYTES("hi é\r\n😀");
    assert_reads_as(want, want);
    assert_reads_as(BYTES("\xEF\xBB\xBFhi é\r\n😀"), want);
    assert_reads_as(BYTES("\xFF\xFEh\0i\0 \0\xE9\0\r\0\n\0\x3D\xD8\x00\xDE"), want);
    assert_reads_as(BYTES("\xFE\xFF\0h\0i\0 \0\xE9\0\r\0\n\xD8\x3D\xDE\x00"), want);
    assert_reads_as(BYTES("h\0i\0 \0\xE9\0"), BYTES("hi é"));
    assert_reads_as(BYTES("\0h\0i\0 \0\xE9"), BYTES("hi é"));
    assert_reads_as(BYTES("one\0two\0"), BYTES("one\0two\0"));
    assert_reads_as(BYTES(""), BYTES(""));
    assert_reads_as(BYTES("\xFF\xFE"), BYTES(""));
}

static void names_the_first_byte_that_is_no_text(void **state)
{
    (void)state;
    assert_refused(BYTES("caf\xE9!"), "a b is not UTF-8 text at byte 3");
    assert_refused(BYTES("\xEF\xBB\xBFx\xC3"), "UTF-8 text at byte 4");
    assert_refused(BYTES("\xFF\xFEh\0i"), "UTF-16 text at byte 4");
    assert_refused(BYTES("\xFF\xFEh\0\x3D\xD8"), "UTF-16 text at byte 4");
    assert_refused(BYTES("\xFF\xFE\x00\xDE\x00\xDE"), "UTF-16 text at byte 2");
}

static void adds_a_long_file_or_standard_input(void **state)
{
    (void)state;
    enum { LENGTH = 200001 };
    char *content = xmalloc(LENGTH);
    for (size_t i = 0; i < LENGTH; i++)
        content[i] = (char)(i % 251);
    put((struct bytes){content, LENGTH});
    assert_non_null(freopen("a b", "rb", stdin));
    struct buffer got = {0};
    assert_ok(file_read("a b", &got, &err) && file_read("-", &got, &err), &err);
    assert_int_equal(got.length, 2 * LENGTH);
    assert_memory_equal(got.data, content, LENGTH);
    assert_memory_equal(got.data + LENGTH, content, LENGTH);
    buffer_free(&got);
    free(content);
}

static void tells_missing_files_from_folders(void **state)
{
    (void)state;
    put(BYTES(""));
    assert_true(file_exists("a b") && file_exists(".") && folder_exists("."));
    assert_false(file_exists("absent") || folder_exists("a b"));
    struct buffer got = {0};
    assert_fails(file_read("absent", &got, &err), &err, "cannot read absent");
    assert_int_equal(err.code, ERR_NOT_FOUND);
    assert_fails(file_read(".", &got, &err), &err, "directory");
    assert_int_equal(err.code, ERR_IO);
}

static void reads_a_range_whole_or_fails(void **state)
{
    (void)state;
    put(BYTES("abcdef"));
    const int fd = open("a b", O_RDONLY);
    char got[3];
    assert_ok(file_read_at(fd, "a b", 3, got, 3, &err), &err);
    assert_memory_equal(got, "def", 3);
    assert_fails(file_read_at(fd, "a b", 4, got, 3, &err), &err, "a b ends too early");
    assert_fails(file_read_at(fd, "a b", 1ULL << 32, got, 3, &err), &err, "ends too early");
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(reads_text_however_it_was_saved),
        IN_SCRATCH_FOLDER(names_the_first_byte_that_is_no_text),
        IN_SCRATCH_FOLDER(adds_a_long_file_or_standard_input),
        IN_SCRATCH_FOLDER(tells_missing_files_from_folders),
        IN_SCRATCH_FOLDER(reads_a_range_whole_or_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
