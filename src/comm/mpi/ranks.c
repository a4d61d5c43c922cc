/* The parts that a process can play: a keeper, a keeper's rank, a rank that the user's mpirun started, and
 * the driver, which in that last case is rank 0 as well. */
#include "comm/ranks.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "comm/launcher.h"
#include "comm/mpi/keeper.h"
#include "comm/mpi/lifeline.h"
#include "comm/mpi/mpirun.h"
#include "comm/mpi/muster.h"
#include "comm/mpi/processes.h"
#include "comm/mpi/pulse.h"
#include "comm/mpi/watch.h"

/* mpirun kills rank 0's process soon after another has ended, and the driver has its clients to tell. */
enum { DRIVERS_LAST_WORDS_US = 1500000 };

static struct {
    rank_work *work;
    struct launched as; /* zero unless the user's mpirun started several */
    struct host_share share;
    pthread_t first_rank;
    bool has_first_rank;
    bool is_stuck; /* a working thread has not ended */
} process;

/* A signal to the whole job asks the driver to drain, for which it needs its ranks. */
static void become_rank(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGINT);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
}

static bool name_rank(int rank, struct error *err)
{
    char host[HOST_BYTES];
    host_name(host);
    return error_prefix(err, "rank %d on %s", rank, host);
}

static bool be_keepers_rank(const struct invitation *invitation, struct error *err)
{
    const struct launched as = launched_as();
    if (!getenv("OMPI_COMM_WORLD_RANK"))
        return error_set(err, ERR_UNSUPPORTED,
                         "this mpirun is not Open MPI's; put that one first on the PATH");
    become_rank();
    const struct lifeline_options options = {.fd = invitation_accept(invitation, as.rank, err),
                                             .rank = as.rank,
                                             .n_ranks = as.n_ranks,
                                             .work = process.work,
                                             .get_share = muster_watched,
                                             .heeds_sigterm = true};
    if (options.fd < 0)
        return false;
    process.is_stuck = true; /* MPI's own threads, if no other */
    return lifeline_run(&options, err) != LIFELINE_FAILED || name_rank(as.rank, err);
}

static bool get_found_share(struct host_share *out, struct error *err)
{
    (void)err;
    *out = process.share;
    return true;
}

static enum lifeline_end run_found_rank(int fd, struct error *err)
{
    const struct lifeline_options options = {.fd = fd,
                                             .rank = process.as.rank,
                                             .n_ranks = process.as.n_ranks,
                                             .work = process.work,
                                             .get_share = get_found_share,
                                             .heeds_silence = process.as.rank != 0,
                                             .heeds_parent = true,
                                             .heeds_sigterm = process.as.rank != 0};
    const enum lifeline_end end = lifeline_run(&options, err);
    process.is_stuck = end != LIFELINE_DISMISSED;
    if (end == LIFELINE_DISMISSED || end == LIFELINE_LINGERING)
        muster_end();
    return end;
}

static bool be_found_rank(struct error *err)
{
    become_rank();
    int fd;
    const enum muster_outcome outcome = muster_found(&process.share, &fd, err);
    if (outcome == MUSTER_REFUSED) /* rank 0 says why */
        muster_end();
    if (outcome != MUSTER_DONE)
        return outcome == MUSTER_REFUSED;
    const enum lifeline_end end = run_found_rank(fd, err);
    if (end == LIFELINE_CUT) {
        usleep(DRIVERS_LAST_WORDS_US);
        _exit(EXIT_FAILURE);
    }
    return end != LIFELINE_FAILED || name_rank(process.as.rank, err);
}

static void *be_first_rank(void *context)
{
    (void)context;
    int fd;
    struct error err;
    const enum muster_outcome outcome = muster_found(&process.share, &fd, &err);
    if (outcome == MUSTER_REFUSED)
        muster_end();
    if (outcome != MUSTER_DONE) {
        watch_abandon(&err);
    } else if (run_found_rank(fd, &err) == LIFELINE_FAILED) {
        log_error("%s", err.message);
        shutdown(fd, SHUT_RDWR);
    }
    return NULL;
}

bool ranks_join(rank_work *work, enum process_role *role, struct error *err)
{
    *role = ROLE_RANK;
    process.work = work;
    if (keeper_run_if_asked())
        return true;
    struct invitation invitation;
    if (keeper_invitation(&invitation))
        return be_keepers_rank(&invitation, err);
    if (launched_as().n_ranks > 1)
        process.as = launched_as();
    if (process.as.rank > 0)
        return be_found_rank(err);
    *role = ROLE_DRIVER;
    if (!process.as.n_ranks)
        return true;
    process.has_first_rank = start_thread(&process.first_rank, be_first_rank, NULL, err);
    return process.has_first_rank && watch_await_ranks(err);
}

bool ranks_leave(void)
{
    watch_end();
    if (process.has_first_rank && !join_thread_within(process.first_rank, LINGER_S + FINALIZE_TIMEOUT_S))
        return false;
    process.has_first_rank = false;
    return !process.is_stuck;
}

int ranks_found(void)
{
    return process.as.n_ranks;
}

bool ranks_survey(int n_ranks, struct rank_means *out, struct error *err)
{
    if (ranks_found()) {
        *out = process.share.means;
        return n_ranks == ranks_found() ||
               error_set(err, ERR_USAGE, "the layout has %d ranks, but mpirun started %d", n_ranks,
                         ranks_found());
    }
    char *mpirun = mpirun_find(err);
    const bool ok = mpirun && survey_this_host(n_ranks, out, err);
    free(mpirun);
    return ok;
}

struct ranks *ranks_start(int n_ranks, double timeout_s, struct rank_handlers handlers, struct error *err)
{
    if (!ranks_found()) {
        struct door *door = door_open(true, err);
        if (!door || !watch_begin(door, n_ranks, timeout_s, true, err) || !watch_await_ranks(err))
            return NULL;
    }
    return watch_hand_over(timeout_s, handlers, err);
}
