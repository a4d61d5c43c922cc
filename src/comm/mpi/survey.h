/* What each rank gets of its host. */
#pragma once

#include "comm/ranks.h"

struct host_share {
    int n_threads;
    unsigned long cpus[8192 / 64]; /* to bind to */
    struct rank_means means;       /* of all ranks */
};

/* For ranks that would start here, with the calling thread's affinity. */
bool survey_this_host(int n_ranks, struct rank_means *out, struct error *err);

/* Collective. Ranks are of one host if they have the same host name and the same running kernel. */
bool survey_by_mpi(struct host_share *out, struct error *err);

/* Threads that the caller starts later inherit the binding. */
void host_share_bind(const struct host_share *s);
