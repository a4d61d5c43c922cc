/* The scheduler: moves sequences between its lists, and fills each step, as policy.h decides.
 *
 *     waiting <-> running -> ended
 *
 * A pre-empted sequence keeps its tokens and its sampler, and leaves its pages and state in the cache. So it
 * loses only what is really evicted, and its reply is the same. The scheduler touches no device, thread or
 * clock, so a simulation can drive it. */
#pragma once

#include "engine/engine.h"
#include "engine/policy.h"
#include "engine/sequence.h"
#include "engine/step.h"

struct archive;
struct gallery;

struct scheduler {
    struct prefix_cache cache;
    struct archive *archive;                      /* optional */
    struct gallery *gallery;                      /* only if jobs may have pictures */
    struct cache_key fingerprint;                 /* of the model, which only an archive needs */
    struct sequence_list waiting, running, ended; /* the first two in order of arrival */
    int n_seats, vocab_size;
    uint64_t n_arrivals;
    struct pace pace;
    struct claim *claims;
    struct sampling_scratch scratch;
    struct engine_stats stats; /* its totals, and its counts of sequences */
};

void scheduler_init(struct scheduler *s, const struct budget *budget, int vocab_size);
void scheduler_free(struct scheduler *s); /* every sequence must have finished */

/* Takes over a sequence, whose `request` is set. */
void scheduler_add(struct scheduler *s, struct sequence *q);

/* Fills a step. It stays empty only if there is no sequence, or they all wait for the disk or for pictures.
 */
void scheduler_plan(struct scheduler *s, struct step *step);

/* Takes that step's logits, or else its failure. */
void scheduler_apply(struct scheduler *s, const float *logits, const struct error *failure, double elapsed_s);

/* The next sequence that has ended, for the caller to finish; or NULL. */
struct sequence *scheduler_take_ended(struct scheduler *s);

struct engine_stats scheduler_stats(const struct scheduler *s);
