/* Communicators, and the exchange that every collective is made of. Each message opens with its sender's
 * terms, so ranks that disagree fail at once instead of mixing up their data. */
#include "core.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { TERMS_SIZE = 248, ABORT_CHECK_MS = 100 };

static struct comm *all;

static void clear_comm(void *object)
{
    struct comm *comm = object;
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->sockets[rank] >= 0)
            close(comm->sockets[rank]);
    free(comm->sockets);
    pthread_mutex_destroy(&comm->exchanging);
}

struct comm *comm_new(const char *name, int rank, int size, int device)
{
    struct comm *comm = object_new(COMM, sizeof *comm, clear_comm);
    snprintf(comm->name, sizeof comm->name, "%s", name);
    comm->rank = rank;
    comm->size = size;
    comm->device = device;
    comm->sockets = standin_alloc((size_t)size * sizeof *comm->sockets);
    for (int i = 0; i < size; i++)
        comm->sockets[i] = -1;
    comm->buffer_bytes = (int64_t)setting_number("HCCL_BUFFSIZE", 200) << 20;
    double timeout = setting_number("HCCL_EXEC_TIMEOUT", 1836);
    comm->timeout_seconds = timeout > 0 ? timeout : INFINITY;
    pthread_mutex_init(&comm->exchanging, NULL);
    comm->next = all;
    all = comm;
    return comm;
}

void comm_destroy(struct comm *comm)
{
    struct comm **link = &all;
    while (*link != comm)
        link = &(*link)->next;
    *link = comm->next;
    comm->error = HCCL_PTR;
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->sockets[rank] >= 0)
            shutdown(comm->sockets[rank], SHUT_RDWR);
    object_retire(comm);
}

struct comm *op_comm(struct op *op, const char *name)
{
    struct comm *comm = name ? all : NULL;
    while (comm && (comm->device != op->device || strcmp(comm->name, name) != 0))
        comm = comm->next;
    if (!comm) {
        op_refuse(op, name ? ERR_INVALID : ERR_NULL, "there is no communicator named \"%s\"",
                  name ? name : "");
        return NULL;
    }
    if (comm->use == USED_BY_HCCL) {
        op_refuse(op, ERR_INVALID,
                  "HCCL's collectives have used this communicator; the operator needs its own");
        return NULL;
    }
    comm->use = USED_BY_OPERATORS;
    object_hold(comm);
    if (op->comm)
        object_drop(op->comm);
    return op->comm = comm;
}

int comm_size(const struct comm *comm)
{
    return comm->size;
}

int comm_rank(const struct comm *comm)
{
    return comm->rank;
}

int64_t comm_buffer_bytes(const struct comm *comm)
{
    return comm->buffer_bytes;
}

struct header {
    uint64_t size;
    char terms[TERMS_SIZE];
};

/* One direction of the traffic with one peer. */
struct message {
    struct header header;
    unsigned char *data;
    size_t done; /* bytes, the header's included */
};

struct link {
    int rank;
    struct message out, in;
};

static bool is_whole(const struct message *m)
{
    return m->done >= sizeof m->header && m->done - sizeof m->header == m->header.size;
}

/* Moves what the socket takes or gives now. False if the peer has gone. */
static bool pump(int socket, struct message *m, bool sending)
{
    while (!is_whole(m)) {
        size_t in_header = m->done < sizeof m->header ? m->done : sizeof m->header,
               in_data = m->done - in_header;
        if (!m->data && in_header == sizeof m->header)
            m->data = op_scratch(NULL, m->header.size);
        struct iovec parts[] = {{(char *)&m->header + in_header, sizeof m->header - in_header},
                                {m->data ? m->data + in_data : NULL, m->data ? m->header.size - in_data : 0}};
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
        ssize_t n = sending ? sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
                            : recvmsg(socket, &message, MSG_DONTWAIT);
        if (n <= 0)
            return n < 0 && (errno == EAGAIN || errno == EINTR);
        m->done += (size_t)n;
    }
    return true;
}

static int advance(const struct comm *comm, struct link *link)
{
    int socket = comm->sockets[link->rank];
    bool sent = pump(socket, &link->out, true), received = pump(socket, &link->in, false);
    const char *ours = link->out.header.terms, *theirs = link->in.header.terms;
    if (link->in.done >= sizeof link->in.header && strncmp(ours, theirs, TERMS_SIZE) != 0) {
        job_fail(RT_AICPU_EXCEPTION, "rank %d is in \"%s\", but rank %d is in \"%s\"", comm->rank, ours,
                 link->rank, theirs);
        return HCCL_PARA;
    }
    if (!sent || !received) {
        job_fail(RT_AICPU_EXCEPTION, "rank %d has gone", link->rank);
        return HCCL_REMOTE;
    }
    return 0;
}

static int run_links(const struct comm *comm, struct link *links, int n_links)
{
    struct pollfd *waits = op_scratch(NULL, (size_t)n_links * sizeof *waits);
    for (int i = 0; i < n_links; i++)
        waits[i].revents = POLLOUT;
    for (double deadline = standin_seconds() + comm->timeout_seconds;;) {
        const struct link *late = NULL;
        for (int i = 0; i < n_links; i++) {
            int error = waits[i].revents ? advance(comm, &links[i]) : 0;
            if (error)
                return error;
            short events =
                (short)((is_whole(&links[i].out) ? 0 : POLLOUT) | (is_whole(&links[i].in) ? 0 : POLLIN));
            waits[i] = (struct pollfd){events ? comm->sockets[links[i].rank] : -1, events, 0};
            late = events ? &links[i] : late;
        }
        if (!late)
            return 0;
        if (job_is_aborted()) {
            job_fail(RT_STREAM_ABORT, "aborted");
            return HCCL_INTERNAL;
        }
        if (standin_seconds() > deadline) {
            job_fail(RT_COLLECTIVE_TIMEOUT, "rank %d did not take part within HCCL_EXEC_TIMEOUT", late->rank);
            return HCCL_TIMEOUT;
        }
        poll(waits, (nfds_t)n_links, ABORT_CHECK_MS);
    }
}

bool comm_exchange(struct comm *comm, int peer, const char *terms, const struct parcel *sent,
                   struct parcel *received)
{
    if (comm->error)
        return job_fail(RT_AICPU_EXCEPTION,
                        "the communicator has failed, or was destroyed before the work ran");
    struct link *links = op_scratch(NULL, (size_t)comm->size * sizeof *links);
    int n_links = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        if (peer != EVERY_RANK && rank != peer)
            continue;
        if (rank == comm->rank) {
            void *copy = op_scratch(NULL, sent[rank].size);
            received[rank] = (struct parcel){copy, sent[rank].size};
            if (sent[rank].size)
                memcpy(copy, sent[rank].data, sent[rank].size);
            continue;
        }
        struct link *link = &links[n_links++];
        *link = (struct link){.rank = rank,
                              .out = {.header.size = sent[rank].size, .data = (void *)sent[rank].data}};
        snprintf(link->out.header.terms, TERMS_SIZE, "%s", terms);
    }
    pthread_mutex_lock(&comm->exchanging);
    int error = run_links(comm, links, n_links);
    pthread_mutex_unlock(&comm->exchanging);
    if (error) {
        comm->error = error;
        return false;
    }
    for (const struct link *link = links; link < links + n_links; link++)
        received[link->rank] =
            (struct parcel){link->in.data ? (void *)link->in.data : links, link->in.header.size};
    return true;
}

bool op_exchange(struct op *op, struct comm *comm, const char *terms, const struct parcel *sent,
                 struct parcel *received)
{
    char whole[TERMS_SIZE];
    snprintf(whole, sizeof whole, "%s %s", op->name, terms);
    return comm_exchange(comm, EVERY_RANK, whole, sent, received);
}
