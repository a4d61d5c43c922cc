/* The server that is being recorded or judged, through its public API. It blocks, and belongs to one thread.
 *
 * An error's code says what went wrong:
 *
 *     ERR_UNSUPPORTED   the server refused the request, with a 4xx
 *     ERR_NUMERIC       it failed, or its reply is faulty
 *     ERR_IO            the connection failed, or the time ran out
 *     ERR_INVALID       it wants another key
 *     ERR_BUSY          it stayed full or unready through several tries */
#pragma once

#include <stdatomic.h>

#include "base/json.h"

struct subject_options {
    const char *url;              /* with or without "http://" and a final "/v1" */
    const char *api_key;          /* or NULL */
    const char *model;            /* NULL for the first that the server lists */
    double timeout_s;             /* for each request; 0 for one that grows with the prompt */
    bool is_direct;               /* the environment's proxies do not apply */
    const atomic_bool *cancelled; /* or NULL */
};

struct subject {
    struct subject_options options;
    char *url;
    char *model;        /* NULL if the server lists none */
    int context_tokens; /* 0 if it does not say */
    struct http_client *client;
};

/* Greets the server. The options' strings must outlive the result. A faulty URL or key is ERR_USAGE. */
struct subject *subject_open(const struct subject_options *options, struct error *err);
void subject_close(struct subject *s);

/* A `cache_salt` that no server has seen, so that nothing under it is cached. */
struct salt {
    char text[48];
};

struct salt salt_draw(void);

/* Sends a body of Completions or of Chat Completions, and returns a new transcript (transcript.h). */
json_t *subject_ask(struct subject *s, json_t *request, const struct salt *salt, struct error *err);

/* A new array of ids. */
json_t *subject_tokenize(struct subject *s, const struct buffer *text, struct error *err);
