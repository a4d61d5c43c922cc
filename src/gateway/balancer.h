/* Chooses a replica for a request, and counts what it then carries. It touches no socket or clock.
 *
 * A new conversation draws its version by the fleet's shares, and takes that version's least loaded replica.
 * A later turn keeps its version, and returns to its replica. A replica that is *full*, of sequences or of
 * cache, takes a new conversation only if all are; it loses a turn only if the wait there would cost more
 * than computing the prefix again. A large fleet is sampled, so a choice takes the same time at any size. */
#pragma once

#include "base/random.h"
#include "gateway/affinity.h"
#include "gateway/fleet.h"

/* It starts as `{0}`, with `max_requests` set. */
struct balancer {
    int max_requests; /* that fill a replica which does not say how many it runs at once */

    struct replica **ready; /* by pool and version, as of `n_changes` */
    size_t n_ready, ready_capacity;
    struct group *groups;
    size_t n_groups, group_capacity;
    uint64_t n_changes, n_turns, n_draws, n_compared;
    struct random random;
};

void balancer_free(struct balancer *b);

struct wish {
    struct recall recall;
    int64_t n_tokens;
    bool generates; /* or else it is a quick question, and goes to the version with the largest share */
    const uint64_t *tried; /* ids of replicas that have failed it */
    size_t n_tried;
};

enum placement { PLACED_NEW, PLACED_RETURNED, PLACED_MOVED, N_PLACEMENTS };

extern const char *const placement_names[N_PLACEMENTS];

/* One request's place, and its part of the load there. */
struct ticket {
    struct replica *replica; /* NULL unless it is open */
    struct replica *prefill; /* until the first token; may be NULL */
    enum placement placement;
    int64_t held_tokens, due_tokens;
    bool is_answered, trusts_report;
};

/* False if no replica can take it. The ticket counts for nothing until it is opened. */
bool balancer_place(struct balancer *b, const struct fleet *f, const struct wish *w, double now_s,
                    struct ticket *t);

/* Whether a new conversation would find a replica. */
bool balancer_is_ready(struct balancer *b, const struct fleet *f);

/* A version's part of new conversations, from 0 to 1. */
double balancer_share(struct balancer *b, const struct fleet *f, const char *version);

/* What a ticket that has just been placed leaves for the next turn. */
struct memo ticket_memo(const struct ticket *t, uint64_t key);

void ticket_open(struct ticket *t);

/* The first token has come, and the request holds so many tokens by now. It may be called again as they grow.
 */
void ticket_answer(struct ticket *t, struct fleet *f, int64_t held_tokens, double now_s);

/* A whole reply never shows when its prompt has been handed over. This leaves the prefill replica's load to
 * its own reports, but still keeps it from having drained. */
void ticket_trust_report(struct ticket *t);

/* Takes one that is not open too. A draining replica that is left without requests has drained. */
void ticket_close(struct ticket *t, struct fleet *f, double now_s);
