/* The memory that a rank will really have at its peak, where the budget says what it may have. A host gives
 * memory only as it is touched; an NPU gives all of it at the start, in blocks. */
#pragma once

#include "plan/planner/planner.h"

/* Each is of the fullest rank, and rank 0's includes the driver. */
struct peaks {
    uint64_t workload_bytes; /* after one request of each user's, as `bench` runs them */
    uint64_t server_bytes;   /* once a server's pages and snapshots have all been used, by requests of text */
};

/* Of a layout that starts. */
struct peaks peaks_of(struct planner *p, const struct verdict *v);
