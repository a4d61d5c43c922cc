/* The steps that are in flight: at most one for each stage, so that all stages can work at once. They land in
 * the order of their launch. A flight has a step for each data group, since those meet at the experts. */
#pragma once

#include "engine/team/team.h"

struct flight {
    int number; /* below the depth; no other in flight has it */
    struct receipt receipt;
    float *logits;
    double launched_s;
    double elapsed_s; /* once it has landed: until it was done, however much later that was noticed */
};

struct pipeline {
    struct team *team;
    struct step **steps; /* of the next flight */
    int n_groups, depth;
    size_t group_logits;
    struct flight *flights;
    int oldest, n_flying;
};

void pipeline_init(struct pipeline *p, struct team *team, const struct budget *budget, int vocab_size);
void pipeline_free(struct pipeline *p); /* after its team has closed */

/* The number that the next flight will have. There must be room for one. */
static inline int pipeline_next(const struct pipeline *p)
{
    return (p->oldest + p->n_flying) % p->depth;
}

/* Sends the steps off, and clears them. It does nothing if they have no rows. */
bool pipeline_launch(struct pipeline *p);

bool pipeline_can_land(const struct pipeline *p);

/* Waits for the oldest. It stays valid until the next launch. On failure its logits are worthless. */
bool pipeline_land(struct pipeline *p, const struct flight **flight, struct error *err);
