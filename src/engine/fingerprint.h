/* A name for all that cached values depend on, besides their tokens. */
#pragma once

#include "engine/cache/key.h"
#include "engine/runner.h"

/* It covers the config, every byte of the weights, the device and its settings, and the stored format. So
 * that no change of arithmetic can be forgotten, it also covers the results of a short step, which overwrites
 * page 0 and slot 0. The weights must have been loaded with `wants_checksum`. */
bool fingerprint_take(struct cache_key *out, const struct model *m, const struct device *device,
                      const struct budget *budget, struct runner *runner, struct error *err);
