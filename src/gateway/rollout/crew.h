/* The replicas of a rollout's two versions: what the fleet shows of them, and the launcher's orders for them.
 *
 * A rollout stores no list of its launches. It counts them anew each time, so after a restart it goes on from
 * whatever had been done. */
#pragma once

#include "gateway/rollout/record.h"
#include "gateway/scaling/launcher.h"

struct crew {
    struct fleet *fleet;
    struct launcher *launcher;
    struct record *record;
    char trouble[300], failure[300]; /* a scene's texts */
};

/* Counts a version's ready replicas in each pool. */
void crew_count(const struct crew *c, const char *version, int sizes[N_POOLS]);

/* Whether the launcher can replace so many replicas of one version with the other's, and never leave a pool
 * empty. Fails with ERR_BUSY or ERR_INVALID. */
bool crew_check_launching(const struct crew *c, const char *from, const char *to, const int sizes[N_POOLS],
                          struct error *err);

/* From here on, the faults of earlier launches do not count. */
void crew_forgive(struct crew *c);

/* Fills in all but the verification. The texts last until the next call. If `acts`, it also takes the next
 * step in each pool. */
struct scene crew_survey(struct crew *c, bool acts);

/* Whether a replica is ready, or is expected to be. */
static inline bool replica_is_in_service(const struct replica *r)
{
    return r->state < REPLICA_DRAINING;
}

/* Whether it takes clients' requests now. */
static inline bool replica_serves(const struct replica *r)
{
    return r->state == REPLICA_READY && r->pool != POOL_PREFILL;
}
