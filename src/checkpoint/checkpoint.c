#include "checkpoint/checkpoint.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "checkpoint/shard.h"
#include "checkpoint/shard_list.h"

struct entry {
    const struct stored_tensor *tensor;
};

struct checkpoint {
    struct shard **shards;
    size_t n_shards;
    struct entry *listed; /* in the order of checkpoint_tensor */
    size_t n_listed;
    struct entry *slots; /* a hash table with linear probing, at most half full */
    size_t n_slots;
    uint64_t seed; /* differs from run to run, so that no file can be made of names that collide */
};

/* The slot that holds `name`, or the empty one where it belongs. The hash is FNV-1a, stirred. */
static struct entry *slot_of(const struct checkpoint *c, const char *name)
{
    struct random hash = {c->seed};
    for (const char *at = name; *at; at++)
        hash.state = (hash.state ^ (uint8_t)*at) * 0x100000001B3;
    size_t i = random_bits(&hash) % c->n_slots;
    while (c->slots[i].tensor && strcmp(c->slots[i].tensor->name, name) != 0)
        i = (i + 1) % c->n_slots;
    return &c->slots[i];
}

static bool open_shards(struct checkpoint *c, const char *folder, json_t *names, struct error *err)
{
    size_t n_tensors = 0;
    c->shards = xcalloc(json_object_size(names), sizeof(struct shard *));
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at)) {
        char *path = xasprintf("%s/%s", folder, json_object_iter_key(at));
        struct shard *s = shard_open(path, err);
        free(path);
        if (!s)
            return false;
        c->shards[c->n_shards++] = s;
        n_tensors += s->n_tensors;
    }
    c->listed = xcalloc(n_tensors, sizeof *c->listed);
    c->n_slots = 2 * n_tensors + 1;
    c->slots = xcalloc(c->n_slots, sizeof *c->slots);
    return true;
}

/* Where two shards hold the same name, the index says which counts. */
static bool add_tensors(struct checkpoint *c, const struct shard *s, const char *shard_name,
                        const json_t *weight_map, struct error *err)
{
    for (size_t i = 0; i < s->n_tensors; i++) {
        const struct stored_tensor *t = &s->tensors[i];
        const json_t *home = json_object_get(weight_map, t->name);
        if (home && !json_is_text(home, shard_name))
            continue;
        struct entry *slot = slot_of(c, t->name);
        if (slot->tensor)
            return error_set(err, ERR_CORRUPT,
                             "tensor %.200s is in both %s and %s; remove the file that does not belong",
                             t->name, slot->tensor->path, t->path);
        slot->tensor = t;
        c->listed[c->n_listed++] = *slot;
    }
    return true;
}

static bool index_tensors(struct checkpoint *c, const char *folder, const struct shard_list *list,
                          struct error *err)
{
    json_t *map = list->weight_map;
    void *name = json_object_iter(list->names);
    for (size_t i = 0; i < c->n_shards; i++, name = json_object_iter_next(list->names, name))
        if (!add_tensors(c, c->shards[i], json_object_iter_key(name), map, err))
            return false;
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at))
        if (!checkpoint_find(c, json_object_iter_key(at)))
            return error_set(err, ERR_CORRUPT,
                             "%s/%s lacks tensor %.200s, which %s places there; download both again", folder,
                             json_string_value(json_object_iter_value(at)), json_object_iter_key(at),
                             SHARD_INDEX_NAME);
    return true;
}

struct checkpoint *checkpoint_open(const char *folder, struct error *err)
{
    struct checkpoint *c = xcalloc(1, sizeof *c);
    c->seed = (uint64_t)(clock_seconds() * 1e9);
    struct shard_list list;
    const bool ok = shard_list_of_folder(&list, folder, err) && open_shards(c, folder, list.names, err) &&
                    index_tensors(c, folder, &list, err);
    shard_list_free(&list);
    if (ok)
        return c;
    checkpoint_close(c);
    return NULL;
}

void checkpoint_close(struct checkpoint *c)
{
    if (!c)
        return;
    for (size_t i = 0; i < c->n_shards; i++)
        shard_close(c->shards[i]);
    free(c->shards);
    free(c->listed);
    free(c->slots);
    free(c);
}

const struct stored_tensor *checkpoint_find(const struct checkpoint *c, const char *name)
{
    return slot_of(c, name)->tensor;
}

size_t checkpoint_count(const struct checkpoint *c)
{
    return c->n_listed;
}

const struct stored_tensor *checkpoint_tensor(const struct checkpoint *c, size_t index)
{
    assert(index < c->n_listed);
    return c->listed[index].tensor;
}

bool stored_tensor_read(const struct stored_tensor *t, uint64_t offset, void *to, size_t size_bytes,
                        struct error *err)
{
    if (offset > t->size_bytes || size_bytes > t->size_bytes - offset)
        return error_set(err, ERR_CORRUPT, "%s: tensor %s is smaller than the model needs", t->path, t->name);
    return file_read_at(t->fd, t->path, t->offset + offset, to, size_bytes, err);
}
