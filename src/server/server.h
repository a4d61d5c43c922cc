/* `cairn serve`: one model behind HTTP.
 *
 *     LOADING -> READY -> DRAINING -> stopped
 *
 * One thread runs the event loop and owns everything here. The model loads on a second, so that the port
 * answers from the start, and each request is parsed on one of its own (relay.h). */
#pragma once

#include "net/access.h"
#include "request/service.h"
#include "server/fetch.h"

struct server_options {
    const char *model;      /* a folder or a hub name */
    const char *model_name; /* as clients see it */
    struct service_options service;
    struct http_server_options http;
    struct access access;
    struct fetch_rules fetch;
    uint64_t request_bytes; /* for requests being read and replies being sent; 0 for a share of the memory */
    double keep_alive_s, drain_s;
    void (*on_ready)(const char *url, const struct service *service);
};

/* Serves until SIGTERM or SIGINT, and then drains. Loading cannot be interrupted: after a signal during it,
 * *still_loading is set, and the process must end without running its exit handlers. */
bool server_run(const struct server_options *options, bool *still_loading, struct error *err);
