/* A folder of the disk cache. Each line of "names" is a file's name, with "." for all but the first digit of
 * each key. Its file is the sound entry of "payload", with the bytes of "damage" XORed over it or added to
 * it, and as many taken from its end as "cut" has. Only an undamaged entry may be read, and the catalog must
 * be able to evict whatever has an end. */
#include <unistd.h>

#include "base/file.h"
#include "engine/disk/folder.h"
#include "invariants.h"
#include "support/check.h"

enum { MAX_FILES = 12 };

static bool parse_line(const char *line, struct entry_id *id)
{
    struct buffer name = {0};
    for (int n_keys = 0; *line; line++)
        if (*line == '.' && n_keys++ < 2)
            buffer_printf(&name, "%063d", 0);
        else
            buffer_add_char(&name, *line);
    const bool is_entry = entry_parse_name(buffer_text(&name), id);
    REQUIRE(!is_entry || strcmp(entry_name(id).text, buffer_text(&name)) == 0);
    buffer_free(&name);
    return is_entry;
}

/* Returns whether the file has changed. */
static bool spoil(const char *folder, const struct entry_id *id, const struct section *damage, size_t n_cut)
{
    struct buffer file = {0};
    char *path = xasprintf("%s/prefixes/%s", folder, entry_name(id).text);
    REQUIRE(file_read(path, &file, &(struct error){0}));
    const size_t length = file.length;
    bool has_changed = false;
    for (size_t i = 0; i < damage->length; i++) {
        if (i >= length)
            buffer_add_char(&file, 0);
        file.data[i] ^= damage->data[i];
        has_changed |= damage->data[i] && i < length;
    }
    const size_t n_kept = file.length - MIN(n_cut, file.length);
    free(scratch_file(folder, path + strlen(folder) + 1, file.data, n_kept));
    buffer_free(&file);
    free(path);
    return has_changed || n_kept != length;
}

static void check_entry(const char *folder, int fd, const struct entry_id *id, const struct input *in)
{
    const struct section *payload = input_find(in, "payload");
    struct error err = {0};
    REQUIRE(entry_write(fd, id, payload->data, payload->length, &err));
    const bool is_damaged = spoil(folder, id, input_find(in, "damage"), input_find(in, "cut")->length);
    char *found = xmalloc(payload->length);
    REQUIRE(succeeded(entry_read(fd, id, found, payload->length, &err), &err) == !is_damaged);
    REQUIRE(is_damaged || memcmp(found, payload->data, payload->length) == 0);
    fuzz_got_through |= !is_damaged;
    free(found);
}

static void check_catalog(int fd)
{
    struct catalog catalog;
    catalog_init(&catalog, MAX_FILES);
    folder_list(fd, &catalog);
    for (struct record *r; (r = catalog_victim(&catalog, NULL));) {
        REQUIRE(r->id.has_state || !catalog_next(&catalog, &r->id.key, NULL));
        catalog_remove(&catalog, r);
    }
    const struct record *left; /* only names that lead round in a circle */
    TAILQ_FOREACH (left, &catalog.by_age, by_age)
        REQUIRE(!left->id.has_state && catalog_next(&catalog, &left->id.key, NULL));
    REQUIRE(catalog.count > 0 || catalog.size_bytes == 0);
    catalog_free(&catalog);
}

void fuzz(const struct input *in)
{
    const struct section *names = input_find(in, "names");
    char *folder = scratch_folder_new(), *lines = xstrndup(names->data, names->length), *rest = lines;
    const int fd = folder_open(folder, &(struct error){0});
    REQUIRE(fd >= 0);
    struct entry_id id;
    for (int i = 0; rest && i < MAX_FILES; i++)
        if (parse_line(strsep(&rest, "\n"), &id))
            check_entry(folder, fd, &id, in);
    check_catalog(fd);
    close(fd);
    free(lines);
    scratch_folder_free(folder);
}
