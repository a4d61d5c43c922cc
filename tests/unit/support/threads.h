/* Ranks as threads of a test, over a fabric in memory. */
#pragma once

#include "support/rig.h"

enum { MAX_THREAD_RANKS = 8 };

struct thread_rank {
    int rank;
    struct rig rig;
    struct fabric *fabric; /* for a second back end */
    size_t sent_bytes;
    void *context;
};

/* Runs a function on each rank, and waits for all. It must not assert, except through the rig. */
void run_on_ranks(int n_ranks, void (*run)(struct thread_rank *self), void *context);
