/* A wish for a trace of an engine's next steps. It must last until `on_end` has been called. */
#pragma once

#include <stdatomic.h>

#include "engine/profile/trace.h"

struct trace_job {
    int n_steps;
    int most_events;               /* of each rank */
    atomic_bool is_stopped;        /* any thread may set it, and then wake the engine */
    void (*on_end)(void *context); /* on the engine's thread */
    void *context;

    struct trace trace; /* for the caller to free, even after a failure */
    struct error failure;
};
