#include "comm/mpi/invitation.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    ATTEMPTS = 3, /* a crowd of strangers can push a caller out of the driver's queue */
    ANSWER_MS = 5000,
    LOCAL_BUFFER_BYTES = 4 << 20,
};

void host_name(char out[HOST_BYTES])
{
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    snprintf(out, HOST_BYTES, "%.*s", HOST_BYTES - 1, name);
}

socklen_t address_size(const union address *a)
{
    if (a->any.sa_family == AF_UNIX)
        return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(a->local.sun_path + 1));
    return a->any.sa_family == AF_INET ? sizeof a->v4 : sizeof a->v6;
}

union address invitation_local_address(const struct invitation *v)
{
    union address a = {.local.sun_family = AF_UNIX};
    snprintf(a.local.sun_path + 1, sizeof a.local.sun_path - 1, "cairn-%.*s", TOKEN_LENGTH, v->name);
    return a;
}

void tune_socket(int fd)
{
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0) /* TCP sizes its own buffers */
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){LOCAL_BUFFER_BYTES}, sizeof(int));
}

static int start_call(const union address *a, int flags)
{
    const int fd = socket(a->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd < 0 || connect(fd, &a->any, address_size(a)) == 0 || errno == EINPROGRESS)
        return fd;
    const int failure = errno;
    close(fd);
    errno = failure;
    return -1;
}

bool invitation_is_local(const struct invitation *v)
{
    const union address a = invitation_local_address(v);
    const int fd = start_call(&a, SOCK_NONBLOCK);
    if (fd < 0)
        return errno == EAGAIN; /* its queue is full */
    close(fd);
    return true;
}

static bool hear_name(int fd, const struct invitation *v, int flags)
{
    char name[TOKEN_LENGTH];
    return recv(fd, name, sizeof name, flags) == sizeof name && memcmp(name, v->name, sizeof name) == 0;
}

static int call_locally(const struct invitation *v)
{
    const union address a = invitation_local_address(v);
    const int fd = start_call(&a, 0);
    if (fd < 0 || hear_name(fd, v, MSG_WAITALL))
        return fd;
    close(fd);
    return -1;
}

/* All addresses at once, since some lead nowhere from here. The first to answer wins. */
static int call_by_tcp(const struct invitation *v)
{
    struct pollfd calls[MAX_ADDRESSES];
    int n = 0, winner = -1;
    for (int i = 0; i < v->n_addresses; i++) {
        calls[n] = (struct pollfd){.fd = start_call(&v->addresses[i], SOCK_NONBLOCK), .events = POLLIN};
        n += calls[n].fd >= 0;
    }
    while (winner < 0 && n > 0 && poll(calls, (nfds_t)n, ANSWER_MS) > 0) {
        for (int i = n; i-- > 0;) {
            if (!calls[i].revents)
                continue;
            if (winner < 0 && hear_name(calls[i].fd, v, 0))
                winner = calls[i].fd;
            else
                close(calls[i].fd);
            calls[i] = calls[--n];
        }
    }
    while (n > 0)
        close(calls[--n].fd);
    if (winner >= 0)
        fcntl(winner, F_SETFL, 0); /* it blocks from here on */
    return winner;
}

static bool hear_welcome(int fd)
{
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr m = {.msg_iov = &(struct iovec){&byte, 1},
                       .msg_iovlen = 1,
                       .msg_control = control,
                       .msg_controllen = sizeof control};
    if (recvmsg(fd, &m, 0) != 1)
        return false;
    const struct cmsghdr *gift = CMSG_FIRSTHDR(&m);
    if (gift && gift->cmsg_type == SCM_RIGHTS) {
        int lent;
        memcpy(&lent, CMSG_DATA(gift), sizeof lent);
        dup2(lent, STDERR_FILENO);
        close(lent);
    }
    return true;
}

int invitation_accept(const struct invitation *v, int rank, struct error *err)
{
    struct hello hello = {.rank = rank, .pid = getpid()};
    memcpy(hello.version, line_version, sizeof hello.version);
    memcpy(hello.secret, v->secret, sizeof hello.secret);
    host_name(hello.host);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int fd = call_locally(v);
        if (fd < 0 && (fd = call_by_tcp(v)) < 0)
            continue;
        tune_socket(fd);
        if (send(fd, &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello && hear_welcome(fd))
            return fd;
        close(fd);
    }
    if (v->n_addresses == 0)
        error_set(err, ERR_IO, "rank %d on %s cannot reach the process that leads the ranks", rank,
                  hello.host);
    else
        error_set(err, ERR_IO,
                  "rank %d on %s cannot reach rank 0 on TCP port %d, at any of its host's addresses; let the "
                  "hosts reach each other on all ports",
                  rank, hello.host, ntohs(v->addresses[0].v4.sin_port));
    return -1;
}
