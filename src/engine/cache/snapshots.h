/* The slot pool. A slot is free, or a sequence's own, or a snapshot: the state after some prefix.
 *
 * A state cannot be rewound, so a prefix can be continued only from a snapshot. Taking one copies nothing:
 * the sequence gives up its slot, and its next step reads that one and writes another. */
#pragma once

#include "engine/cache/blocks.h"
#include "engine/snapshot_policy.h"

struct snapshot {
    enum slot_use { SLOT_FREE, SLOT_OWNED, SLOT_SNAPSHOT } use;
    int n_readers;             /* sequences whose next step starts from it */
    struct block *block;       /* of its last token; NULL once it is kept only for its readers */
    int length;                /* of its prefix */
    struct snapshot *previous; /* the one to fall back on without it, if any */
    enum snapshot_reason reason;
    int n_hits;
    uint64_t used_at; /* by the pool's clock */
    enum { NOT_SAVED, AWAITS_SAVING, SAVED } saving;
    LIST_ENTRY(snapshot) in_block;
};

struct slot_pool {
    struct snapshot *slots;
    int n_slots;
    uint64_t clock; /* counts admissions */
};

static inline int32_t snapshot_slot(const struct slot_pool *pool, const struct snapshot *s)
{
    return (int32_t)(s - pool->slots);
}

/* A free slot; or else the snapshot least worth keeping that nobody reads, or that only the caller reads as
 * `own_source`; or else NULL. */
struct snapshot *slot_choose(const struct slot_pool *pool, const struct snapshot *own_source);

/* The block's latest snapshot of at most `length` tokens, or NULL. */
struct snapshot *snapshot_within(const struct block *b, int length);

void snapshot_attach(struct snapshot *s, struct block *b);

/* A conversation has reached `latest`, so its earlier turns, and the replies that it dropped, are only
 * history. */
void snapshot_supersede_earlier(struct slot_pool *pool, const struct snapshot *latest);

/* Nothing finds it after this, and its slot is free once nobody reads it. */
void snapshot_drop(struct slot_pool *pool, struct snapshot *s);
void snapshot_stop_reading(struct snapshot *s);
