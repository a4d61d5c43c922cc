/* What the parts of the server share. It belongs to the loop's thread. */
#pragma once

#include <sys/queue.h>

#include "server/server.h"
#include "server/statistics.h"

struct server {
    const struct server_options *options;
    enum { PHASE_LOADING, PHASE_READY, PHASE_DRAINING } phase;
    struct io_loop *loop;
    struct http_server *http;
    struct allowance memory;
    struct service *service; /* NULL while loading */
    LIST_HEAD(, relay) relays;
    struct statistics statistics;

    struct alarm *drain_check;
    double deadline_s; /* of the drain */
};
