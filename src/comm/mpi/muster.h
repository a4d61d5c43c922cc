/* The start and the end of MPI in a rank. */
#pragma once

#include "comm/mpi/survey.h"

enum { FINALIZE_TIMEOUT_S = 10 };

/* For a keeper's rank, whose driver is watching already. Such a rank never finalises MPI. */
bool muster_watched(struct host_share *out, struct error *err);

enum muster_outcome {
    MUSTER_DONE,
    MUSTER_REFUSED, /* all ranks have the same error, and may call muster_end */
    MUSTER_FAILED,
};

/* For a rank of the user's own mpirun. Rank 0 begins the watch, and each rank gets its socket to it.
 *
 * Nobody watches the ranks during these two calls, and MPI cannot be interrupted. So if a call takes too
 * long, it logs that and ends the process. */
enum muster_outcome muster_found(struct host_share *out, int *fd, struct error *err);
void muster_end(void);
