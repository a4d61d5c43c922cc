#include "comm/mpi/door.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/alloc.h"

/* Sockets are numbered for epoll: the callers, and then the two listeners. */
enum { MAX_CALLERS = 256, LOCAL_LISTENER = MAX_CALLERS, TCP_LISTENER, N_SOCKETS };

struct door {
    struct invitation invitation;
    bool lends_stderr;
    int epoll, sockets[N_SOCKETS];
    struct {
        struct hello hello;
        size_t received_bytes;
    } callers[MAX_CALLERS];
    int next_caller; /* takes the place of the oldest */
};

static bool add_socket(struct door *d, int number, int fd)
{
    d->sockets[number] = fd;
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = (uint32_t)number};
    return epoll_ctl(d->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static int release_socket(struct door *d, int number)
{
    const int fd = d->sockets[number];
    epoll_ctl(d->epoll, EPOLL_CTL_DEL, fd, NULL);
    d->sockets[number] = -1;
    return fd;
}

static void drop_socket(struct door *d, int number)
{
    if (d->sockets[number] >= 0)
        close(release_socket(d, number));
}

static bool listen_at(struct door *d, int number, const union address *a)
{
    drop_socket(d, number);
    const int fd = socket(a->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && a->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    return fd >= 0 && add_socket(d, number, fd) && bind(fd, &a->any, address_size(a)) == 0 &&
           listen(fd, SOMAXCONN) == 0;
}

static bool draw_token(char out[TOKEN_LENGTH])
{
    if (getrandom(out, TOKEN_LENGTH, 0) != TOKEN_LENGTH)
        return false;
    for (int i = 0; i < TOKEN_LENGTH; i++)
        out[i] = "0123456789abcdef"[out[i] & 15];
    return true;
}

struct door *door_open(bool lends_stderr, struct error *err)
{
    struct door *d = xcalloc(1, sizeof *d);
    d->lends_stderr = lends_stderr;
    for (int i = 0; i < N_SOCKETS; i++)
        d->sockets[i] = -1;
    d->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (d->epoll >= 0 && draw_token(d->invitation.name) && draw_token(d->invitation.secret)) {
        const union address a = invitation_local_address(&d->invitation);
        if (listen_at(d, LOCAL_LISTENER, &a))
            return d;
    }
    error_set(err, ERR_IO, "cannot open a socket for the ranks: %s", strerror(errno));
    door_close(d);
    return NULL;
}

void door_close(struct door *d)
{
    if (!d)
        return;
    for (int i = 0; i < N_SOCKETS; i++)
        drop_socket(d, i);
    if (d->epoll >= 0)
        close(d->epoll);
    free(d);
}

static void add_addresses(struct invitation *v, const struct ifaddrs *interfaces, int family, in_port_t port)
{
    for (const struct ifaddrs *i = interfaces; i && v->n_addresses < MAX_ADDRESSES; i = i->ifa_next) {
        if (!i->ifa_addr || i->ifa_addr->sa_family != family ||
            (i->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
            continue;
        union address a = {.any.sa_family = (sa_family_t)family};
        memcpy(&a, i->ifa_addr, address_size(&a));
        a.v4.sin_port = port; /* it lies at the same place in both families */
        if (family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&a.v6.sin6_addr))
            v->addresses[v->n_addresses++] = a;
    }
}

bool door_add_tcp(struct door *d, struct error *err)
{
    const bool has_v6 = listen_at(d, TCP_LISTENER, &(union address){.v6.sin6_family = AF_INET6});
    union address bound = {.v4.sin_family = AF_INET};
    struct ifaddrs *interfaces;
    if ((!has_v6 && !listen_at(d, TCP_LISTENER, &bound)) ||
        getsockname(d->sockets[TCP_LISTENER], &bound.any, &(socklen_t){sizeof bound}) != 0 ||
        getifaddrs(&interfaces) != 0)
        return error_set(err, ERR_IO, "cannot listen for the ranks of other hosts: %s", strerror(errno));
    add_addresses(&d->invitation, interfaces, AF_INET, bound.v4.sin_port);
    if (has_v6)
        add_addresses(&d->invitation, interfaces, AF_INET6, bound.v4.sin_port);
    freeifaddrs(interfaces);
    return d->invitation.n_addresses > 0 ||
           error_set(err, ERR_IO,
                     "rank 0 has no address but loopback, so other hosts' ranks cannot reach it");
}

const struct invitation *door_invitation(const struct door *d)
{
    return &d->invitation;
}

int door_fd(const struct door *d)
{
    return d->epoll;
}

static bool greet(struct door *d, int listener, struct error *err)
{
    const int number = d->next_caller;
    d->next_caller = (number + 1) % MAX_CALLERS;
    drop_socket(d, number);
    const int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return error_set(err, ERR_IO, "there are no descriptors left for the ranks; raise `ulimit -n`");
    d->callers[number].received_bytes = 0;
    if (fd >= 0 && (!add_socket(d, number, fd) ||
                    send(fd, d->invitation.name, TOKEN_LENGTH, MSG_NOSIGNAL | MSG_DONTWAIT) != TOKEN_LENGTH))
        drop_socket(d, number);
    return true;
}

static void welcome(const struct door *d, int fd)
{
    struct msghdr m = {.msg_iov = &(struct iovec){&(char){1}, 1}, .msg_iovlen = 1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    if (d->lends_stderr) {
        m.msg_control = control;
        m.msg_controllen = sizeof control;
        struct cmsghdr *gift = (struct cmsghdr *)control;
        *gift = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(gift), &(int){STDERR_FILENO}, sizeof(int));
    }
    tune_socket(fd);
    if (sendmsg(fd, &m, MSG_NOSIGNAL) < 0) /* standard error may be closed */
        send(fd, m.msg_iov->iov_base, 1, MSG_NOSIGNAL);
}

static int hear(struct door *d, int number, struct hello *out)
{
    struct hello *hello = &d->callers[number].hello;
    size_t *received = &d->callers[number].received_bytes;
    const ssize_t n =
        recv(d->sockets[number], (char *)hello + *received, sizeof *hello - *received, MSG_DONTWAIT);
    if ((n < 0 && errno == EAGAIN) || (n > 0 && (*received += (size_t)n) < sizeof *hello))
        return -1;
    if (n <= 0 || CRYPTO_memcmp(hello->secret, d->invitation.secret, TOKEN_LENGTH) != 0) {
        drop_socket(d, number);
        return -1;
    }
    *out = *hello;
    out->version[VERSION_BYTES - 1] = out->host[HOST_BYTES - 1] = '\0';
    welcome(d, d->sockets[number]);
    return release_socket(d, number);
}

bool door_answer(struct door *d, int *fd, struct hello *hello, struct error *err)
{
    *fd = -1;
    struct epoll_event event;
    if (epoll_wait(d->epoll, &event, 1, 0) != 1)
        return true;
    if (event.data.u32 >= MAX_CALLERS)
        return greet(d, d->sockets[event.data.u32], err);
    *fd = hear(d, (int)event.data.u32, hello);
    return true;
}
