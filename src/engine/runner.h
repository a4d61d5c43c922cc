/* One rank's part of a model on a device, with its cache. It runs steps, and knows nothing of whose they are.
 * One thread at a time may use it. */
#pragma once

#include "backend/tracer.h"
#include "engine/step.h"
#include "engine/vision/pass.h"

struct runner;

/* Loads the weights of the model's present place. The model and the device must outlive the runner. A rank
 * on its own needs no fabric. */
struct runner *runner_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct fabric *fabric, struct error *err);
void runner_close(struct runner *r);

uint64_t runner_weight_bytes(const struct runner *r);
struct loss runner_experts_loss(const struct runner *r);

/* Both are zeros unless weights are streamed. */
struct disk_facts runner_disk(const struct runner *r);
struct streaming_counts runner_streamed(const struct runner *r);

/* Runs a step, and waits for it. `logits` gets this rank's share of a row for each of its outputs. */
bool runner_run(struct runner *r, const struct step *step, float *logits, struct error *err);

/* Runs a pass of the vision tower, and waits for it. */
bool runner_encode(struct runner *r, const struct pass *pass, struct error *err);

/* The first rows of a page, or a slot, which is one row. */
struct cache_span {
    enum cache_kind kind;
    int32_t index, n_rows;
};

/* Outside the device, a span is its rows of this rank's share of each part of the model's cache table, in
 * order and without gaps. Both calls wait for the copy. */
bool runner_import(struct runner *r, struct cache_span span, const void *bytes, struct error *err);
bool runner_export(struct runner *r, struct cache_span span, void *bytes, struct error *err);

/* Between the two it records its work, and waits for each operator. The caller frees the trace. */
void runner_begin_trace(struct runner *r, struct trace_wish wish);
struct rank_trace *runner_end_trace(struct runner *r);

bool runner_measure(struct runner *r, struct ceilings *out, struct error *err);
