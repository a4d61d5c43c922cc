/* Brings files from a hub to their places on disk, several at a time.
 *
 * A file gets its final name only once its size and hash are right, so the process may be killed at any
 * moment. Each is written under a lock, the one that huggingface_hub takes, so pulls may run side by side. */
#pragma once

#include <stdatomic.h>

#include "checkpoint/hub/remote.h"

struct download {
    struct remote_file file;
    char *path;           /* the final name */
    char *spare;          /* where a copy may lie already, or NULL */
    char *partial, *lock; /* while it is written */
    char *stamp;          /* remembers that the hash was checked */
    bool named_by_hash;   /* `path` may hold nothing but this file */
    bool trust_name;      /* and then need not be read to check that */

    _Atomic uint64_t done_bytes;
    bool done;
};

/* Whether the file is in place, and known to be right without reading it. */
bool download_is_current(const struct download *d);

/* Checks that the disk has room, and then shows progress as `what`. One file's failure does not stop the
 * others; `done` tells which are in place, and the error is that of the first to fail. */
bool download_all(const struct remote *r, struct download *downloads, size_t n, const char *what,
                  struct error *err);

void download_free(struct download *d); /* frees its paths */
