/* A folder of shards and an index. Whatever opens must list tensors that can be found and read, and that lie
 * apart. A shard whose section is JSON is given the length before it, and the data after it. */
#include <endian.h>
#include <unistd.h>

#include "base/path.h"
#include "checkpoint/checkpoint.h"
#include "invariants.h"
#include "models.h"
#include "support/check.h"

static void complete_shard(const char *folder, const struct section *s, json_t *header)
{
    enum { MAX_DATA_BYTES = 1 << 30 }; /* a hole in the file */
    json_int_t data_bytes = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry)
        data_bytes =
            MAX(data_bytes, json_integer_value(json_array_get(json_member(entry, "data_offsets"), 1)));
    struct buffer file = {0};
    buffer_add(&file, &(uint64_t){htole64(s->length)}, sizeof(uint64_t));
    buffer_add(&file, s->data, s->length);
    char *path = scratch_file(folder, s->name, file.data, file.length);
    REQUIRE(truncate(path, (off_t)file.length + MIN(data_bytes, MAX_DATA_BYTES)) == 0);
    free(path);
    buffer_free(&file);
}

static void check_tensors(const struct checkpoint *c)
{
    const struct stored_tensor *before = NULL;
    for (size_t i = 0; i < checkpoint_count(c); i++) {
        const struct stored_tensor *t = checkpoint_tensor(c, i);
        struct error err = {0};
        char byte;
        REQUIRE(checkpoint_find(c, t->name) == t);
        REQUIRE(!before || before->fd != t->fd || before->offset + before->size_bytes <= t->offset);
        REQUIRE(!t->type_is_known || t->size_bytes == t->n_elements * dtype_bytes(t->type));
        REQUIRE(!t->size_bytes || stored_tensor_read(t, t->size_bytes - 1, &byte, 1, &err));
        REQUIRE(!succeeded(stored_tensor_read(t, t->size_bytes, &byte, 1, &err), &err));
        before = t;
        fuzz_got_through = true;
    }
}

void fuzz(const struct input *in)
{
    char *folder = folder_of_input(in);
    for (const struct section *s = in->sections; s < in->sections + in->count; s++) {
        json_t *header = section_is_file(s) && !path_has_suffix(s->name, ".json") ? section_json(s) : NULL;
        if (header)
            complete_shard(folder, s, header);
        json_decref(header);
    }
    struct error err = {0};
    struct checkpoint *c = checkpoint_open(folder, &err);
    if (succeeded(c, &err))
        check_tensors(c);
    checkpoint_close(c);
    scratch_folder_free(folder);
}
