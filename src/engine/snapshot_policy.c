#include "engine/snapshot_policy.h"

#include <math.h>

#include "base/alloc.h"

enum {
    /* A repeated or continued prompt recomputes at most LEAST_GAIN + LONGEST_TAIL of the tokens it had. */
    LEAST_GAIN = 16,
    LONGEST_TAIL = 48,
    LEAST_EARLY_GAIN = 64, /* for a snapshot that is less sure to be used */
    OPENING_MESSAGES = 2,  /* tools and the system message, which conversations share */
    PREFILL_INTERVAL = 512,
    DECODE_INTERVAL = 64,
    GAP_FLOOR = 512,
};

int snapshot_marks(struct snapshot_mark marks[MAX_PROMPT_MARKS], struct prompt_outline p)
{
    const int last_token = p.n_tokens - 1; /* which is always computed, for its logits */
    int n_ends = p.n_message_ends;
    while (n_ends > 0 && p.message_ends[n_ends - 1] > last_token)
        n_ends--;
    const int end = n_ends ? p.message_ends[n_ends - 1] : last_token;

    int count = 0;
    if (end >= p.n_cached + LEAST_GAIN)
        marks[count++] = (struct snapshot_mark){end, SNAPSHOT_PROMPT_END};
    if (last_token > MAX(end, p.n_cached) + LONGEST_TAIL)
        marks[count++] = (struct snapshot_mark){last_token, SNAPSHOT_TIP};
    if (p.n_known >= p.n_cached + LEAST_EARLY_GAIN && p.n_known < end)
        marks[count++] = (struct snapshot_mark){p.n_known, SNAPSHOT_BRANCH};
    if (p.pictures_end >= p.n_cached + LEAST_EARLY_GAIN && p.pictures_end < end)
        marks[count++] = (struct snapshot_mark){p.pictures_end, SNAPSHOT_BRANCH};

    /* Going back, each is at least twice as far from the end as the one before. */
    int64_t least_distance = LEAST_EARLY_GAIN;
    for (int i = n_ends - 2; i >= 0 && p.message_ends[i] >= p.n_cached + LEAST_EARLY_GAIN; i--) {
        const int distance = end - p.message_ends[i];
        if (i < OPENING_MESSAGES) {
            marks[count++] = (struct snapshot_mark){p.message_ends[i], SNAPSHOT_BRANCH};
        } else if (distance >= least_distance) {
            marks[count++] = (struct snapshot_mark){p.message_ends[i], SNAPSHOT_MESSAGE};
            least_distance = 2 * (int64_t)distance;
        }
    }
    return count;
}

bool snapshot_is_due(int length, int last_snapshot, bool decoding)
{
    return length - last_snapshot >= (decoding ? DECODE_INTERVAL : PREFILL_INTERVAL);
}

/* One hit is a conversation passing through. Two make a fork. */
enum { FORK_HITS = 2 };

bool snapshot_is_for_edits(enum snapshot_reason reason, int n_hits)
{
    return reason <= SNAPSHOT_MESSAGE && n_hits < FORK_HITS;
}

double snapshot_worth(enum snapshot_reason reason, int n_hits, int gap, double age)
{
    static const double chances[] = {[SNAPSHOT_INTERVAL] = 1.0 / 1024,
                                     [SNAPSHOT_MESSAGE] = 1.0 / 512,
                                     [SNAPSHOT_BRANCH] = 1.0 / 8,
                                     [SNAPSHOT_PROMPT_END] = 1,
                                     [SNAPSHOT_TIP] = 1.0 / 2};
    const double chance = n_hits >= FORK_HITS ? MAX(chances[reason], 1.0 / 2) : chances[reason];
    if (snapshot_is_for_edits(reason, n_hits))
        return chance * sqrt(gap) / pow(1 + age, 24);
    /* The root and the floor keep long conversations that have gone quiet from outweighing a short, live one.
     */
    return chance * sqrt(gap + GAP_FLOOR) / pow(1 + age, 6);
}
