/* `cairn serve`: one model behind HTTP.
 *
 *     LOADING -> READY -> DRAINING -> stopped
 *        `---------`---------`-----> FAILED -> stopped      when a rank fails
 *
 * One thread runs the event loop and owns everything here. The model loads on a second, so that the port
 * answers from the start, and each request is parsed on one of its own (relay.h). */
#pragma once

#include "net/access.h"
#include "request/service.h"
#include "server/fetch.h"
#include "server/handover/handover.h"

struct server_options {
    const char *model;        /* a folder or a hub name */
    const char *model_name;   /* as clients see it */
    const char *version_name; /* as a gateway sees it; may be NULL */
    struct service_options service;
    struct http_server_options http;
    struct access access;
    struct fetch_rules fetch;
    struct handover_options handover;
    uint64_t request_bytes; /* for requests being read and replies being sent; 0 for a share of the memory */
    double keep_alive_s, drain_s;
    void (*on_ready)(const char *url, const struct service *service);
};

/* Those with which it opens its service: `options->service`, and what the server itself needs of the memory.
 */
struct service_options server_service_options(const struct server_options *options);

/* Serves until SIGTERM or SIGINT, and then drains; or until a rank fails. Some threads cannot be interrupted,
 * such as the one that loads. If any is left, *has_threads is set, and the process must end without running
 * its exit handlers. */
bool server_run(const struct server_options *options, bool *has_threads, struct error *err);
