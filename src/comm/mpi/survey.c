#include "comm/mpi/survey.h"

#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "comm/mpi/invitation.h"
#include "comm/mpi/placement.h"

enum { MASK_WORDS = COUNT_OF(((struct host_share *)0)->cpus) };

struct card {
    struct {
        char name[HOST_BYTES], boot[40];
    } host;
    unsigned long mask[MASK_WORDS];
};

/* The share of one of a host's ranks, with the means of them all. */
static struct host_share divide_host(hwloc_topology_t topology, struct placement *places, int n_ranks,
                                     int own)
{
    divide_cores(topology, places, n_ranks, machine_cpu_quota(""));
    struct host_share s = {.n_threads = places[own].n_threads,
                           .means.memory_bytes = machine_spare_memory("") / (uint64_t)n_ranks};
    hwloc_bitmap_to_ulongs(places[own].cpus, MASK_WORDS, s.cpus);
    for (int i = 0; i < n_ranks; i++) {
        s.means.most_threads = MAX(s.means.most_threads, places[i].n_threads);
        hwloc_bitmap_free(places[i].cpus);
    }
    return s;
}

bool survey_this_host(int n_ranks, struct rank_means *out, struct error *err)
{
    struct host_layout host;
    if (!host_layout_load(&host, err))
        return false;
    struct placement *places = xcalloc((size_t)n_ranks, sizeof *places);
    for (int i = 0; i < n_ranks; i++)
        places[i].mask = host.mask;
    *out = divide_host(host.topology, places, n_ranks, 0).means;
    free(places);
    host_layout_free(&host);
    return true;
}

static struct card own_card(const struct host_layout *host)
{
    struct card card = {0};
    host_name(card.host.name);
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        if (!fgets(card.host.boot, sizeof card.host.boot, file))
            card.host.boot[0] = '\0';
        fclose(file);
    }
    hwloc_bitmap_to_ulongs(host->mask, MASK_WORDS, card.mask);
    return card;
}

static struct host_share share_among(hwloc_topology_t topology, const struct card *cards, int n_ranks,
                                     int rank)
{
    struct placement *places = xcalloc((size_t)n_ranks, sizeof *places);
    int n = 0, own = 0;
    for (int i = 0; i < n_ranks; i++) {
        if (i != rank && memcmp(&cards[i].host, &cards[rank].host, sizeof cards->host) != 0)
            continue;
        hwloc_cpuset_t mask = hwloc_bitmap_alloc();
        hwloc_bitmap_from_ulongs(mask, MASK_WORDS, cards[i].mask);
        own = i == rank ? n : own;
        places[n++].mask = mask;
    }
    const struct host_share s = divide_host(topology, places, MAX(n, 1), own);
    for (int i = 0; i < n; i++)
        hwloc_bitmap_free((hwloc_cpuset_t)places[i].mask);
    free(places);
    return s;
}

bool survey_by_mpi(struct host_share *out, struct error *err)
{
    struct host_layout host;
    if (!host_layout_load(&host, err))
        return false;
    int rank, n_ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &n_ranks);
    const struct card card = own_card(&host);
    struct card *cards = xcalloc((size_t)n_ranks, sizeof *cards);
    MPI_Allgather(&card, sizeof card, MPI_BYTE, cards, sizeof card, MPI_BYTE, MPI_COMM_WORLD);
    *out = share_among(host.topology, cards, n_ranks, rank);
    MPI_Allreduce(MPI_IN_PLACE, &out->means.most_threads, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &out->means.memory_bytes, 1, MPI_UINT64_T, MPI_MIN, MPI_COMM_WORLD);
    free(cards);
    host_layout_free(&host);
    return true;
}

/* If the system refuses, the rank is merely slower. */
void host_share_bind(const struct host_share *s)
{
    sched_setaffinity(0, sizeof s->cpus, (const cpu_set_t *)s->cpus);
}
