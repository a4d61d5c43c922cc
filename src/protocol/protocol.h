/* What the server sees of the wire protocols. A protocol turns a body into requests, and their events into
 * bytes. It knows no socket.
 *
 *     open -> take and keep_alive, any number of times -> finish -> close
 *
 * If `open` gives no requests, `out` already holds the whole reply and only `close` follows. `close` may
 * come at any point. protocol/exchange.h has what the protocols share behind this header. */
#pragma once

#include "base/api_error.h"
#include "request/generation.h"

/* Only the service is needed once `open` has returned. */
struct exchange_input {
    const struct service *service;
    const char *model_name; /* as /v1/models lists it */
    const char *request_id;
    const char *path_rest; /* what follows an endpoint's path that ends in '/', percent-decoded */
    enum dialect dialect;  /* DIALECT_ANTHROPIC if there is an anthropic-version header */
    const char *body;
    size_t length;
    struct meter meter;
};

/* One HTTP request's state; each protocol embeds it first in its own. One thread at a time uses it. */
struct exchange {
    struct request *requests; /* to run */
    size_t n_requests;
    int status;
    bool streamed;        /* `out` is an event stream, sent as it grows; or else JSON, sent after `finish` */
    struct buffer out;    /* the server takes from it, and truncates it */
    uint64_t kept_bytes;  /* of what the protocol has copied from the body */
    uint64_t echo_length; /* of what the reply will repeat of the request, at most */

    /* The rest is the protocols'. */
    const struct service *service;
    enum dialect dialect;
    struct meter meter; /* only during `open` */
    char *model_name, *request_id;
    int64_t created_s;       /* since 1970 */
    struct outcome *choices; /* of all requests, in order */
    size_t n_choices;
};

struct endpoint {
    const char *method, *path;
    enum dialect dialect;
    const char *flag_header; /* optional: a header that its replies carry, with the value "true" */
    /* Parses, renders and tokenises, so it runs off the event loop. Never NULL: a refusal is an exchange
     * with an error status. A stream may already have its opening events in `out`; the server sends them
     * only once the generation has been accepted. */
    struct exchange *(*open)(const struct exchange_input *input);
    /* These three are NULL for an endpoint that never gives requests. */
    void (*take)(struct exchange *x, const struct event *event);
    /* For a stream that has been silent: adds a real event of the protocol that changes nothing. */
    void (*keep_alive)(struct exchange *x);
    /* Adds a stream's closing events, or the whole reply. A choice that failed gives the protocol's error
     * instead, and sets `status`. `cut` is NULL after the last event, or else says why the server ended the
     * reply early: that is an explicit error too, with status 503. */
    void (*finish)(struct exchange *x, const char *cut);
    void (*close)(struct exchange *x);
};

extern const struct endpoint *const endpoints[]; /* ends in NULL */
