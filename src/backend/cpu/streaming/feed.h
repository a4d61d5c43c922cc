/* Pieces of weights on their way from the disk, first in and first out, in a window of memory that is used as
 * a ring. A read covers whole blocks, so a piece's bytes begin somewhere inside its first. */
#pragma once

#include "backend/streaming.h"
#include "backend/tensor.h"
#include "base/watched_file.h"

enum {
    MAX_FEED_PIECES = MAX_DISK_READS / MAX_EXTENTS / 2, /* two feeds share a reader */
    PIECE_SLACK_BYTES = MAX_EXTENTS * 2 * DISK_BLOCK_BYTES,
};

/* What feeds share. */
struct disk {
    struct disk_reader *reader;
    struct watched_file *files; /* by the fd of an extent; one without a path is not open */
    size_t n_files;
    struct streaming_counts *counts;
};

struct fed_piece {
    const struct weight_source *source;
    struct weight_piece piece;
    size_t start, end; /* in the window */
    struct disk_read reads[MAX_EXTENTS];
    unsigned n_openings[MAX_EXTENTS];
};

struct feed {
    struct disk *disk;
    char *window; /* starts on a block */
    size_t window_bytes;
    struct fed_piece pieces[MAX_FEED_PIECES];
    int oldest, count;
};

/* Starts to read rows of a matrix, unless there is no room yet. */
bool feed_add(struct feed *f, const struct weight_source *source, int matrix, int first, int n);

/* NULL if the feed is empty. The next three need one. */
const struct fed_piece *feed_oldest(const struct feed *f);

bool feed_is_ready(const struct feed *f);

/* Waits for the oldest, and vouches for its bytes. */
bool feed_await(struct feed *f, struct error *err);

void feed_drop(struct feed *f);
void feed_clear(struct feed *f);
