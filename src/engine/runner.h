/* A model on a device, with its cache. It runs steps, and knows nothing of whose they are. One thread at a
 * time may use it. */
#pragma once

#include "engine/step.h"

struct runner;

/* Loads the weights. The model and the device must outlive the runner. */
struct runner *runner_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct error *err);
void runner_close(struct runner *r);

/* Queues a step. Until it is collected, the step must not change, and `logits`, which has a row for each
 * of its outputs, must not be read. Several steps may be in flight, each with a fence of its own. */
void runner_submit(struct runner *r, const struct step *step, float *logits, struct fence *fence);
bool runner_collect(struct runner *r, const struct fence *fence, struct error *err);

/* A page or a slot outside the device is its parts of the model's cache table, in order and without gaps:
 * the budget's page_bytes or slot_bytes. Both calls wait for the copy. */
bool runner_import(struct runner *r, enum cache_kind kind, int32_t index, const void *bytes,
                   struct error *err);
bool runner_export(struct runner *r, enum cache_kind kind, int32_t index, void *bytes, struct error *err);
