/* The prefix cache: lends pages and slots to sequences, and remembers what they computed.
 *
 * A sequence's blocks can be found from the moment that they are computed, so running sequences share them
 * too. A hit is exact to the token: where it ends inside a page that others use, the sequence gets a copy.
 * For a model with recurrent state, a hit ends at a snapshot.
 *
 *     cache_find -> cache_admit -> (cache_reserve, cache_take_slot, a step, cache_commit)... -> cache_release
 *
 * It touches no device, and one thread uses it. A step may be committed as soon as it is planned, since all
 * that could read or overwrite its results is ordered after it. */
#pragma once

#include "base/buffer.h"
#include "engine/cache/snapshots.h"

/* The first rows of a page, and perhaps the state after them, on their way to the disk. */
struct cache_item {
    const struct block *block;
    int32_t page, slot; /* NO_SLOT for a page alone */
    int n_tokens;
};

struct prefix_cache {
    struct block_pool pages;
    struct slot_pool slots; /* none for a model without recurrent state */
    TAILQ_HEAD(, block) saving;
    /* Optional. It gets what finished sequences leave: through cache_save_next, or else just before eviction.
     */
    void (*save)(void *context, struct cache_item item);
    void *save_context;
};

/* What one sequence holds. */
struct lease {
    struct cache_key root;
    struct id_list pages; /* from position 0; there may be empty ones at the end */
    int n_tokens;         /* that are computed */
    int n_found;          /* of those, the ones that were in the cache */
    int n_secured;        /* of those, the ones that cache_secure has passed */
    struct block *shared; /* has the rows of the last, part-filled page, which the next step must copy */
    /* The state is in `source` if there is one, and else in `own`. The next step writes `own`. */
    struct snapshot *source, *own;
    struct snapshot *trial; /* if there is one, the step writes it in place of `own` */
};

void cache_init(struct prefix_cache *c, int n_pages, int n_lanes, int n_slots);
void cache_free(struct prefix_cache *c);

static inline bool cache_has_state(const struct prefix_cache *c)
{
    return c->slots.n_slots > 0;
}

/* Starts a lease on the longest prefix of `ids` that can be continued. Returns how far they agree with any
 * cached sequence, which may be further. */
int cache_find(struct prefix_cache *c, struct lease *lease, const struct cache_key *root, const int32_t *ids,
               int n);

/* The length of the prefix that cache_find would give. */
int cache_usable_length(const struct prefix_cache *c, const struct cache_key *root, const int32_t *ids,
                        int n);

/* As cache_find for whole pages, with no regard to state: the caller will bring that. */
void cache_find_pages(struct prefix_cache *c, struct lease *lease, const struct cache_key *root,
                      const int32_t *ids, int n);

/* The key of a lease's whole pages. */
const struct cache_key *cache_next_origin(const struct prefix_cache *c, const struct lease *lease);

/* Counts a lease as really used, which ages all other snapshots. */
void cache_admit(struct prefix_cache *c, const struct lease *lease);

/* The pages that could still be had, free or by eviction, in the tightest lane, once the lease held so many
 * tokens. It is below zero if the lease cannot. */
int cache_pages_left(const struct prefix_cache *c, const struct lease *lease, int n_tokens);

/* Takes the lease's pages, evicting if it must. */
void cache_reserve(struct prefix_cache *c, struct lease *lease, int n_tokens);

/* Finds a slot for the next step to write. Fails only while other sequences read all the snapshots. */
bool cache_take_slot(struct prefix_cache *c, struct lease *lease);

/* A further slot, for a step that leaves a snapshot on its way. NULL if there is none. It must be passed to
 * cache_move_on before the next step is planned. */
struct snapshot *cache_take_further_slot(struct prefix_cache *c);

/* Between the commits of two parts of a step: the second has written `slot`. */
void cache_move_on(struct lease *lease, struct snapshot *slot);

/* After cache_take_slot: sees to it that the next step leaves the present state as it is. Fails if there is
 * no slot for that. */
bool cache_begin_trial(struct prefix_cache *c, struct lease *lease);

/* Once that step has run. If its state is kept, all its rows must be committed; and otherwise none. */
void cache_end_trial(struct lease *lease, bool keeps_state);

/* Records that the first `n_tokens` of `ids` are now computed. */
void cache_commit(struct prefix_cache *c, struct lease *lease, const int32_t *ids, int n_tokens);

/* Keeps the lease's present state. */
void cache_snapshot(struct prefix_cache *c, struct lease *lease, enum snapshot_reason reason);

/* Has the pages and the latest snapshot of a lease's first `n_tokens` saved, as its release would. Their
 * steps must have landed. */
void cache_secure(struct prefix_cache *c, struct lease *lease, int n_tokens);

enum release {
    RELEASE_UNUSED, /* nothing was computed */
    RELEASE_KEEP,
    RELEASE_DISCARD, /* what it computed may be wrong */
};

void cache_release(struct prefix_cache *c, struct lease *lease, enum release how);

/* Passes one item that awaits saving to `save`, pages before states. Returns whether there was one. */
bool cache_save_next(struct prefix_cache *c, bool states_too);
