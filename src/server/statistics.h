/* What the server counts, the text of /metrics, and the report for a gateway. */
#pragma once

#include <stddef.h>

#include "net/metrics.h"
#include "request/service.h"

/* Starts as `{0}`. */
struct statistics {
    struct histogram first_token, between_tokens, duration;
    struct tallies tallies;
    uint64_t most_cache_bytes; /* that a report has seen in use on a rank */
};

struct server;

/* What a budget gives, over all its --dp groups. */
struct capacity {
    int64_t cache_tokens;
    int n_sequences, n_slots;
};

struct capacity capacity_of(const struct budget *b);

void statistics_write(struct buffer *out, const struct server *server);

/* What a gateway is told of a server that is ready. */
json_t *statistics_report(struct server *server);
