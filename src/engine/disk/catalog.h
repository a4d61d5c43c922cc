/* Which entries the disk has, and which go first when it is full. It touches no file.
 *
 * A page is useless without those before it, so only the end of a chain is ever evicted: the one that has
 * gone unused for longest. */
#pragma once

#include <sys/queue.h>

#include "engine/disk/entry.h"

struct record {
    struct entry_id id;
    uint64_t size_bytes;
    bool is_written; /* or else it is on its way */
    LIST_ENTRY(record) by_origin, by_key;
    TAILQ_ENTRY(record) by_age;
};

struct catalog {
    struct catalog_bucket {
        LIST_HEAD(, record) by_origin, by_key;
    } * buckets;
    size_t n_buckets;
    TAILQ_HEAD(, record) by_age;
    size_t count;
    uint64_t size_bytes;
};

/* An upper bound on its memory, for so many records. */
uint64_t catalog_bytes(size_t most_records);

void catalog_init(struct catalog *c, size_t most_records);
void catalog_free(struct catalog *c);

struct record *catalog_find(const struct catalog *c, const struct cache_key *key, bool has_state);

/* The records with this origin: the first if `after` is NULL, and NULL past the last. */
struct record *catalog_next(const struct catalog *c, const struct cache_key *origin,
                            const struct record *after);

/* Both make it the most recently used. */
struct record *catalog_add(struct catalog *c, const struct entry_id *id, uint64_t size_bytes);
void catalog_touch(struct catalog *c, struct record *r);

void catalog_remove(struct catalog *c, struct record *r);

/* The record to evict next. NULL if there is none but `spared`, and those that it depends on. */
struct record *catalog_victim(struct catalog *c, const struct record *spared);
