/* What the parts of the server share. It belongs to the loop's thread. */
#pragma once

#include <sys/queue.h>

#include "server/server.h"
#include "server/statistics.h"

struct server {
    const struct server_options *options;
    enum { PHASE_LOADING, PHASE_READY, PHASE_DRAINING, PHASE_FAILED } phase;
    struct io_loop *loop;
    struct http_server *http;
    struct allowance memory;
    struct service *service; /* NULL while loading */
    LIST_HEAD(, relay) relays;
    struct statistics statistics;
    struct tracing *tracing; /* NULL unless a trace is being taken */

    /* Those that its role needs, once it has loaded. */
    struct handover *handover;
    struct peers *peers;
    struct ledger *ledger;
    LIST_HEAD(, dispatch) dispatches;

    struct alarm *end_check;
    double deadline_s; /* of the drain, or of the time in which a failure is shown */

    atomic_bool rank_has_failed; /* any thread sets it, and rings the bell */
    struct alarm *failure_bell;
    struct error failure;
};

/* Enters PHASE_FAILED if that is due. The engine's jobs may fail a moment before the bell rings. */
void notice_failure(struct server *s);

/* NULL while it takes requests. */
const char *why_not_ready(const struct server *s);
