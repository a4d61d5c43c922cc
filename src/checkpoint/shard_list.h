/* Decides which of a model's files hold its weights. Loading and downloading share the rule, so that
 * what is fetched is what is read. The first of these that exists counts:
 *
 *     1. the files that the index names (unless all of them are gone and model.safetensors is there)
 *     2. model.safetensors
 *     3. a series named PREFIX-N-of-M.safetensors, which must be whole; the prefix "model" wins
 *     4. every other .safetensors file
 *
 * A set of file names is a JSON object whose keys are the names. */
#pragma once

#include "base/json.h"

#define SHARD_INDEX_NAME "model.safetensors.index.json"
#define SINGLE_SHARD_NAME "model.safetensors"

struct shard_list {
    json_t *names;      /* the set of shards: relative paths that stay inside the folder */
    json_t *weight_map; /* from a tensor's name to its shard's; NULL when no index is used */
};

/* Chooses among `files`, the set of names at the top of a model. If the index is one of them, it is read
 * from `folder`. `model` is for messages. After any outcome, the caller frees the list. */
bool shard_list_choose(struct shard_list *list, json_t *files, const char *folder, const char *model,
                       struct error *err);

/* The same, among the files that `folder` holds. */
bool shard_list_of_folder(struct shard_list *list, const char *folder, struct error *err);

void shard_list_free(struct shard_list *list);
