#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "checkpoint/hub/partial.h"
#include "support/check.h"

/* Both hold "abc". The hashes are from sha256sum and git hash-object. */
static const struct remote_file files[] = {
    {"lfs", 3, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
    {"git", 3, "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f"},
};

static void only_the_right_bytes_get_the_final_name(void **state)
{
    (void)state;
    char *folder = scratch_folder_new();
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char *left = scratch_file(folder, "partial", "ax", 2),
             *final = xasprintf("%s/new/%s", folder, files[i].name);
        _Atomic uint64_t progress;
        struct partial p = {.path = left, .file = &files[i], .progress = &progress};
        struct error err;
        assert_ok(partial_open(&p, &err) && partial_append(&p, "c", 1, &err), &err);
        assert_int_equal(progress, 3);
        assert_false(file_has_hash(left, &files[i], &progress));
        assert_fails(partial_publish(&p, final, &err), &err, "hash");
        assert_false(file_exists(final));

        assert_ok(partial_append(&p, "ayy", 3, &err) && partial_cut(&p, 1, &err), &err);
        assert_ok(partial_append(&p, "bc", 2, &err) && partial_publish(&p, final, &err), &err);
        partial_close(&p);
        assert_true(file_has_hash(final, &files[i], &progress));
        assert_false(file_exists(left));
        free(final);
        free(left);
    }
    scratch_folder_free(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_right_bytes_get_the_final_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
