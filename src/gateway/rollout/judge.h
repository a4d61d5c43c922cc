/* Compares a canary with the stable version, over one step of a rollout. Pure, and of a fixed size.
 *
 * Errors and times are judged by tallies of differences between the two versions. The limit is the dividing
 * line, and half of it is the margin: a measure is BAD once its mean is over the limit and is shown to be
 * over half of it, and GOOD once it is under the limit and is shown to be under one and a half times it. So
 * even a version that sits at the limit gets a verdict. Times are compared as logarithms of ratios, and
 * clipped, so that no one request can outweigh more than a few others.
 *
 * Memory is a level, whose readings are no independent samples. It is BAD once it has stayed over its limit.
 */
#pragma once

#include "base/buffer.h"
#include "gateway/outcome.h"
#include "gateway/rollout/matcher.h"
#include "gateway/rollout/settings.h"
#include "gateway/rollout/tally.h"

enum verdict { VERDICT_UNSURE, VERDICT_GOOD, VERDICT_BAD, VERDICT_UNMEASURED };

/* In the enums' order, and then NULL. */
extern const char *const measure_names[], *const verdict_names[];

enum { N_TALLIES = MEASURE_MEMORY };

/* What a step has shown. It is all that must be stored. */
struct evidence {
    struct tally_sums tallies[N_TALLIES];
    double n_requests[N_SIDES], n_failed[N_SIDES]; /* that were answered in full or failed; the latter */
    double n_timed[N_TALLIES];                     /* the stable version's requests that had each time */
};

/* A replica of each version, with the stable one's cache. Both are 0 if either version reports no memory. */
struct memory_reading {
    double bytes[N_SIDES];
    bool is_on_device; /* then they are without any cache */
};

/* It starts as `{0}`. */
struct judge {
    struct evidence evidence;
    struct {
        int n_requests, n_failed;
    } unpaired[N_SIDES];
    struct matcher first_tokens, token_times;
    struct memory_reading memory;
    double memory_over_s; /* for how long it has been over its limit */
};

void judge_begin_step(struct judge *j);

void judge_add_request(struct judge *j, const struct rollout_settings *s, enum side side,
                       const struct request_outcome *o);

/* From the reports of ready replicas, in the pool and the memory where the canary does worst. A cache takes
 * memory as it fills, and the two are never equally full, so the canary's cache is exchanged for the stable
 * version's. */
struct memory_reading memory_read(const struct fleet *f, const char *stable, const char *canary);

/* `elapsed_s` has passed since the last reading. */
void judge_add_memory(struct judge *j, const struct rollout_settings *s, struct memory_reading reading,
                      double elapsed_s);

enum verdict judge_verdict(const struct judge *j, const struct rollout_settings *s, enum measure measure);

/* In the limit's unit. A figure that is unknown is NaN. */
struct finding {
    double value, low, high, n_samples;
};

struct finding judge_finding(const struct judge *j, const struct rollout_settings *s, enum measure measure);

/* Adds a clause with the finding's figures. */
void judge_describe(const struct judge *j, const struct rollout_settings *s, enum measure measure,
                    struct buffer *out);
