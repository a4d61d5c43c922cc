/* libhccl.so: making communicators. Ranks meet at sockets in the abstract namespace, which leave nothing
 * behind. */
#include "core/core.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { ROOT_INFO_SIZE = 4108, MOST_RANKS = 1024, NAME_SIZE = 48 };
#define PREFIX "ascend-standin-1-" /* the number is that of the wire format */

static void draw_name(char name[NAME_SIZE])
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        standin_die("cannot draw a name for a communicator");
    snprintf(name, NAME_SIZE, PREFIX "%016" PRIx64, bits);
}

/* The name stands at the end, so that a caller who passes on only a part of the bytes is found out. */
EXPORT int HcclGetRootInfo(char *info)
{
    ENTER(NEEDS_CONTEXT);
    if (!info)
        return REFUSE(HCCL_PTR, "rootInfo is NULL");
    memset(info, 0, ROOT_INFO_SIZE);
    draw_name(info + ROOT_INFO_SIZE - NAME_SIZE);
    return 0;
}

struct hello {
    int rank, size, device;
    char host[68];
};

struct meeting {
    struct comm *comm;
    struct hello ours;
    double deadline;
    char problem[128];
};

#define FAIL(m, code, ...) (snprintf((m)->problem, sizeof(m)->problem, __VA_ARGS__), (code))

static struct sockaddr_un address_of(const struct comm *comm, int rank)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.64s-%d", comm->name, rank);
    return address;
}

static bool is_readable(const struct meeting *m, int socket)
{
    for (double left; (left = m->deadline - standin_seconds()) > 0;)
        if (poll(&(struct pollfd){socket, POLLIN, 0}, 1, left > 1 ? 1000 : (int)(left * 1000) + 1) > 0)
            return true;
    return false;
}

/* Takes the socket, whose other end should be a rank of the same communicator. */
static int greet(struct meeting *m, int socket)
{
    struct hello theirs;
    if (send(socket, &m->ours, sizeof m->ours, MSG_NOSIGNAL) != sizeof m->ours || !is_readable(m, socket) ||
        recv(socket, &theirs, sizeof theirs, MSG_WAITALL) != sizeof theirs) {
        close(socket);
        return standin_seconds() < m->deadline
                   ? FAIL(m, HCCL_CONNECT, "a rank went away while connecting")
                   : FAIL(m, HCCL_TIMEOUT, "a rank did not come within HCCL_CONNECT_TIMEOUT");
    }
    if (theirs.size != m->ours.size) {
        close(socket);
        return FAIL(m, HCCL_PARA, "rank %d has nRanks %d, and this one %d", theirs.rank, theirs.size,
                    m->ours.size);
    }
    m->comm->sockets[theirs.rank] = socket;
    if (theirs.device == m->ours.device && strcmp(theirs.host, m->ours.host) == 0)
        return FAIL(m, HCCL_PARA, "ranks %d and %d are both on device %d", m->ours.rank, theirs.rank,
                    theirs.device);
    return 0;
}

static int call_rank(struct meeting *m, int rank)
{
    struct sockaddr_un address = address_of(m->comm, rank);
    for (int pause_ms = 1; standin_seconds() < m->deadline; pause_ms += pause_ms < 20) {
        int calling = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (calling < 0)
            return FAIL(m, HCCL_CONNECT, "cannot open a socket: %s", strerror(errno));
        if (connect(calling, (struct sockaddr *)&address, sizeof address) == 0)
            return greet(m, calling);
        close(calling);
        poll(NULL, 0, pause_ms);
    }
    return FAIL(m, HCCL_TIMEOUT, "rank %d did not come within HCCL_CONNECT_TIMEOUT", rank);
}

/* Calls the lower ranks, and then answers the higher. */
static int meet(struct meeting *m)
{
    struct sockaddr_un address = address_of(m->comm, m->ours.rank);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), error = 0;
    if (listener < 0)
        return FAIL(m, HCCL_CONNECT, "cannot open a socket: %s", strerror(errno));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 || listen(listener, MOST_RANKS) != 0)
        error = FAIL(m, HCCL_PARA, "cannot be rank %d: %s", m->ours.rank, strerror(errno));
    for (int rank = 0; rank < m->ours.rank && !error; rank++)
        error = call_rank(m, rank);
    for (int left = m->ours.size - 1 - m->ours.rank; left > 0 && !error; left--) {
        int caller = is_readable(m, listener) ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
        error = caller >= 0
                    ? greet(m, caller)
                    : FAIL(m, HCCL_TIMEOUT, "%d of the ranks did not come within HCCL_CONNECT_TIMEOUT", left);
    }
    close(listener);
    return error;
}

static int join(const char *name, uint32_t size, uint32_t rank, struct comm **result)
{
    if (size > MOST_RANKS || rank >= size)
        return REFUSE(HCCL_PARA, "there is no rank %u among %u", rank, size);
    struct meeting m = {.ours = {(int)rank, (int)size, context_current()->device, ""}};
    gethostname(m.ours.host, sizeof m.ours.host - 1);
    m.deadline = standin_seconds() + setting_number("HCCL_CONNECT_TIMEOUT", 120);
    m.comm = comm_new(name, m.ours.rank, m.ours.size, m.ours.device);
    standin_unlock();
    int error = meet(&m);
    standin_lock();
    if (error) {
        comm_destroy(m.comm);
        return REFUSE(error, "%s", m.problem);
    }
    *result = m.comm;
    return 0;
}

/* Whether this rank of this process has used the root info before. From now on it has. */
static bool is_spent(const char *name, uint32_t rank)
{
    static struct use {
        struct use *next;
        char name[NAME_SIZE];
        uint32_t rank;
    } * uses;
    for (const struct use *use = uses; use; use = use->next)
        if (use->rank == rank && strcmp(use->name, name) == 0)
            return true;
    struct use *use = standin_alloc(sizeof *use);
    *use = (struct use){.next = uses, .rank = rank};
    memcpy(use->name, name, NAME_SIZE);
    uses = use;
    return false;
}

EXPORT int HcclCommInitRootInfo(uint32_t size, const char *info, uint32_t rank, struct comm **comm)
{
    ENTER(NEEDS_CONTEXT);
    if (!info || !comm)
        return REFUSE(HCCL_PTR, "rootInfo or comm is NULL");
    const char *name = info + ROOT_INFO_SIZE - NAME_SIZE;
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0 || name[NAME_SIZE - 1])
        return REFUSE(HCCL_PARA, "rootInfo is not the %d bytes that HcclGetRootInfo gave", ROOT_INFO_SIZE);
    if (is_spent(name, rank))
        return REFUSE(HCCL_PARA, "a root info serves one communicator; get another");
    return join(name, size, rank, comm);
}

/* Of a rank table it reads only the number of ranks. Those that open the same file meet. */
EXPORT int HcclCommInitClusterInfo(const char *path, uint32_t rank, struct comm **comm)
{
    ENTER(NEEDS_CONTEXT);
    if (!path || !comm)
        return REFUSE(HCCL_PTR, "clusterInfo or comm is NULL");
    struct stat status;
    FILE *file = stat(path, &status) == 0 ? fopen(path, "re") : NULL;
    if (!file)
        return REFUSE(HCCL_PARA, "cannot read the rank table %s: %s", path, strerror(errno));
    uint32_t size = 0;
    char *word = NULL;
    for (size_t room = 0; getdelim(&word, &room, '"', file) > 0;)
        size += strcmp(word, "rank_id\"") == 0;
    free(word);
    fclose(file);
    char name[COMM_NAME_SIZE];
    snprintf(name, sizeof name, PREFIX "%jx-%jx", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return join(name, size, rank, comm);
}

EXPORT int HcclCommInitAll(uint32_t n, const int32_t *devices, struct comm **comms)
{
    ENTER(NEEDS_INIT);
    if (!devices || !comms)
        return REFUSE(HCCL_PTR, "devices or comms is NULL");
    uint64_t seen = 0;
    for (uint32_t i = 0; i < n; seen |= UINT64_C(1) << devices[i++])
        if (devices[i] < 0 || devices[i] >= settings()->n_devices || seen >> devices[i] & 1)
            return REFUSE(HCCL_PARA, "device %d does not exist, or is named twice", devices[i]);
    if (!seen)
        return REFUSE(HCCL_PARA, "ndev is 0");
    char name[NAME_SIZE];
    draw_name(name);
    for (int rank = 0; rank < (int)n; rank++) {
        comms[rank] = comm_new(name, rank, (int)n, devices[rank]);
        for (int lower = 0, pair[2]; lower < rank; lower++) {
            if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
                standin_die("cannot connect %u ranks: %s", n, strerror(errno));
            comms[rank]->sockets[lower] = pair[0];
            comms[lower]->sockets[rank] = pair[1];
        }
    }
    return 0;
}

static int check(const struct comm *comm, const void *result)
{
    return result && object_is(comm, COMM)
               ? 0
               : REFUSE(HCCL_PTR, "a pointer is NULL, or the communicator is destroyed");
}

EXPORT int HcclCommDestroy(struct comm *comm)
{
    ENTER(NEEDS_INIT);
    int refused = check(comm, comm);
    if (!refused)
        comm_destroy(comm);
    return refused;
}

EXPORT int HcclGetCommName(struct comm *comm, char *name)
{
    ENTER(NEEDS_INIT);
    int refused = check(comm, name);
    if (!refused)
        memcpy(name, comm->name, COMM_NAME_SIZE);
    return refused;
}

EXPORT int HcclGetRankSize(struct comm *comm, uint32_t *size)
{
    ENTER(NEEDS_INIT);
    int refused = check(comm, size);
    if (!refused)
        *size = (uint32_t)comm->size;
    return refused;
}

EXPORT int HcclGetRankId(struct comm *comm, uint32_t *rank)
{
    ENTER(NEEDS_INIT);
    int refused = check(comm, rank);
    if (!refused)
        *rank = (uint32_t)comm->rank;
    return refused;
}

EXPORT int HcclGetCommAsyncError(struct comm *comm, int *error)
{
    ENTER(NEEDS_INIT);
    int refused = check(comm, error);
    if (!refused)
        *error = comm->error;
    return refused;
}
