#include "comm/mpi/placement.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/alloc.h"

/* Threads of one core share its vector units, so each core is counted by its first thread in the mask. */
static hwloc_cpuset_t cores_in(hwloc_topology_t topology, hwloc_const_cpuset_t mask)
{
    hwloc_cpuset_t cores = hwloc_bitmap_alloc();
    for (hwloc_obj_t pu = NULL; (pu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, pu));) {
        const struct hwloc_obj *core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, pu);
        if (hwloc_bitmap_isset(mask, pu->os_index) && !(core && hwloc_bitmap_intersects(core->cpuset, cores)))
            hwloc_bitmap_set(cores, pu->os_index);
    }
    return cores;
}

/* Only the nearest memory counts: a node of expansion memory may span the whole machine. */
static hwloc_cpuset_t domains_of(hwloc_topology_t topology, hwloc_const_cpuset_t share)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    for (hwloc_obj_t pu = NULL;
         (pu = hwloc_get_next_obj_inside_cpuset_by_type(topology, share, HWLOC_OBJ_PU, pu));) {
        const struct hwloc_obj *domain = pu;
        while (domain->parent && !domain->memory_arity)
            domain = domain->parent;
        hwloc_bitmap_or(cpus, cpus, domain->cpuset);
    }
    return cpus;
}

static void share_mask(hwloc_topology_t topology, struct placement **sharers, int n)
{
    hwloc_const_cpuset_t mask = sharers[0]->mask;
    hwloc_cpuset_t cores = cores_in(topology, mask), *shares = xcalloc((size_t)n, sizeof(hwloc_cpuset_t));
    hwloc_topology_t usable = NULL;
    if (hwloc_topology_dup(&usable, topology) == 0 && hwloc_topology_restrict(usable, cores, 0) == 0)
        hwloc_distrib(usable, &(hwloc_obj_t){hwloc_get_root_obj(usable)}, 1, shares, (unsigned)n, INT_MAX, 0);
    for (int i = 0; i < n; i++) {
        struct placement *p = sharers[i];
        /* There is no share if the mask names no CPU that the topology knows. */
        p->n_threads = shares[i] ? hwloc_bitmap_weight(shares[i]) : 1;
        p->cpus = shares[i] ? domains_of(topology, shares[i]) : hwloc_bitmap_dup(mask);
        hwloc_bitmap_and(p->cpus, p->cpus, mask);
        hwloc_bitmap_free(shares[i]);
    }
    if (usable)
        hwloc_topology_destroy(usable);
    hwloc_bitmap_free(cores);
    free(shares);
}

/* A step lasts as long as its slowest rank, so the largest shares give way first. */
static void keep_to_quota(struct placement *places, int n_ranks, int quota_cores)
{
    for (;;) {
        struct placement *largest = places;
        int total = 0;
        for (int i = 0; i < n_ranks; i++) {
            total += places[i].n_threads;
            largest = places[i].n_threads >= largest->n_threads ? &places[i] : largest;
        }
        if (total <= quota_cores || largest->n_threads == 1)
            return;
        largest->n_threads--;
    }
}

void divide_cores(hwloc_topology_t topology, struct placement *places, int n_ranks, int quota_cores)
{
    struct placement **sharers = xcalloc((size_t)n_ranks, sizeof(struct placement *));
    for (int i = 0; i < n_ranks; i++)
        places[i].cpus = NULL;
    for (int first = 0; first < n_ranks; first++) {
        if (places[first].cpus)
            continue;
        int n = 0;
        sharers[n++] = &places[first];
        for (int i = first + 1; i < n_ranks; i++)
            if (hwloc_bitmap_isequal(places[i].mask, places[first].mask))
                sharers[n++] = &places[i];
        share_mask(topology, sharers, n);
    }
    free(sharers);
    keep_to_quota(places, n_ranks, quota_cores);
}

bool host_layout_load(struct host_layout *out, struct error *err)
{
    *out = (struct host_layout){.mask = hwloc_bitmap_alloc()};
    if (hwloc_topology_init(&out->topology) == 0 && hwloc_topology_load(out->topology) == 0 &&
        hwloc_get_cpubind(out->topology, out->mask, HWLOC_CPUBIND_THREAD) == 0)
        return true;
    error_set(err, ERR_IO, "hwloc cannot read this machine's topology: %s", strerror(errno));
    host_layout_free(out);
    return false;
}

void host_layout_free(struct host_layout *h)
{
    if (h->topology)
        hwloc_topology_destroy(h->topology);
    hwloc_bitmap_free(h->mask);
    *h = (struct host_layout){0};
}
