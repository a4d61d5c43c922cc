/* Reads that run while their caller computes. They go through io_uring; or through a few threads, if the
 * build lacks liburing, the kernel refuses a ring, or CAIRN_READER is "threads". One thread at a time may use
 * it. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "base/error.h"

enum {
    DISK_BLOCK_BYTES = 4096, /* the alignment of a read that bypasses the page cache */
    MAX_DISK_READS = 512,    /* at one time */
};

/* It must stay where it is until it is done. */
struct disk_read {
    int fd;
    uint64_t offset;
    char *to;
    size_t size_bytes;

    size_t done_bytes; /* fewer after a failure, or at the file's end */
    bool is_done;
    STAILQ_ENTRY(disk_read) link;
};

struct disk_reader;

struct disk_reader *disk_reader_new(struct error *err);
void disk_reader_free(struct disk_reader *r); /* all reads must be done; takes NULL */

bool disk_reader_has_ring(const struct disk_reader *r);

void disk_reader_start(struct disk_reader *r, struct disk_read *read);
bool disk_reader_is_done(struct disk_reader *r, const struct disk_read *read);
void disk_reader_wait(struct disk_reader *r, const struct disk_read *read);

/* Reads on the calling thread. Returns the errno of a failure, or 0. */
int disk_read_now(struct disk_read *read);
