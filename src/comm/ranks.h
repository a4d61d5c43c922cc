/* The ranks of one replica, and the driver that gives them their orders.
 *
 *     driver --- a socket each: orders, replies, heartbeats --- rank 0, rank 1, ...
 *                                                                  `-- MPI --'
 *
 * The driver is the process that the user talks to. It starts `mpirun` for the ranks on this host; or, if
 * mpirun started the program, it is rank 0's process, in which the rank itself is a thread. No thread of the
 * driver's own calls MPI, so it can tell of any rank's failure. Under the user's mpirun it must be quick:
 * that kills it a second or two later.
 *
 * mpi/ implements this, starting at ranks.c. alone.c stands in for it where there is no MPI. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <sys/uio.h>

#include "base/error.h"
#include "comm/fabric.h"

/* A rank's side. */

struct post {
    int rank;
    int n_threads; /* its share of its host's cores; its thread is already bound to their NUMA domains */
    struct fabric *fabric;
};

/* Sleeps until the next order, which the caller frees; it is aligned as malloc's memory is. NULL means that
 * the rank is dismissed. The rank counts as busy from each return until the next call. */
void *post_take(struct post *p, size_t *size_bytes);
void post_reply(struct post *p, const struct iovec *parts, int n_parts);

/* A busy rank shows progress by exchanging bytes, and by using its thread's CPU outside exchanges. While a
 * counter is set, raising that takes the place of the second. NULL unsets it. The fabric's
 * `device_waits` counts too. */
void post_count_progress(struct post *p, const _Atomic uint64_t *counter);

/* Takes orders until it is dismissed. A failure is reported to the driver, and ends all ranks. */
typedef bool rank_work(struct post *p, struct error *err);

/* The process. */

/* The driver starts a rank as `cairn rank`. If ranks_join gives that command ROLE_DRIVER, a user typed it. */
#define RANK_COMMAND "rank"

enum process_role { ROLE_DRIVER, ROLE_RANK };

/* Call it once, before any thread is started. Outside mpirun, or as its only process, it does nothing and
 * gives ROLE_DRIVER. In a rank's own process it returns only when the rank is over. Under the user's mpirun
 * it ends the process itself if the ranks never meet, and ends a rank's process after another's failure. */
bool ranks_join(rank_work *work, enum process_role *role, struct error *err);

/* Call it last, whatever happened. It dismisses any ranks that are left, even while another thread is
 * starting them or sending to them. If it returns false, a thread runs on, and the process must end with
 * _exit. */
bool ranks_leave(void);

/* The driver's side. */

/* The number of ranks that mpirun has started with this process; 0 if the driver must start them. */
int ranks_found(void);

/* What every rank can count on, without starting any. */
struct rank_means {
    int most_threads;      /* of any rank's n_threads */
    uint64_t memory_bytes; /* the least of any: its host's spare memory, shared among the ranks there */
};

/* Fails, naming the remedy, if this build or this machine cannot run so many ranks. */
bool ranks_survey(int n_ranks, struct rank_means *out, struct error *err);

/* Both run on a thread of this module, one at a time, and must not call into it. */
struct rank_handlers {
    void (*on_reply)(void *context, int rank, const void *bytes, size_t size_bytes); /* aligned as malloc's */
    /* Called at most once, and no reply follows it. The message names the rank, its host and the cause; the
     * code is that of the rank's own failure, or ERR_IO. The ranks are ended without further ado. */
    void (*on_failure)(void *context, const struct error *failure);
    void *context;
};

struct ranks;

/* Starts the ranks, or takes those that were found, and returns when all are ready; a failure until then is
 * its error, and reaches no handler. A process may call it once. A rank fails if it is silent for
 * `timeout_s`, or if some are busy and none makes progress for so long. */
struct ranks *ranks_start(int n_ranks, double timeout_s, struct rank_handlers handlers, struct error *err);

/* Returns when the bytes are on their way. A rank queues its orders while it computes, so the caller must
 * bound those that are unanswered. An order or a reply may have 16 GiB. After a failure it does nothing. */
void ranks_send(struct ranks *r, int rank, const struct iovec *parts, int n_parts);

/* As of its last heartbeat, up to a second ago. Any thread may ask. */
struct rank_status {
    char host[64];
    int pid;
    uint64_t memory_bytes; /* resident */
    uint64_t counter;      /* of post_count_progress */
};

struct rank_status ranks_status(struct ranks *r, int rank);

/* Dismisses them, and gives them two seconds for the orders that they have. No handler runs after it. Takes
 * NULL. */
void ranks_stop(struct ranks *r);
