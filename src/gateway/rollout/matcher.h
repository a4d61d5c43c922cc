/* Pairs each request of a canary with a like one of the stable version, so that their times can be compared.
 *
 * The two versions never get the same traffic: a canary begins with cold conversations alone, and has another
 * load. So a request waits among the last few of its side until the other side has one of about its size, and
 * the nearest is taken. Each is used once, and both are recent, so whatever drifts touches both. What still
 * differs between the two, their load above all, is allowed for by slopes that are fitted within each side,
 * where a difference between the versions cannot bend them. */
#pragma once

#include <stdbool.h>

enum side { SIDE_STABLE, SIDE_CANARY, N_SIDES };

/* What a time depends on, each as a logarithm. */
enum trait {
    TRAIT_WORK,    /* the tokens that were computed in that time */
    TRAIT_CONTEXT, /* the tokens that they attended to */
    TRAIT_LOAD,    /* the requests on the replica */
    N_TRAITS
};

enum { MATCHER_WAITING = 48 };

struct timing {
    double traits[N_TRAITS];
    double log_time;
    double time_s; /* when it was seen */
};

/* It starts as `{0}`. */
struct matcher {
    struct {
        struct timing waiting[MATCHER_WAITING]; /* a ring */
        bool is_waiting[MATCHER_WAITING];
        int next, n_waiting;
        double count, means[N_TRAITS + 1]; /* of the traits, and then of the time */
    } sides[N_SIDES];
    double products[N_TRAITS][N_TRAITS + 1]; /* of deviations from those means, over both sides */
};

/* Returns whether it made a pair, and then the logarithm of the canary's time over the stable version's. */
bool matcher_add(struct matcher *m, enum side side, const struct timing *t, double *log_ratio);

/* Forgets the requests that wait, and keeps the slopes. */
void matcher_clear(struct matcher *m);
