/* What the gateway's own files share, beyond what its parts see. It belongs to the loop's thread. */
#pragma once

#include <sys/queue.h>

#include "gateway/balancer.h"
#include "gateway/config.h"
#include "gateway/gateway.h"
#include "gateway/part.h"
#include "gateway/statistics.h"
#include "net/upstream.h"

enum { MAX_PARTS = 8 };

struct core {
    struct gateway shared; /* first, so that a part's gateway leads here */
    const struct gateway_options *options;
    void *selves[MAX_PARTS];
    size_t n_parts; /* that have opened */

    struct http_server *http;
    struct allowance memory;
    struct upstreams *upstreams;
    LIST_HEAD(, relay) relays;
    size_t n_relays;
    struct balancer balancer;
    struct affinity affinity;
    struct gateway_statistics statistics;

    struct config config;
    struct discovery *discovery;
    struct checks *checks;

    struct alarm *ticker;
    double started_s, deadline_s; /* the second is the drain's */
    bool is_hurried;              /* by a second signal */
};
