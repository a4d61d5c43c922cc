#include <errno.h>
#include <glob.h>

#include "base/file.h"
#include "base/path.h"
#include "support/check.h"

static struct error err;

static void assert_holds(const char *path, const char *want)
{
    struct buffer got = {0};
    assert_ok(file_read(path, &got, &err), &err);
    assert_string_equal(got.data, want);
    buffer_free(&got);
}

static void knows_suffixes(void **state)
{
    (void)state;
    assert_true(path_has_suffix("a.json", ".json") && path_has_suffix(".json", ".json"));
    assert_false(path_has_suffix("json", ".json") || path_has_suffix("a.json.tmp", ".json"));
}

static void knows_which_paths_stay_inside(void **state)
{
    (void)state;
    for (const char *const *path = (const char *const[]){"a", "a//b/", "./a", "..a", "a..", "...", NULL};
         *path; path++)
        assert_true(path_stays_inside(*path));
    for (const char *const *path = (const char *const[]){"", "/a", "..", "../a", "a/..", "a//../b", NULL};
         *path; path++)
        assert_false(path_stays_inside(*path));
}

static void writing_replaces_a_link_and_not_its_target(void **state)
{
    (void)state;
    assert_ok(path_write_text("a/b c/old", "kept", &err) && path_write_link("d/link", "../a/b c/old", &err),
              &err);
    uint64_t size_bytes;
    assert_true(path_file_size("d/link", &size_bytes));
    assert_int_equal(size_bytes, 4);
    assert_false(path_file_size("d", &size_bytes));
    assert_ok(path_write_text("d/link", "new", &err), &err);
    assert_holds("d/link", "new");
    assert_holds("a/b c/old", "kept");
}

static void a_failed_write_leaves_nothing(void **state)
{
    (void)state;
    assert_ok(path_write_text("folder/file", "kept", &err), &err);
    assert_fails(path_write_text("folder/file/below", "", &err), &err, "cannot write folder/file:");
    assert_fails(path_write_text("folder", "", &err), &err, "cannot write folder:");
    assert_holds("folder/file", "kept");
    glob_t entries;
    assert_int_equal(glob("*", 0, NULL, &entries), 0);
    assert_int_equal(entries.gl_pathc, 1);
    globfree(&entries);
}

static void a_full_disk_has_its_own_code(void **state)
{
    (void)state;
    errno = ENOSPC;
    assert_fails(path_cannot_write("a", &err), &err, "make room");
    assert_int_equal(err.code, ERR_NO_ROOM);
    errno = EACCES;
    assert_fails(path_cannot_write("a", &err), &err, "Permission denied");
    assert_int_equal(err.code, ERR_IO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(knows_suffixes),
        IN_SCRATCH_FOLDER(knows_which_paths_stay_inside),
        IN_SCRATCH_FOLDER(writing_replaces_a_link_and_not_its_target),
        IN_SCRATCH_FOLDER(a_failed_write_leaves_nothing),
        IN_SCRATCH_FOLDER(a_full_disk_has_its_own_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
