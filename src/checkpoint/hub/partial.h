/* A file that is being downloaded, and the hash of what it holds so far. Bytes are hashed as they are
 * written, so only a file that is resumed is read back. The caller holds the file's lock. */
#pragma once

#include <stdatomic.h>

#include "checkpoint/hub/remote.h"

struct partial {
    const char *path;
    const struct remote_file *file; /* what it should become */
    int fd;
    uint64_t size_bytes;
    _Atomic uint64_t *progress; /* follows size_bytes, for another thread to read */
    struct digest *digest;
};

/* The caller fills `path`, `file` and `progress`, and closes the partial after any outcome. Opening keeps
 * what an earlier run left. Closing removes a file that is empty. */
bool partial_open(struct partial *p, struct error *err);
void partial_close(struct partial *p);

bool partial_append(struct partial *p, const void *bytes, size_t length, struct error *err);

/* Drops all but the first `size_bytes`. */
bool partial_cut(struct partial *p, uint64_t size_bytes, struct error *err);

/* Replaces the content with that of `source`, a file of the full size. */
bool partial_copy(struct partial *p, const char *source, struct error *err);

/* Renames a full file to `path` if its hash is right. If not, empties it and fails with ERR_CORRUPT. */
bool partial_publish(struct partial *p, const char *path, struct error *err);

/* Whether the file at `path`, which has the full size, has the right hash. */
bool file_has_hash(const char *path, const struct remote_file *file, _Atomic uint64_t *progress);
