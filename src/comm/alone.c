/* ranks.h without MPI: for builds that lack it, and for libcairn. No rank ever starts. */
#include "comm/launcher.h"
#include "comm/ranks.h"

#include <stdlib.h>

static bool refuse(int n_ranks, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED,
                     "this build of cairn has no MPI, so it cannot run on %d ranks; install Open MPI and "
                     "hwloc (libopenmpi-dev, openmpi-bin, libhwloc-dev), and build it with `make MPI=ON`",
                     n_ranks);
}

bool ranks_join(rank_work *work, enum process_role *role, struct error *err)
{
    (void)work;
    *role = ROLE_DRIVER;
    const int n_ranks = launched_as().n_ranks;
    return n_ranks <= 1 || refuse(n_ranks, err);
}

bool ranks_leave(void)
{
    return true;
}

int ranks_found(void)
{
    return 0;
}

bool ranks_survey(int n_ranks, struct rank_means *out, struct error *err)
{
    (void)out;
    return refuse(n_ranks, err);
}

struct ranks *ranks_start(int n_ranks, double timeout_s, struct rank_handlers handlers, struct error *err)
{
    (void)timeout_s, (void)handlers;
    refuse(n_ranks, err);
    return NULL;
}

void ranks_stop(struct ranks *r)
{
    (void)r;
}

/* Nobody can have the first argument of these. */

void ranks_send(struct ranks *r, int rank, const struct iovec *parts, int n_parts)
{
    (void)r, (void)rank, (void)parts, (void)n_parts;
    abort();
}

struct rank_status ranks_status(struct ranks *r, int rank)
{
    (void)r, (void)rank;
    abort();
}

void *post_take(struct post *p, size_t *size_bytes)
{
    (void)p;
    *size_bytes = 0;
    abort();
}

void post_reply(struct post *p, const struct iovec *parts, int n_parts)
{
    (void)p, (void)parts, (void)n_parts;
    abort();
}

void post_count_progress(struct post *p, const _Atomic uint64_t *counter)
{
    (void)p, (void)counter;
    abort();
}
