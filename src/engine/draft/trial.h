/* The scheduler's part in speculative decoding: a draft's rows follow a decode's own, and the logits of each
 * are sampled in turn for as long as the tokens are the draft's.
 *
 * Such a step is committed only when it lands, and only as far as it was right. Recurrent state cannot be
 * rewound, so the step leaves the state that it read as it was. Unless the whole draft was right, the
 * sequence stays at that state, and its accepted rows are replayed at the front of its next step. */
#pragma once

#include "engine/scheduler.h"

/* What a step has left for drafts. */
struct draft_room {
    int n_rows, n_outputs;
    double row_cost; /* see policy_draft_length */
};

/* Sets the draft of a decode whose known rows are all in the step, and takes what it needs from the room and
 * the cache. It may be empty. */
void trial_prepare(struct scheduler *s, struct sequence *q, struct draft_room *room);

/* Lists the ids from the first that is not computed to the draft's last, until the next call. */
const int32_t *trial_rows(struct scheduler *s, const struct sequence *q);

/* Takes the logits of the last known row and of the draft's. Returns whether the sequence goes on. */
bool trial_judge(struct scheduler *s, struct sequence *q, const float *logits);

/* Clears the draft, whether or not it was judged. Returns how many tokens may now be committed, from the
 * sequence's start, or else 0. */
int trial_end(struct scheduler *s, struct sequence *q, int step_end);
