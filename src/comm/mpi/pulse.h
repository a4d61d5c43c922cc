/* Heartbeats, and what the driver concludes from them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum {
    DEFAULT_TIMEOUT_S = 20, /* until ranks_start gives one */
    LINGER_S = 2,           /* for a dismissed rank to finish its work */
};

enum activity { RANK_ABSENT, RANK_STARTING, RANK_IDLE, RANK_BUSY, RANK_WAITING };

struct pulse {
    int32_t activity;
    int32_t awaited;   /* a rank, while RANK_WAITING */
    uint64_t progress; /* changes when there is any */
    uint64_t memory_bytes, counter;
};

double pulse_period_s(double timeout_s);

/* How long all ranks may take to start and to find each other: CAIRN_JOIN_TIMEOUT, or a minute. */
bool join_timeout_read(double *timeout_s, struct error *err);

/* A clock that leaves out the time for which this process was suspended: the others' silence then proves
 * nothing. It must be read at least once a period, and starts as {0}. */
struct waking_clock {
    double read_at_s, now_s;
};

double waking_seconds(struct waking_clock *c, double period_s);

/* What the driver knows of a rank. */
struct vitals {
    struct pulse pulse;
    double heard_s;
    double advanced_s; /* when it last showed progress */
};

enum finding { FOUND_NOTHING, FOUND_SILENT, FOUND_STUCK, FOUND_AWAITED };

struct verdict {
    enum finding finding;
    int rank;
    int waiter; /* for FOUND_AWAITED */
};

struct verdict judge_ranks(const struct vitals *ranks, int n_ranks, double now_s, double timeout_s);
