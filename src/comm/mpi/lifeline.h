/* A rank's end of its line. One thread serves the line, so that orders come in and heartbeats go out while
 * another does the work. A process has one, which lasts as long as it does. */
#pragma once

#include "comm/mpi/survey.h"
#include "comm/ranks.h"

struct lifeline_options {
    int fd, rank, n_ranks;
    rank_work *work;
    /* Runs first, on the working thread. */
    bool (*get_share)(struct host_share *out, struct error *err);
    bool heeds_silence; /* of the driver */
    bool heeds_parent;  /* whose end is then this rank's failure */
    bool heeds_sigterm; /* tells the driver of one from the parent; every thread must have it blocked */
};

enum lifeline_end {
    LIFELINE_DISMISSED, /* and the work is over */
    LIFELINE_LINGERING, /* dismissed, but the working thread goes on */
    LIFELINE_CUT,       /* the driver has ended the ranks, or has died */
    LIFELINE_FAILED,    /* with an error that the driver cannot be told */
};

/* Runs the work, and serves the line on the calling thread. Once dismissed, the work uses MPI no more. */
enum lifeline_end lifeline_run(const struct lifeline_options *options, struct error *err);
