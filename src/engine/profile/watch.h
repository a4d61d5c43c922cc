/* Tracing the next steps of a running engine. All of it happens on the engine's thread. */
#pragma once

#include "engine/profile/trace_job.h"
#include "engine/team/team.h"

struct trace_watch {
    struct trace_job *job; /* NULL while there is none */
    uint64_t end_step;
    bool has_begun, has_ended;
    struct receipt receipt;
};

/* Before each step. `n_steps` counts those that have been launched. */
void trace_watch_turn(struct trace_watch *w, struct team *team, uint64_t n_steps);
