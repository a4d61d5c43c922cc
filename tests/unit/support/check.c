#include "support/check.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

void check_close(double got, double want, double tolerance, const char *what, const char *file, int line)
{
    if (fabs(got - want) <= tolerance)
        return;
    print_error("%s is %.9g, not within %g of %.9g\n", what, got, tolerance, want);
    _fail(file, line);
}

void fail_with(const struct error *err, const char *file, int line)
{
    print_error("failed: %s\n", err->message);
    _fail(file, line);
    abort(); /* not reached, but cmocka does not declare that */
}

void check_fails(bool ok, const struct error *err, const char *words, const char *file, int line)
{
    if (!ok && strstr(err->message, words))
        return;
    print_error("expected a failure with \"%s\", got: %s\n", words, ok ? "success" : err->message);
    _fail(file, line);
}

char *scratch_folder_new(void)
{
    const char *parent = getenv("TMPDIR");
    char *folder = xasprintf("%s/cairn-test-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(folder));
    return folder;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

void scratch_folder_free(char *folder)
{
    assert_int_equal(nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    free(folder);
}

char *scratch_file(const char *folder, const char *name, const void *bytes, size_t length)
{
    char *path = xasprintf("%s/%s", folder, name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    assert_int_equal(fclose(file), 0);
    return path;
}

int scratch_enter(void **state)
{
    *state = scratch_folder_new();
    return chdir(*state);
}

int scratch_leave(void **state)
{
    const int status = chdir("..");
    scratch_folder_free(*state);
    return status;
}
