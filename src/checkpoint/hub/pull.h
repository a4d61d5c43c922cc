/* Chooses the files of a model that cairn can use, and brings them into a store. */
#pragma once

#include "checkpoint/hub/store.h"

struct pull {
    const char *name, *revision;
    const struct store *store;
    enum model_files files;
    bool patient; /* waits for a hub that does not answer at first */
    bool recheck; /* reads blobs that another program wrote, or that have changed, to check their hashes */

    char commit[SHA1_DIGITS + 1]; /* set once the hub has listed the files */
};

bool pull_run(struct pull *pull, struct error *err);
