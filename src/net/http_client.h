/* A blocking HTTP client, over libcurl. It keeps connections open between requests, and belongs to one
 * thread. It follows redirects, and honours the environment's proxies and certificate authorities.
 * Messages name a server but never a whole URL, which may hold a password or a signature. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/json.h"

struct http_options {
    const char *token;     /* a bearer token, or NULL */
    const char *token_url; /* only this URL's scheme, host and port get the token */
    bool is_direct;        /* the environment's proxies do not apply */
    double timeout_s;      /* how long a server may stay silent */
    const atomic_bool
        *cancelled; /* unless NULL, another thread may set this to end a request within a second */
};

struct http_reply {
    long status;     /* 0 while there is none */
    json_t *headers; /* see http_header */
};

struct http_request {
    const char *url;
    const char *json;    /* unless NULL, is posted */
    bool wants_any_body; /* on_body gets that of any reply but a redirect */
    bool head;           /* asks for the headers alone */
    uint64_t from;       /* unless 0, asks for the bytes from here on; the server may ignore that */
    double total_s;      /* unless 0, bounds the whole request, with its redirects */
    /* Unless NULL, is asked before each connection, with the URL and its url_origin. */
    bool (*may_visit)(void *context, const char *url, const char *origin, struct error *err);
    /* Gets the body of a 2xx reply piece by piece, and may refuse it. Other bodies are dropped. */
    bool (*on_body)(void *context, const struct http_reply *reply, const char *bytes, size_t length,
                    struct error *err);
    void *context;
};

enum http_outcome {
    HTTP_DONE,   /* a whole reply came, with any status */
    HTTP_BROKEN, /* the exchange broke off, or on_body refused it; another try may work */
    HTTP_FAILED, /* another try would fail too */
};

struct http_client;

/* The options' strings must outlive the client. */
struct http_client *http_client_new(const struct http_options *options);
void http_client_free(struct http_client *c);

enum http_outcome http_send(struct http_client *c, const struct http_request *request, struct error *err);

/* The reply to the last request, until the next. */
const struct http_reply *http_last_reply(const struct http_client *c);

/* The header with this lower-case name, or NULL. Those that begin with "x-" are kept across redirects. */
const char *http_header(const struct http_reply *reply, const char *name);

/* Whether the header is there and is a whole number. */
bool http_header_number(const struct http_reply *reply, const char *name, uint64_t *number);

/* Reads Content-Range. `total` is left alone if the server does not know it. */
bool http_content_range(const struct http_reply *reply, uint64_t *first, uint64_t *total);

/* The Link header's rel="next" target as it is written, which the caller frees, or NULL. */
char *http_next_link(const struct http_reply *reply);
