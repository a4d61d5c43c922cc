/* Snapshots inside a step. A sequence's rows are split at each, into parts that pass the state from slot to
 * slot: see budget_step_room. */
#pragma once

#include "engine/sequence.h"
#include "plan/budget.h"

struct split_point {
    const struct sequence *sequence;
    struct snapshot_mark mark;
    struct snapshot *slot; /* which the part after the mark writes */
};

struct splits {
    struct split_point points[MAX_FURTHER_PARTS];
    int count;
};

/* Offers the marks that a sequence's rows, which end at `end`, would pass. If there are more than a step can
 * have, those with the better reasons stay. */
void splits_offer(struct splits *s, const struct sequence *q, int end);

/* Once every sequence has its own slot: finds one for each split, and drops those that get none. */
void splits_take_slots(struct splits *s, struct prefix_cache *cache);

/* The sequence's first split beyond `length`, or NULL. */
const struct split_point *splits_next(const struct splits *s, const struct sequence *q, int length);
