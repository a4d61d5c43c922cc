/* Which of a rank's weights stay in memory, when not all can. These are functions of plain data.
 *
 * Memory goes first to what saves the most reading for each token: the matrices that every step uses, then
 * the tower's, then the table of which a token needs one row. What is left caches experts. */
#pragma once

#include "backend/streaming.h"

enum { COMMON_DISK_BYTES_PER_S = 2000000000 }; /* assumed of a disk that has not been measured */

enum weight_class { CLASS_FIXED /* never streamed */, CLASS_MATRIX, CLASS_TOWER, CLASS_TABLE, CLASS_EXPERTS };

/* A rank's part of one weight. A layer's experts are consecutive. */
struct weight_item {
    enum weight_class class;
    int layer, count;
    uint64_t packed_bytes, stored_bytes; /* in memory; on the disk */
    size_t piece_bytes;                  /* the least in which it can be read */
    bool is_streamed;                    /* the choice */
};

struct residency {
    struct streaming_sizes sizes;
    uint64_t all_bytes, experts_bytes; /* packed, had they all stayed; of that, the experts */
    uint64_t resident_bytes;           /* of weights that never leave */
    uint64_t matrices_read_bytes;      /* by every step */
    uint64_t experts_read_bytes;       /* by a step that uses them all, beside a full cache */
};

/* Fills `room_bytes`, with streaming_bytes counted in; or takes the least that works, if that is more.
 * Experts always go through the cache, even if it can hold them all. */
struct residency residency_choose(struct weight_item *items, size_t count, uint64_t room_bytes,
                                  int n_threads);

/* What a step and the sequences' cache may have, of the memory that they share with a rank's weights. */
struct memory_shares {
    uint64_t step_bytes, cache_bytes;
};

struct memory_shares residency_shares(const struct residency *r, uint64_t memory_bytes);
