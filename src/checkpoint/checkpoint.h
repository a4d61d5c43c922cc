/* The tensors of a model folder: safetensors shards, with an index or without.
 *
 * Opening reads every shard's header and checks it against the file's size and the index, so a tensor
 * that can be found can be read. No weight is read until asked for. Any thread may use an open
 * checkpoint. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/dtype.h"
#include "base/error.h"

enum { STORED_MAX_RANK = 8 };

struct stored_tensor {
    const char *name;
    const char *path;      /* of its shard, for messages */
    const char *type_name; /* as the header spells it: "BF16" */
    bool type_is_known;    /* false for a type outside `enum dtype`, which matters only if it is used */
    enum dtype type;
    int rank;
    uint64_t shape[STORED_MAX_RANK];
    uint64_t n_elements;
    uint64_t offset, size_bytes; /* of its data, from the start of the shard */
    int fd;
};

struct checkpoint;

struct checkpoint *checkpoint_open(const char *folder, struct error *err);
void checkpoint_close(struct checkpoint *c);

/* NULL if there is no such tensor. It lives as long as the checkpoint. */
const struct stored_tensor *checkpoint_find(const struct checkpoint *c, const char *name);

/* Lists the tensors, shard by shard and in the order of their data. `index` is below the count. */
size_t checkpoint_count(const struct checkpoint *c);
const struct stored_tensor *checkpoint_tensor(const struct checkpoint *c, size_t index);

/* Reads `size_bytes` from `offset` bytes into a tensor's data. A range beyond its end is an error. */
bool stored_tensor_read(const struct stored_tensor *t, uint64_t offset, void *to, size_t size_bytes,
                        struct error *err);
