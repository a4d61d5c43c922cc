/* What the server counts, and the text of /metrics. */
#pragma once

#include <stddef.h>

#include "net/metrics.h"
#include "request/service.h"

/* Starts as `{0}`. */
struct statistics {
    struct histogram first_token, between_tokens, duration;
    struct tally {
        const char *route;
        int status;
        uint64_t count;
    } * tallies;
    size_t n_tallies, capacity;
};

struct server;

/* What a budget gives, over all its --dp groups. */
struct capacity {
    int64_t cache_tokens;
    int n_sequences, n_slots;
};

struct capacity capacity_of(const struct budget *b);

/* `route` must outlive the statistics, and never be a client's own text. */
void statistics_count_request(struct statistics *s, const char *route, int status);
void statistics_write(struct buffer *out, const struct server *server);
void statistics_free(struct statistics *s);
