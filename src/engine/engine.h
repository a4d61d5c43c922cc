/* The engine: takes jobs from any thread, and runs them together, in steps, on a thread of its own. */
#pragma once

#include "engine/job.h"
#include "engine/profile/trace_job.h"
#include "plan/allotment.h"

struct engine_options {
    int max_waiting;       /* jobs, beyond those that can run at once */
    const char *cache_dir; /* optional: where prefixes are kept between runs */
    uint64_t cache_dir_bytes;
    bool hands_over; /* or takes over: jobs may have a parcel sink or source */

    /* For several ranks; see struct team_options. */
    double rank_timeout_s;
    bool chooses_threads;
    void (*on_failure)(void *context); /* optional; once, on any thread, perhaps while loading */
    void *context;
};

/* The totals count from the start, and the rest are of this moment. All are over all data groups. */
struct engine_stats {
    int n_running, n_waiting;
    int64_t n_due_tokens;             /* of running prompts, that are yet to be computed or read back */
    int n_held_pages, n_cached_pages; /* in use by sequences; kept for later ones */
    int n_held_slots, n_cached_slots;
    uint64_t disk_bytes;
    uint64_t total_prompt_tokens, total_cached_tokens; /* of jobs that have started */
    uint64_t total_disk_tokens;                        /* read back from the disk */
    uint64_t total_computed_tokens;                    /* rows of all steps */
    uint64_t total_generated_tokens, total_steps, total_preemptions, total_disk_errors;
    uint64_t total_pictures, total_picture_passes;     /* that were encoded; of the tower */
    uint64_t total_sent_tokens, total_received_tokens; /* in parcels */
    uint64_t total_handovers, total_handover_failures; /* as the receiver */
    uint64_t total_drafted_tokens;
    uint64_t total_drafts[MAX_DRAFT_TOKENS + 1]; /* by how many of their tokens were accepted */
};

struct rank_stats {
    char host[64];
    int pid, stage, group;
    uint64_t memory_bytes, weight_bytes; /* the first is resident */
    uint64_t page_bytes, slot_bytes;     /* its part of one */
    int n_held_pages, n_cached_pages, n_pages;
    int n_held_slots, n_cached_slots;
    int n_running; /* in its group */
    struct streaming_counts streamed;
};

/* What two engines must agree on, to use each other's cached values. */
struct engine_identity {
    uint64_t config, weights; /* checksums */
    int precision, quantization, cache_type, int4_experts;
    uint64_t page_bytes, slot_bytes;
};

struct engine;

/* The memory that it needs beyond its budget. */
uint64_t engine_own_bytes(struct engine_options options);

/* Starts the ranks, and loads the weights. The model and the device must outlive the engine. */
struct engine *engine_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct engine_options options, struct error *err);

/* Every job must have finished. What is bound for the disk is written first. */
void engine_close(struct engine *e);

/* Takes all the jobs, or else none, with ERR_BUSY. An idle engine takes any number. */
bool engine_submit(struct engine *e, struct job *const *jobs, size_t n_jobs, struct error *err);

/* The job finishes once its steps in flight have ended. It may have finished already, but must not have
 * been freed. */
void engine_cancel(struct engine *e, struct job *job);

/* One at a time. It must end before the engine closes. */
void engine_trace(struct engine *e, struct trace_job *job);

struct engine_stats engine_stats(struct engine *e);
struct rank_stats engine_rank_stats(struct engine *e, int rank);

/* Has it look again at its jobs' sinks and sources. */
void engine_wake(struct engine *e);

/* False once a rank has failed, and then every job does. */
bool engine_is_sound(struct engine *e, struct error *err);

/* Only with `hands_over`, or a cache folder. */
const struct engine_identity *engine_identity(const struct engine *e);
