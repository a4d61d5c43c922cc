/* A file that is read for as long as a server runs, and must not change meanwhile.
 *
 * A read counts only if the file's size and time of change are afterwards what they were. Otherwise the path
 * is opened again, and accepted if it has the first size, and the same bytes in a sample of its blocks. So a
 * file can be mended while it is in use. One thread at a time may use it. */
#pragma once

#include <time.h>

#include "base/disk_reader.h"

struct watched_file {
    const char *path;
    int fd; /* keeps its number when the path is opened again */
    bool is_direct;
    unsigned n_openings;
    uint64_t size_bytes, sample;
    struct timespec changed;
};

/* `like_fd` is open on the file as it must be. With `direct`, reads bypass the page cache where the file
 * system allows. The path must outlive the file, which needs closing only after a success. */
bool watched_open(struct watched_file *f, const char *path, int like_fd, bool direct, struct error *err);
void watched_close(struct watched_file *f);

/* Sees to it that a read which is done has at least `needed_bytes`, and the right ones: it is made again if
 * there is any doubt. `n_openings` is the file's, from when the read was started. */
bool watched_confirm(struct watched_file *f, struct disk_read *read, size_t needed_bytes, unsigned n_openings,
                     struct error *err);
