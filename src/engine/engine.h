/* The engine: takes jobs from any thread, and runs them together, in steps, on a thread of its own. */
#pragma once

#include "engine/job.h"
#include "plan/budget.h"

struct engine_options {
    int max_waiting;       /* jobs, beyond those that can run at once */
    const char *cache_dir; /* optional: where prefixes are kept between runs */
    uint64_t cache_dir_bytes;
};

/* The totals count from the start, and the rest are of this moment. */
struct engine_stats {
    int n_running, n_waiting;
    int n_held_pages, n_cached_pages; /* in use by sequences; kept for later ones */
    int n_held_slots, n_cached_slots;
    uint64_t disk_bytes;
    uint64_t total_prompt_tokens, total_cached_tokens; /* of jobs that have started */
    uint64_t total_disk_tokens;                        /* read back from the disk */
    uint64_t total_computed_tokens;                    /* rows of all steps */
    uint64_t total_generated_tokens, total_steps, total_preemptions, total_disk_errors;
    uint64_t total_pictures, total_picture_passes; /* that were encoded; of the tower */
};

struct engine;

/* The memory that it needs beyond its budget. */
uint64_t engine_own_bytes(struct engine_options options);

/* Loads the weights. The model and the device must outlive the engine. */
struct engine *engine_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct engine_options options, struct error *err);

/* Every job must have finished. What is bound for the disk is written first. */
void engine_close(struct engine *e);

/* Takes all the jobs, or else none, with ERR_BUSY. An idle engine takes any number. */
bool engine_submit(struct engine *e, struct job *const *jobs, size_t n_jobs, struct error *err);

/* The job finishes once the step that is running has ended. It may have finished already, but must not have
 * been freed. */
void engine_cancel(struct engine *e, struct job *job);

struct engine_stats engine_stats(struct engine *e);
