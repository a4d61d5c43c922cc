#include <fcntl.h>

#include "base/file.h"
#include "engine/disk/entry.h"
#include "support/check.h"

static struct entry_id sample_id(void)
{
    const struct cache_key root = key_extend(&(struct cache_key){0}, "salt", 4);
    return (struct entry_id){root, key_of_tokens(&root, (const int32_t[]){1, 2, 3}, 3), 3, true};
}

/* Users have files of this version, so these figures must never change. */
static void version_1_keeps_its_names_and_its_bytes(void **state)
{
    (void)state;
    const struct entry_id id = sample_id();
    assert_string_equal(entry_name(&id).text,
                        "659060b415e7221b02894d00eff79b453b46d335964cc2766bdfb64b6a1732cc-"
                        "5c581d241cc010748d1f24f28a61b072e5a40b733cb71b116aafd5a4e06a43e6-3.state");
    struct error err;
    struct buffer file = {0};
    assert_ok(entry_write(AT_FDCWD, &id, "payload", 7, &err), &err);
    assert_ok(file_read(entry_name(&id).text, &file, &err), &err);
    assert_int_equal(file.length, ENTRY_HEADER_BYTES + 7);
    assert_memory_equal(file.data, "cairnpfx\1\0\0\0\3\0\1\0", 16);
    assert_memory_equal(file.data + 88,
                        "\x25\x94\xD4\xC3\x89\xB5\xCC\xD3"
                        "payload",
                        15);
    buffer_free(&file);

    char payload[8];
    assert_ok(entry_read(AT_FDCWD, &id, payload, 7, &err), &err);
    assert_memory_equal(payload, "payload", 7);
    assert_fails(entry_read(AT_FDCWD, &id, payload, 8, &err), &err, "wrong size");
}

static void only_our_own_names_are_entries(void **state)
{
    (void)state;
    const struct entry_id id = sample_id();
    struct entry_id parsed;
    assert_true(entry_parse_name(entry_name(&id).text, &parsed));
    assert_true(key_equals(&parsed.origin, &id.origin) && key_equals(&parsed.key, &id.key));
    assert_true(parsed.n_tokens == 3 && parsed.has_state);
    for (size_t at = 0; entry_name(&id).text[at]; at++) {
        struct entry_name name = entry_name(&id);
        name.text[at] = 'X';
        assert_false(entry_parse_name(name.text, &parsed));
        name.text[at] = 0;
        assert_false(entry_parse_name(name.text, &parsed));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_SCRATCH_FOLDER(version_1_keeps_its_names_and_its_bytes),
                                       cmocka_unit_test(only_our_own_names_are_entries)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
