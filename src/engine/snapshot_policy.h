/* Where snapshots of the recurrent state are taken, and which are kept. Pure functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a later prompt might resume here, from the least likely to the most. */
enum snapshot_reason {
    SNAPSHOT_INTERVAL,   /* it may be edited anywhere */
    SNAPSHOT_MESSAGE,    /* the history may be edited after this message */
    SNAPSHOT_BRANCH,     /* other prompts have parted here, or are likely to */
    SNAPSHOT_PROMPT_END, /* the reply may be edited or dropped */
    SNAPSHOT_TIP,        /* the sequence may go on from where it stopped */
};

struct snapshot_mark {
    int length;
    enum snapshot_reason reason;
};

struct prompt_outline {
    int n_tokens;
    int n_cached; /* where the computing starts */
    int n_known;  /* how far it agrees with some cached prompt, snapshot or none */
    const int32_t *message_ends;
    int n_message_ends;
    int pictures_end; /* of the last one, about which other questions may follow */
};

enum { MAX_PROMPT_MARKS = 40 };

/* Where a prefill should stop for a snapshot, in no order. Each stop may cost a step, so their number grows
 * only with the logarithm of the prompt's length. Returns it. */
int snapshot_marks(struct snapshot_mark marks[MAX_PROMPT_MARKS], struct prompt_outline prompt);

/* Whether to take one at the end of a step, where it costs nothing. */
bool snapshot_is_due(int length, int last_snapshot, bool decoding);

/* A snapshot that only an edit would use is worth far less than the end of any conversation, and a busy
 * server has those without number. So one slot in EDITS_SHARE is kept for this kind, and goes to the latest
 * requests. */
enum { EDITS_SHARE = 4 };
bool snapshot_is_for_edits(enum snapshot_reason reason, int n_hits);

/* Weighs the chance that a snapshot is used, and the tokens that it would save. `gap` is its distance from
 * the one before, which grows as its neighbours go: so old ones thin out evenly. `age` is in admissions for
 * each slot. */
double snapshot_worth(enum snapshot_reason reason, int n_hits, int gap, double age);
