/* How the ranks of one host share its cores. */
#pragma once

#include <hwloc.h>

#include "base/error.h"

struct placement {
    hwloc_const_cpuset_t mask; /* given: the affinity that the rank started with */
    int n_threads;
    hwloc_cpuset_t cpus; /* the NUMA domains that cover its share, within the mask */
};

/* Ranks with the same mask divide its physical cores, along the topology's boundaries. Together they get no
 * more than `quota_cores` threads, but each gets one. The caller frees each `cpus`. */
void divide_cores(hwloc_topology_t topology, struct placement *places, int n_ranks, int quota_cores);

/* This machine, and the calling thread's affinity. */
struct host_layout {
    hwloc_topology_t topology;
    hwloc_cpuset_t mask;
};

bool host_layout_load(struct host_layout *out, struct error *err);
void host_layout_free(struct host_layout *h);
