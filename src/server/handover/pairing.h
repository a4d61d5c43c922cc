/* Which prefill server a prompt goes to. Plain data, without a lock or a clock.
 *
 * A conversation stays with the server that had its last turn, and so has its prefix. Any other prompt goes
 * to the least busy, and equals take turns. */
#pragma once

#include "base/buffer.h"

enum { MAX_PEERS = 64, N_REMEMBERED_PROMPTS = 1 << 14 };

/* It starts as `{0}`, with `n_peers` set. The caller keeps `peers` up to date. */
struct pairing {
    int n_peers;
    struct peer_standing {
        bool is_resting;
        int n_handovers; /* in progress */
    } peers[MAX_PEERS];
    int next_turn;
    struct remembered {
        uint32_t check;
        int peer;
    } prompts[N_REMEMBERED_PROMPTS]; /* by hash; a newer one takes an older one's place */
};

struct prompt_key {
    const struct id_list *ids, *message_ends;
    const struct buffer *salt;
};

/* Returns -1 if all are resting. */
int pairing_choose(struct pairing *p, struct prompt_key prompt);
