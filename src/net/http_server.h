/* An HTTP/1.1 server, plain or with TLS, over libevent's evhttp. It belongs to its loop's thread.
 *
 * It bounds what a client can cost: the size of a request, the memory of all requests together, the time
 * that a request may take to arrive or a reply may lie unread, and the number of connections. */
#pragma once

#include <stddef.h>

#include "net/address.h"
#include "net/allowance.h"
#include "net/loop.h"

/* One request and its reply. Its holder ends it exactly once, with http_call_reply, _end or _drop, even if
 * the client has left. Each frees it. */
struct http_call;

struct http_handlers {
    /* Judges a call by its headers, and ends it if it returns false. For a large request it is also asked
     * before the body is read, about a call that stands in for the real one. */
    bool (*admit)(void *context, struct http_call *call);
    /* Takes a call that was admitted and has arrived whole. */
    void (*serve)(void *context, struct http_call *call);
    /* Must reply at once with this error, which the HTTP server has found. */
    void (*refuse)(void *context, struct http_call *call, int status, const char *message);
    void *context;
};

enum { DEFAULT_BODY_BYTES = 128 << 20 };

struct http_server_options {
    struct address address;
    const char *tls_chain, *tls_key; /* paths; NULL for plain HTTP */
    uint64_t max_body_bytes;
    double idle_s; /* how long a client may neither send what is due nor read */
    /* What its owner needs: so many descriptors for each connection, and so many besides. */
    size_t extra_descriptors_each, extra_descriptors;
};

struct http_server;

/* Starts to listen. Requests and unread replies are counted in `memory`, which must outlive the server. */
struct http_server *http_server_open(struct io_loop *loop, const struct http_server_options *options,
                                     struct allowance *memory, struct http_handlers handlers,
                                     struct error *err);

/* Every call must have ended. */
void http_server_close(struct http_server *s);

const char *http_server_url(const struct http_server *s);
size_t http_server_connections(const struct http_server *s);
size_t http_server_max_connections(const struct http_server *s);

/* Whether every reply that was begun has been handed to the system. */
bool http_server_is_quiet(const struct http_server *s);

/* What the client sent. The path has no query, and is decoded into printable UTF-8. */
const char *http_call_method(const struct http_call *call);
const char *http_call_path(const struct http_call *call);
const char *http_call_query(const struct http_call *call); /* as it came, without the "?" */
double http_call_started_s(const struct http_call *call);

/* A parameter of the query, decoded, for the caller to free; or NULL. In a malformed query all are empty. */
char *http_call_parameter(const struct http_call *call, const char *name);

/* The client's X-Request-Id if that is a short plain word, or else a random one. The reply carries it. */
const char *http_call_id(const struct http_call *call);

/* The value or NULL, only until the handler returns. */
const char *http_call_header(const struct http_call *call, const char *name);

void http_call_each_header(const struct http_call *call,
                           void (*visit)(void *context, const char *name, const char *value), void *context);

size_t http_call_body_length(const struct http_call *call); /* until it is taken */

/* Returns the body with a NUL after it, for the caller to free. This and http_call_hold may be called by one
 * other thread, while the loop's thread does not end the call. */
char *http_call_take_body(struct http_call *call, size_t *length);

/* Changes the memory that is counted for the call until it ends; at first, that is the body's. Fails with
 * ERR_BUSY, or with ERR_NO_ROOM if so much will never be free. */
bool http_call_hold(struct http_call *call, uint64_t size_bytes, struct error *err);

/* Counts more memory, which is in use already. False once the call must end to free it. */
bool http_call_grow(struct http_call *call, uint64_t more_bytes);

/* The alarm rings when the client leaves, and whenever a stream's backlog has all been sent. */
void http_call_watch(struct http_call *call, struct alarm *alarm);
bool http_call_is_abandoned(const struct http_call *call);

/* The same, but asks the system, and so may know it before the alarm has rung. */
bool http_call_has_hung_up(const struct http_call *call);

/* Before the reply or the stream begins. */
void http_call_add_header(struct http_call *call, const char *name, const char *value);

/* `type` is NULL for a reply without a body. */
void http_call_reply(struct http_call *call, int status, const char *type, const void *body, size_t length);

/* A stream never makes its writer wait. The writer bounds the backlog: the bytes that the socket has not yet
 * taken. Ending a call that has no stream closes its connection. */
void http_call_stream(struct http_call *call, int status, const char *type);
void http_call_write(struct http_call *call, const void *bytes, size_t length);
size_t http_call_backlog(const struct http_call *call);
void http_call_end(struct http_call *call);

/* Writes without a copy. The bytes must last until `give_back` is called, perhaps after the call has ended.
 * From here on the stream's memory is for its writer to count. */
void http_call_lend(struct http_call *call, const void *bytes, size_t length,
                    void (*give_back)(void *context), void *context);

/* Ends a call by closing its connection, whatever is unsent. */
void http_call_drop(struct http_call *call);
