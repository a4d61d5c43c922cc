/* `cairn gateway`: replicas behind one address.
 *
 *     routes.h -> relay.h -> attempt.h -> net/upstream.h        a request's way
 *                 gist.h, affinity.h, balancer.h              where it goes
 *     config.h -> discovery.h -> fleet.h <- checks.h, health.h  which replicas there are
 *     part.h                                                    rollouts, scaling and the status page
 *
 * One thread runs the event loop and owns everything. Others only read large bodies and look up names. */
#pragma once

#include "base/json.h"
#include "net/access.h"

struct gateway_options {
    struct http_server_options http;
    struct access access;
    const char *admin_token, *worker_key, *handover_key; /* each may be NULL */
    const char *config_path, *state_dir;                 /* so may these */
    json_t *config;                                      /* as first read; an empty object without a file */
    const json_t *flags; /* under the config's keys: more workers, and settings that overrule its own */
    uint64_t request_bytes;
    double drain_s;
    void (*on_ready)(const char *url); /* once each worker has had a check */
};

/* Serves until SIGTERM or SIGINT, and then drains. */
bool gateway_run(const struct gateway_options *options, struct error *err);
