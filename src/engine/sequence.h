/* A job inside the engine: its tokens so far, and its place in the scheduler. */
#pragma once

#include "engine/cache/prefix_cache.h"
#include "engine/draft/drafter.h"
#include "engine/job.h"

struct sequence {
    struct job *job;
    uint64_t arrival, request; /* sequences that were submitted together have one request number */
    struct cache_key root;     /* of its tenant's prefixes */
    TAILQ_ENTRY(sequence) link;

    struct id_list ids;    /* the prompt, and then what is generated; empty until it first has a seat */
    struct id_list labels; /* only with pictures; see sequence_labels */
    int n_scored;          /* prompt positions whose logits have been reported */
    struct sampler sampler;
    bool has_started;

    /* Only with a parcel source, or a sink. */
    enum { HANDOVER_UNASKED, HANDOVER_WANTED, HANDOVER_OPEN, HANDOVER_OVER } handover;
    int n_at_hand; /* tokens that a cache had, here or at the sender */
    int n_sent;
    STAILQ_HEAD(, outgoing) outgoing;

    /* While it waits. */
    const struct sequence *leader; /* which is computing a prefix that they share, */
    int shared_length;             /* this long */
    int n_overtaken;
    int n_turns_to_skip, n_wanted_pages; /* after it did not fit: unless so many pages come to be spare */
    uint64_t arrival_step;

    /* While it has a seat. */
    struct lease lease;
    int stored_length;  /* the prefix that is being read from the disk, or received; else 0 */
    int awaited_length; /* the longest that others wait for */
    struct snapshot_mark *marks;
    size_t n_marks, marks_capacity;
    int last_snapshot;
    struct encoding **encodings; /* a place for each picture */
    int first_held, end_held;
    int n_in_flight;         /* steps and parcels; it keeps its seat until they have landed */
    int n_missed;            /* see struct claim */
    struct drafter *drafter; /* from the first step that has room for a draft */
    struct draft draft;      /* that is in flight */
    int n_verified;          /* tokens that the last draft's step had right; the lease may have fewer */

    bool is_over;
    enum release release;
    enum job_end end;
    struct error *failure;
};

TAILQ_HEAD(sequence_list, sequence);

struct sequence *sequence_new(struct job *job);

/* Tells the job how it ended, and frees the sequence. */
void sequence_finish(struct sequence *q);

/* Makes it ready to run. A sequence that only waits costs next to no memory. */
void sequence_prepare(struct sequence *q, int vocab_size);

int sequence_length(const struct sequence *q);

/* How many of its tokens it must compute. */
int sequence_goal(const struct sequence *q);

/* What caches know it by: its ids, with each picture's key mixed into the eight from that picture's start. */
const int32_t *sequence_labels(const struct sequence *q);

/* The longest prefix, up to `length`, that has all or none of each picture's key. Only such a match is sure.
 */
int sequence_sure_length(const struct sequence *q, int length);

/* Whether it is waiting for its leader. */
bool sequence_is_following(const struct sequence *q);

/* Whether logits are still wanted for positions inside the prompt. */
bool sequence_is_scoring(const struct sequence *q);

/* The most tokens that may come from a cache: those before the first whose logits are wanted. */
int sequence_reusable(const struct sequence *q);

void sequence_add_mark(struct sequence *q, struct snapshot_mark mark);

/* The first mark beyond `length`, with the best reason given for it. Its length is INT_MAX if there is none.
 */
struct snapshot_mark sequence_next_mark(const struct sequence *q, int length);

/* Room for one row of logits in each. */
struct sampling_scratch {
    float *logits;
    struct scored_token *candidates;
};

/* Takes the logits that follow `position`, and reports a token. Returns false, with `end` set, if the
 * sequence is over. */
bool sequence_take_logits(struct sequence *q, int position, const float *logits,
                          struct sampling_scratch scratch);

/* Always returns false. The first failure stands. */
bool sequence_fail(struct sequence *q, const struct error *failure);
