/* Which experts stay in memory. It deals in numbers alone.
 *
 * Steps pass through the layers in a circle, so whatever was used longest ago is needed soonest. Each layer
 * therefore has its own share of the slots, and gives them to the experts that it uses most often. An expert
 * that its round has used is not evicted, so a long prompt, which uses them all, leaves the cache as it was.
 * Counts fade, so that a new subject can take over. */
#pragma once

#include <stdint.h>

enum { NOT_CACHED = -1 };

struct expert_cache;

struct expert_cache *expert_cache_new(int n_layers, int n_experts, int n_slots);
void expert_cache_free(struct expert_cache *c); /* takes NULL */

/* Between rounds: only the first so many slots may be used from now on. The others are emptied. */
void expert_cache_limit(struct expert_cache *c, int n_slots);

/* Starts a round: one layer's part in a step. The calls below are about that layer. */
void expert_cache_begin(struct expert_cache *c, int layer);

/* Once for each expert of the round, before any is admitted. */
void expert_cache_use(struct expert_cache *c, int expert);

/* Its slot, or NOT_CACHED. */
int expert_cache_find(const struct expert_cache *c, int expert);

/* Empties a slot for a missed expert; or gives NOT_CACHED, if the others deserve theirs more. */
int expert_cache_admit(struct expert_cache *c, int expert);

/* Once the expert has been read whole, into what it was given. Returns how often it has been read. */
uint32_t expert_cache_fill(struct expert_cache *c, int expert, int slot);
