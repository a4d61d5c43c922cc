/* An HTTP/1.1 client on the event loop, over libcurl, for thousands of calls at once.
 *
 * A reply is held back at its sender until its reader takes what has come. Connections are kept between
 * calls, and one that turns out stale is replaced unnoticed. It follows no redirect and uses no proxy, and it
 * checks certificates against the environment's authorities. It belongs to its loop's thread. */
#pragma once

#include "net/headers.h"
#include "net/loop.h"

struct upstreams;

/* Unused connections are closed while there are more than `max_connections` in all. */
struct upstreams *upstreams_new(struct io_loop *loop, size_t max_connections);
void upstreams_free(struct upstreams *all); /* after all its calls; takes NULL */

/* Only the body must last: until upstream_has_sent, or the call is closed. */
struct upstream_request {
    const char *method, *url;
    const char *address; /* unless NULL, the host to connect to in place of the URL's */
    const struct buffer *headers;
    const char *body; /* NULL for none */
    size_t length;
    double connect_s;
};

enum upstream_state {
    UPSTREAM_OPEN,
    UPSTREAM_WHOLE,
    UPSTREAM_UNREACHED, /* nothing of the request was sent */
    UPSTREAM_BROKEN,
    UPSTREAM_NO_SOCKET, /* this process is out of descriptors */
};

/* One call. Its holder reads these fields. */
struct upstream {
    enum upstream_state state;
    const char *failure; /* a few words, which name no address */
    int status;          /* 0 until all the headers have come */
    struct buffer headers;
    double heard_s; /* when anything last came, or was let come */
};

/* The alarm, which may be NULL, rings whenever there is news. */
struct upstream *upstream_open(struct upstreams *all, const struct upstream_request *request,
                               struct alarm *alarm);
void upstream_close(struct upstream *u); /* hangs up if the reply is unfinished; takes NULL */

/* Adds what has come of the body, and lets more come. After the call has ended, that is all the rest. */
void upstream_take(struct upstream *u, struct buffer *to);

bool upstream_has_sent(const struct upstream *u);

/* Whether the reply says where it ends. If not, one that was cut looks whole. */
bool upstream_is_framed(const struct upstream *u);
