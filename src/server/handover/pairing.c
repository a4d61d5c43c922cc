#include "server/handover/pairing.h"

#include "base/checksum.h"

enum {
    STRIDE_TOKENS = 64, /* between the places at which a prompt without messages is known */
    BUSY_FACTOR = 2,    /* a cache hit is worth a longer queue, but not any queue */
    BUSY_MARGIN = 4,
};

static struct remembered *place_of(struct pairing *p, uint64_t hash)
{
    return &p->prompts[hash % N_REMEMBERED_PROMPTS];
}

static uint32_t check_of(uint64_t hash)
{
    return (uint32_t)(hash >> 32) | 1; /* which no empty place has */
}

/* Returns the peer of the longest earlier prompt that this one goes on from, or -1. A prompt is known by its
 * ids up to its last message's end, so conversations that share only a system message are told apart. */
static int recall(struct pairing *p, struct prompt_key prompt, uint64_t *hash)
{
    const struct id_list *ends = prompt.message_ends;
    const size_t n_places = ends->count ? ends->count : prompt.ids->count / STRIDE_TOKENS;
    int peer = -1;
    *hash = checksum(prompt.salt->data, prompt.salt->length, 0);
    for (size_t i = 0, at = 0; i < n_places; i++) {
        const size_t end = ends->count ? (size_t)ends->ids[i] : at + STRIDE_TOKENS;
        *hash = checksum(prompt.ids->ids + at, (end - at) * sizeof(int32_t), *hash);
        at = end;
        if (place_of(p, *hash)->check == check_of(*hash))
            peer = place_of(p, *hash)->peer;
    }
    return peer;
}

static int least_busy(const struct pairing *p)
{
    int best = -1;
    for (int i = 0; i < p->n_peers; i++) {
        const int peer = (p->next_turn + i) % p->n_peers;
        if (!p->peers[peer].is_resting &&
            (best < 0 || p->peers[peer].n_handovers < p->peers[best].n_handovers))
            best = peer;
    }
    return best;
}

int pairing_choose(struct pairing *p, struct prompt_key prompt)
{
    const int idlest = least_busy(p);
    if (idlest < 0 || p->n_peers == 1)
        return idlest;
    uint64_t hash;
    int peer = recall(p, prompt, &hash);
    if (peer < 0 || p->peers[peer].is_resting ||
        p->peers[peer].n_handovers >= BUSY_FACTOR * p->peers[idlest].n_handovers + BUSY_MARGIN) {
        peer = idlest;
        p->next_turn = idlest + 1;
    }
    *place_of(p, hash) = (struct remembered){check_of(hash), peer};
    return peer;
}
