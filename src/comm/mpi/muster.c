/* Until the ranks have met, an error in MPI is fatal, and Open MPI explains it. */
#include "comm/mpi/muster.h"

#include <mpi.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "comm/launcher.h"
#include "comm/mpi/line.h"
#include "comm/mpi/processes.h"
#include "comm/mpi/pulse.h"
#include "comm/mpi/watch.h"

struct deadline {
    const char *missed, *remedy;
    double timeout_s;
    sem_t is_met;
    pthread_t thread;
    bool is_set;
};

/* It counts whole waits of a second, so that a suspension of any length counts as one. */
static void *enforce(void *context)
{
    struct deadline *d = context;
    for (int waited_s = 0; waited_s < d->timeout_s; waited_s++) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec++;
        if (sem_timedwait(&d->is_met, &until) == 0)
            return NULL;
    }
    char host[HOST_BYTES];
    host_name(host);
    const int stopped = stopped_sibling_rank();
    if (stopped >= 0)
        log_error("rank %d on %s: its process is stopped, so the ranks %s within %g s", stopped, host,
                  d->missed, d->timeout_s);
    else
        log_error("the ranks %s within %g s; one is stuck or cut off%s", d->missed, d->timeout_s, d->remedy);
    _exit(EXIT_FAILURE);
}

static void deadline_set(struct deadline *d)
{
    sem_init(&d->is_met, 0, 0);
    d->is_set = start_thread(&d->thread, enforce, d, &(struct error){0});
}

static void deadline_meet(struct deadline *d)
{
    sem_post(&d->is_met);
    if (d->is_set)
        pthread_join(d->thread, NULL);
    sem_destroy(&d->is_met);
}

static bool start_mpi(struct launched as, struct error *err)
{
    int threading, n_ranks;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading) != MPI_SUCCESS ||
        threading < MPI_THREAD_SERIALIZED)
        return error_set(err, ERR_UNSUPPORTED, "this MPI cannot start in a program with threads");
    MPI_Comm_size(MPI_COMM_WORLD, &n_ranks);
    return n_ranks == as.n_ranks ||
           error_set(err, ERR_UNSUPPORTED,
                     "%d processes were started, but Open MPI finds %d; start them with its own mpirun, or "
                     "with `srun --mpi=pmix`",
                     as.n_ranks, n_ranks);
}

bool muster_watched(struct host_share *out, struct error *err)
{
    if (!start_mpi(launched_as(), err) || !survey_by_mpi(out, err))
        return false;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    return true;
}

/* The first thing that any version says. Its layout never changes. */
struct badge {
    char version[VERSION_BYTES], host[HOST_BYTES];
};

static bool compare_versions(int n_ranks, struct error *err)
{
    struct badge own = {0}, *all = xcalloc((size_t)n_ranks, sizeof *all);
    memcpy(own.version, line_version, sizeof own.version);
    host_name(own.host);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, MPI_COMM_WORLD);
    int odd = 1;
    while (odd < n_ranks && strncmp(all[odd].version, all[0].version, VERSION_BYTES) == 0)
        odd++;
    if (odd < n_ranks)
        error_set(err, ERR_UNSUPPORTED,
                  "rank %d on %.*s: it is cairn %.*s, but rank 0 is %.*s; install one version on all hosts",
                  odd, HOST_BYTES, all[odd].host, VERSION_BYTES, all[odd].version, VERSION_BYTES,
                  all[0].version);
    free(all);
    return odd == n_ranks;
}

/* Host names do not tell who shares a network namespace with rank 0, so each rank tries its local socket. */
static bool invite(int n_ranks, struct invitation *out, struct error *err)
{
    struct door *door = door_open(false, err);
    if (!door)
        return false;
    *out = *door_invitation(door);
    MPI_Bcast(out, sizeof *out, MPI_BYTE, 0, MPI_COMM_WORLD);
    int n_remote = 0;
    MPI_Reduce(&(int){0}, &n_remote, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (n_remote && !door_add_tcp(door, err)) {
        door_close(door);
        return false;
    }
    *out = *door_invitation(door);
    MPI_Bcast(out, sizeof *out, MPI_BYTE, 0, MPI_COMM_WORLD);
    return watch_begin(door, n_ranks, DEFAULT_TIMEOUT_S, false, err);
}

static void be_invited(struct invitation *out)
{
    MPI_Bcast(out, sizeof *out, MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Reduce(&(int){!invitation_is_local(out)}, NULL, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    MPI_Bcast(out, sizeof *out, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static enum muster_outcome meet(struct launched as, struct host_share *out, int *fd, struct error *err)
{
    if (!start_mpi(as, err))
        return MUSTER_FAILED;
    if (!compare_versions(as.n_ranks, err))
        return MUSTER_REFUSED;
    struct invitation invitation;
    if (!survey_by_mpi(out, err) || (as.rank == 0 && !invite(as.n_ranks, &invitation, err)))
        return MUSTER_FAILED;
    if (as.rank != 0)
        be_invited(&invitation);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    return (*fd = invitation_accept(&invitation, as.rank, err)) >= 0 ? MUSTER_DONE : MUSTER_FAILED;
}

enum muster_outcome muster_found(struct host_share *out, int *fd, struct error *err)
{
    struct deadline d = {.missed = "did not find each other",
                         .remedy = ", or CAIRN_JOIN_TIMEOUT must allow more"};
    if (!join_timeout_read(&d.timeout_s, err))
        return MUSTER_FAILED;
    const struct launched as = launched_as();
    deadline_set(&d);
    const enum muster_outcome outcome = meet(as, out, fd, err);
    deadline_meet(&d);
    return outcome;
}

void muster_end(void)
{
    struct deadline d = {.missed = "did not end", .remedy = "", .timeout_s = FINALIZE_TIMEOUT_S};
    deadline_set(&d);
    MPI_Finalize();
    deadline_meet(&d);
}
