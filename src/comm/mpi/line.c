#include "comm/mpi/line.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"

enum { PARTS_AT_ONCE = 64, SHORT_READ_BYTES = 16 << 10 };
static const uint64_t MAX_MESSAGE_BYTES = (uint64_t)16 << 30;

/* Raise the number with any change to what processes send each other, orders and replies included. */
const char line_version[VERSION_BYTES] = CAIRN_VERSION ", protocol 2";

void line_open(struct line *l, int fd)
{
    *l = (struct line){.fd = fd};
    pthread_mutex_init(&l->sending, NULL);
}

void line_cut(struct line *l)
{
    shutdown(l->fd, SHUT_RDWR);
}

static bool send_all(int fd, struct iovec *parts, size_t n_parts)
{
    struct msghdr rest = {.msg_iov = parts, .msg_iovlen = n_parts};
    while (rest.msg_iovlen) {
        const ssize_t n = sendmsg(fd, &rest, MSG_NOSIGNAL);
        if (n < 0 && errno != EINTR)
            return false;
        size_t sent = (size_t)MAX(n, 0);
        for (; rest.msg_iovlen && sent >= rest.msg_iov->iov_len; rest.msg_iov++, rest.msg_iovlen--)
            sent -= rest.msg_iov->iov_len;
        if (sent)
            *rest.msg_iov =
                (struct iovec){(char *)rest.msg_iov->iov_base + sent, rest.msg_iov->iov_len - sent};
    }
    return true;
}

static void send_message(int fd, enum message_kind kind, const struct iovec *parts, int n_parts)
{
    struct message_head head = {.kind = kind};
    for (int i = 0; i < n_parts; i++)
        head.size_bytes += parts[i].iov_len;
    struct iovec batch[PARTS_AT_ONCE] = {{&head, sizeof head}};
    size_t n = 1;
    for (int i = 0; i < n_parts; i++) {
        if (n == PARTS_AT_ONCE) {
            if (!send_all(fd, batch, n))
                return;
            n = 0;
        }
        batch[n++] = parts[i];
    }
    send_all(fd, batch, n);
}

void line_send(struct line *l, enum message_kind kind, const struct iovec *parts, int n_parts)
{
    pthread_mutex_lock(&l->sending);
    send_message(l->fd, kind, parts, n_parts);
    pthread_mutex_unlock(&l->sending);
}

bool line_offer(struct line *l, enum message_kind kind, const void *bytes, size_t size_bytes)
{
    if (pthread_mutex_trylock(&l->sending) != 0)
        return false;
    const bool has_room = poll(&(struct pollfd){.fd = l->fd, .events = POLLOUT}, 1, 0) == 1;
    if (has_room)
        send_message(l->fd, kind, &(struct iovec){(void *)bytes, size_bytes}, 1);
    pthread_mutex_unlock(&l->sending);
    return has_room;
}

/* Where the next bytes belong, and how many the head or the body still lacks. */
static struct iovec gap(struct line *l)
{
    if (l->received_bytes < sizeof l->head)
        return (struct iovec){(char *)&l->head + l->received_bytes, sizeof l->head - l->received_bytes};
    const size_t done = l->received_bytes - sizeof l->head;
    return (struct iovec){l->body + done, l->head.size_bytes - done};
}

static bool make_room(struct line *l)
{
    if (l->body && l->capacity >= l->head.size_bytes)
        return true;
    free(l->body);
    l->capacity = MAX(l->head.size_bytes, 1);
    l->body = l->capacity <= MAX_MESSAGE_BYTES ? malloc(l->capacity) : NULL;
    return l->body != NULL;
}

/* A small message takes one call, head and all; a large one goes straight to its place. */
enum line_state line_receive(struct line *l, void (*on_message)(void *context, struct line *l), void *context)
{
    char beyond[SHORT_READ_BYTES];
    struct iovec places[] = {gap(l), {beyond, sizeof beyond}};
    const ssize_t n = recvmsg(l->fd, &(struct msghdr){.msg_iov = places, .msg_iovlen = 2}, MSG_DONTWAIT);
    if (n <= 0)
        return n < 0 && (errno == EAGAIN || errno == EINTR) ? LINE_OPEN : LINE_CLOSED;

    size_t placed = MIN((size_t)n, places[0].iov_len), left = (size_t)n - placed;
    for (const char *next = beyond; placed; next += placed, left -= placed) {
        l->received_bytes += placed;
        if (l->received_bytes == sizeof l->head && !make_room(l))
            return LINE_TOO_LARGE;
        if (gap(l).iov_len == 0) {
            on_message(context, l);
            l->received_bytes = 0;
        }
        const struct iovec to = gap(l);
        placed = MIN(left, to.iov_len);
        memcpy(to.iov_base, next, placed);
    }
    return LINE_OPEN;
}

bool line_body_as(const struct line *l, void *out, size_t size_bytes)
{
    if (l->head.size_bytes != size_bytes)
        return false;
    memcpy(out, l->body, size_bytes);
    return true;
}
