/* A stream socket between the driver and one rank, cut into messages. Numbers are in the host's byte order.
 * Any thread may send; one thread receives. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

enum { VERSION_BYTES = 64 };

#define ORPHANED_MESSAGE "mpirun, or whatever started this rank, has died"

/* Processes work together only if theirs are equal. */
extern const char line_version[VERSION_BYTES];

enum message_kind {
    /* From the driver. */
    MESSAGE_ORDER,
    MESSAGE_TIMEOUT, /* a double; repeated, it is the driver's heartbeat */
    MESSAGE_DISMISSAL,
    /* From a rank. */
    MESSAGE_REPLY,
    MESSAGE_PULSE,    /* a struct pulse */
    MESSAGE_FAILURE,  /* a struct error */
    MESSAGE_DOOMED,   /* mpirun has sent SIGTERM, and SIGKILL will follow */
    MESSAGE_FAREWELL, /* answers the dismissal */
};

struct message_head {
    uint64_t kind, size_bytes;
};

struct line {
    int fd;
    pthread_mutex_t sending;
    /* The message that is coming in. A receiver may take a whole body, and leave NULL in its place. */
    struct message_head head;
    char *body;
    size_t capacity, received_bytes; /* the second counts the head too */
};

void line_open(struct line *l, int fd);

/* Ends it for both sides, and releases any thread that is blocked in sending. */
void line_cut(struct line *l);

/* A broken line drops the message: the receiving thread finds out. */
void line_send(struct line *l, enum message_kind kind, const struct iovec *parts, int n_parts);

/* Sends a small message, unless that would mean waiting. */
bool line_offer(struct line *l, enum message_kind kind, const void *bytes, size_t size_bytes);

enum line_state { LINE_OPEN, LINE_CLOSED, LINE_TOO_LARGE };

/* Reads once, without waiting, and calls `on_message` for each message that is then whole. */
enum line_state line_receive(struct line *l, void (*on_message)(void *context, struct line *l),
                             void *context);

/* Copies the body, if it has just that size. */
bool line_body_as(const struct line *l, void *out, size_t size_bytes);
