/* Exchanges the replicas of one pool for those of another version, through the launcher. Pure.
 *
 * While devices are spare, new replicas start beside the old. Otherwise one old replica at a time is drained
 * and stopped, and the next only once its successor is ready. A rollback is the same with the roles changed.
 */
#pragma once

#include <stdbool.h>

struct headcount {
    int n_ready;
    int n_coming;  /* starting, or ejected */
    int n_leaving; /* draining or stopping, and still on their devices */
};

struct replacement {
    struct headcount in, out; /* of the version that grows, and of the one that shrinks */
    int n_wanted;             /* of the first */
    int n_kept;               /* the fewest of the second, */
    bool sheds;               /* down to which it goes even if its devices are not needed */
    bool has_room;            /* for one more of the first */
    bool is_short;            /* the pool is below its size, so giving up another would not help */
};

enum replacement_move { REPLACEMENT_DONE, REPLACEMENT_WAIT, REPLACEMENT_START, REPLACEMENT_RETIRE };

/* DONE also if no more can be had. */
enum replacement_move replacement_next(const struct replacement *r);

/* Of a pool of `size`, the replicas that can carry a share of its traffic. */
int replacement_wanted(int size, double share);
