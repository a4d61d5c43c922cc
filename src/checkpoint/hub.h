/* Finding a model: a folder, or a name on a Hugging Face hub, kept in that hub's cache layout. */
#pragma once

#include "base/error.h"

/* The files that a command needs. Each includes the ones before it. */
enum model_files {
    FILES_CONFIG,  /* config.json alone */
    FILES_TEXT,    /* every small file: tokenizer, chat template, generation settings */
    FILES_WEIGHTS, /* the shards and their index */
};

struct pull_options {
    const char *revision; /* a branch, a tag or a commit; NULL for "main" */
    const char *folder;   /* plain files go here in place of the cache; NULL for the cache */
    enum model_files files;
};

/* Asks the hub for the revision, and downloads what is missing or damaged. If the hub is out of reach or
 * HF_HUB_OFFLINE is set, a whole earlier download will do. Returns the folder, which the caller frees. */
char *hub_pull(const char *name, const struct pull_options *options, struct error *err);

/* Returns the folder for a MODEL argument, which the caller frees. A name whose files are all in the
 * cache needs no network; any other is pulled. What looks like a path never reaches the network.
 * `revision` is NULL for "main", and must be NULL for a folder. */
char *model_locate(const char *model, const char *revision, enum model_files files, struct error *err);
