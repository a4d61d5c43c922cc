/* Choosing the device that an engine runs on, so that no layer above names a back end, or a rank. */
#pragma once

#include "backend/backend.h"
#include "base/json.h"

/* Reads device, precision, quantize, cache_type, streaming, experts and no_fuse. */
struct device_options device_options_read(const struct json_fields *f);

struct device *device_new(struct device_options options, struct error *err);

/* The number of ranks that mpirun has started, if it has; or else 0. */
int device_ranks_given(void);

/* Finds the most threads that any of so many ranks would take, and the memory that each can count on of its
 * host's. */
bool device_survey(int n_ranks, int *n_threads, uint64_t *memory_bytes, struct error *err);
