/* Where conversations and stored responses are: a table of fixed size that forgets what was used longest ago.
 *
 * A request leaves one memo, under its last mark (gist.h). So a memo is found only by a request that holds
 * all of an earlier one, and never by one that shares just its system prompt or its examples. A memo that
 * many requests go on from belongs to no one conversation, and from then on is only a hint. */
#pragma once

#include "gateway/gist.h"

enum { MAX_BRANCHES = 8 }; /* requests that may go on from one memo as its conversation */

struct memo {
    uint64_t key, version_key;
    uint32_t replica, prefill; /* ids; the second may be 0 */
    uint32_t n_tokens;         /* that the replica has of it */
    uint32_t stamp;
    uint8_t n_uses;
    bool is_ongoing; /* so the same request again is a retry, and not another user's opening words */
};

enum bond {
    BOND_NONE,
    BOND_HINT, /* a new conversation, whose prefix a replica has */
    BOND_TURN, /* it goes on from an earlier request */
    BOND_PIN,  /* it needs a response that one replica has stored */
};

struct recall {
    enum bond bond;
    struct memo memo;
};

struct affinity {
    struct memo *memos;
    size_t n_memos;
    uint32_t clock;
};

void affinity_init(struct affinity *a, size_t n_memos); /* a multiple of 8 */
void affinity_free(struct affinity *a);

struct recall affinity_recall(struct affinity *a, const struct gist *d);

/* Takes the place of any memo with that key, but keeps its count of uses. A key of 0 is ignored. */
void affinity_note(struct affinity *a, struct memo memo);
