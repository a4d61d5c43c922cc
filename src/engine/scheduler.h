/* The scheduler: moves sequences between its lists, and fills each step, as policy.h decides.
 *
 *     waiting <-> running -> ended
 *
 * A pre-empted sequence keeps its tokens and its sampler, and leaves its pages and state in the cache. So it
 * loses only what is really evicted, and its reply is the same. The scheduler touches no device, thread or
 * clock, so a simulation can drive it.
 *
 * Each data group has a scheduler. Several of its steps may be in flight: a prompt's next rows need not wait
 * for the last, but a decode needs its token. */
#pragma once

#include "engine/engine.h"
#include "engine/policy.h"
#include "engine/sequence.h"
#include "engine/splits.h"
#include "engine/step.h"

struct archive;
struct cache_port;
struct gallery;

/* A sequence's part in a step. */
struct passenger {
    struct sequence *sequence; /* NULL ends a list */
    int n_rows, end;           /* the second is the position after them */
    int first_output, n_outputs;
    bool decodes, has_draft;
};

struct scheduler {
    struct prefix_cache cache;
    struct cache_port *port;                      /* for an archive, and for jobs with parcels */
    struct archive *archive;                      /* optional */
    struct gallery *gallery;                      /* only if jobs may have pictures */
    struct cache_key fingerprint;                 /* of the model, which only an archive needs */
    struct sequence_list waiting, running, ended; /* the first two in order of arrival */
    int n_seats, n_stages, vocab_size;
    bool streams_weights; /* so steps are as large as they can be */
    struct splits splits; /* of the step that is being planned */
    uint64_t n_arrivals;
    uint64_t next_restored;       /* the arrival from which the next turn at the port begins */
    bool has_more;                /* to do at once, even if its last step was empty */
    struct passenger *passengers; /* a list for each flight */
    struct claim *claims;
    struct draft_options drafts;
    struct drafter *(*new_drafter)(int n_prompt);
    struct id_list trial_ids; /* see trial_rows */
    struct sampling_scratch scratch;
    struct engine_stats stats; /* its totals, and its counts of sequences */
};

void scheduler_init(struct scheduler *s, const struct budget *budget, int vocab_size);
void scheduler_free(struct scheduler *s); /* every sequence must have finished */

/* Takes over a sequence, whose `request` is set. */
void scheduler_add(struct scheduler *s, struct sequence *q);

/* Gives up a waiting sequence that has never had a seat. */
void scheduler_remove(struct scheduler *s, struct sequence *q);

bool scheduler_is_decoding(const struct scheduler *s);

/* What a step depends on, beyond its own group. */
struct tempo {
    struct pace pace;
    bool any_decodes;
};

/* Fills a step, which must be launched before any other use of the cache. It stays empty only if every
 * sequence waits: for a step in flight, the disk, a parcel or a picture. `flight` is below the number of
 * stages. */
void scheduler_plan(struct scheduler *s, struct step *step, int flight, struct tempo tempo);

/* Takes the oldest flight's logits, or else its failure. */
struct step_load scheduler_apply(struct scheduler *s, int flight, const float *logits,
                                 const struct error *failure);

/* With several stages, a sequence may have found in the cache what a failed flight was to compute. This fails
 * all that have found anything. */
void scheduler_fail_borrowers(struct scheduler *s, const struct error *failure);

/* The next sequence that has ended, for the caller to finish; or NULL. */
struct sequence *scheduler_take_ended(struct scheduler *s);

struct engine_stats scheduler_stats(const struct scheduler *s);
void scheduler_add_stats(const struct scheduler *s, struct engine_stats *stats);
