/* What the gateway counts, and the text of its /metrics. */
#pragma once

#include "gateway/balancer.h"
#include "gateway/outcome.h"
#include "net/metrics.h"

enum { N_COUNTED_VERSIONS = 32 }; /* a further one takes the place of the one that was used longest ago */

/* It starts as `{0}`. */
struct gateway_statistics {
    struct tallies tallies;
    struct histogram first_token, between_tokens;
    uint64_t n_retries, n_cut, n_ejections, placements[N_PLACEMENTS];
    uint64_t prompt_tokens, cached_tokens, generated_tokens;
    struct version_tries {
        char version[VERSION_BYTES];
        double used_s;
        uint64_t counts[BLAME_WORKER + 1];
    } versions[N_COUNTED_VERSIONS];
};

struct core;

void statistics_count_outcome(struct gateway_statistics *s, const struct request_outcome *o);
void gateway_write_metrics(struct buffer *out, struct core *c);
