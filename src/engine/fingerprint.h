/* Names for all that cached values depend on, besides their tokens. The layout is no part of them: it changes
 * only the order of some sums. */
#pragma once

#include "engine/cache/key.h"
#include "engine/engine.h"

/* `weights` is their checksum. */
struct engine_identity identity_take(const struct model *m, const struct device *device,
                                     const struct budget *budget, uint64_t weights);

/* For the disk. It adds the device, but not its kernels: a later release may have better ones for the same
 * machine, and must still find the entries. */
struct cache_key fingerprint_of(const struct engine_identity *identity, const struct device *device);
