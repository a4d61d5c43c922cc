/* From the times of steps to what users see: the steps into which the scheduler cuts a workload, and how they
 * follow one another through a pipeline. */
#pragma once

#include "plan/planner/stopwatch.h"

/* So many users each send a request as soon as their last has ended. Of a request's `context` tokens, the
 * last are generated, those before are its prompt, and any before those are cached. */
struct workload {
    int context, concurrency, prompt, generate;
    double ttft_s, tpot_s; /* limits; 0 for none */
};

/* What a deployment does of each request. */
enum duty { DUTY_BOTH, DUTY_PREFILL, DUTY_DECODE };

struct estimate {
    double bound_s, likely_s;
    char limit[112]; /* what takes most of the time */
};

struct forecast {
    struct estimate ttft;    /* of a prompt that has the deployment to itself */
    struct estimate prompts; /* one of each user's, all together */
    struct estimate tpot;    /* from a token of every user's to the next, with no prompt between */
    struct estimate round;   /* all of the duty, for one request of each user's */
};

struct step_options {
    int n_rows;       /* the most in a step */
    int n_drafted;    /* further rows of each decoding sequence */
    bool fills_steps; /* a prompt is not cut finer for a pipeline */
};

struct forecast forecast_of(struct stopwatch *w, const struct layout *layout, struct step_options steps,
                            struct workload load, enum duty duty);

/* Of two pools, between which a request's cache takes `handover_s` to move. */
struct forecast forecast_pools(const struct forecast *prefill, const struct forecast *decode,
                               double handover_s, struct workload load);

/* The worse of the likely times, each over its limit; or 1 if both are within them. */
double forecast_overrun(const struct forecast *f, struct workload load);
