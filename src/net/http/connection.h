/* The inside of the HTTP server.
 *
 *     RECEIVING <-> REPLYING
 *         |
 *         v
 *     REFUSED: we have taken the connection from evhttp, to send an error and close it
 *
 * evhttp 2.1 shows a request only once all of it is in memory, and words its own errors as HTML. So intake.c
 * watches the bytes on their way to evhttp, and steps in when a request must not be read further. */
#pragma once

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "net/http_server.h"

enum { MAX_HEAD_BYTES = 32 << 10, MAX_ID_LENGTH = 128 };

#define MEMORY_IS_BUSY "the memory for requests is all in use; try again soon"

struct connection {
    TAILQ_ENTRY(connection) link;
    struct http_server *server;
    struct bufferevent *channel;
    struct evhttp_connection *http;
    enum { RECEIVING, REPLYING, REFUSED } state;
    double since_s, heard_s; /* when the state or the request began; when bytes last came */
    uint64_t held_bytes;     /* of the server's memory */

    /* RECEIVING */
    struct buffer head; /* a copy of the request's first bytes */
    uint64_t received_bytes;
    bool has_head, is_screened;

    /* REPLYING */
    struct evhttp_request *request; /* NULL once the whole reply is with evhttp */
    struct http_call *call;         /* NULL once its holder has ended it */
    struct evbuffer *unsent;        /* of a stream */
    bool is_sending;                /* evhttp has a piece of the stream, and will call back */
    bool has_loans;                 /* among the stream's bytes */
};

struct http_server {
    struct io_loop *loop;
    struct http_server_options options;
    struct http_handlers handlers;
    struct allowance *memory;
    char *url;
    struct ssl_ctx_st *tls;
    struct evhttp *http;
    struct evconnlistener *listener;
    struct alarm *adoption, *patrol;
    TAILQ_HEAD(, connection) accepted, connections; /* before and after adoption */
    size_t n_connections, max_connections;
    struct connection *
        *by_descriptor; /* of those adopted; an entry is stale once its connection has closed */
    size_t descriptor_capacity;
    double warned_s;
};

struct http_call {
    struct connection *connection; /* NULL once the client has left */
    struct allowance *memory;
    uint64_t held_bytes;
    char *method, *path, *query;
    char id[MAX_ID_LENGTH + 1];
    double started_s;
    const struct evkeyvalq *headers;
    struct evkeyvalq reply_headers;
    struct evbuffer *body;
    struct alarm *watcher;
    bool is_streaming;
};

/* intake.c */
void intake_start(struct connection *c);
void intake_stop(struct connection *c);
void intake_take_request(struct connection *c, struct evhttp_request *request);
void intake_check_time(struct connection *c, double now_s); /* may close the connection */
void intake_send_refusal(struct connection *c, int status, const struct evkeyvalq *headers, const void *body,
                         size_t length);

/* call.c */
struct http_call *call_new(struct connection *c, const char *method, const char *target,
                           const struct evkeyvalq *headers);
void call_free(struct http_call *call);
void call_abandon(struct connection *c); /* as the connection closes */
