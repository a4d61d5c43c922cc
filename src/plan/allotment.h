/* From what a user asks for to a budget: the margins, the shares for requests and images, and whether weights
 * stream. A service and the planner both come here, so a plan is what the server will do. */
#pragma once

#include "plan/budget.h"

enum {
    DEFAULT_STEP_TOKENS = 512,
    MAX_STEP_TOKENS = 1 << 15,
    MAX_SEQUENCES = 1 << 10,
    LEAST_REQUEST_BYTES = 16 << 20
};

enum { MARGIN_SHARE = 256 }; /* one part in so many of a rank's memory is kept back */

/* A server's memory for requests being read and replies being sent. `{0}` is none. */
struct request_wish {
    uint64_t given_bytes;  /* exactly; or else */
    uint64_t wanted_bytes; /* this, if it is a small part of the memory */
};

uint64_t request_share(struct request_wish wish, uint64_t host_bytes);

struct allotment_wishes {
    uint64_t memory_bytes;  /* for each rank; 0 for most of what is free */
    uint64_t spare_bytes;   /* of its host's, for each rank */
    uint64_t process_bytes; /* that the driver has taken so far, if it is running */
    uint64_t caller_bytes;  /* that it will take besides, */
    uint64_t seat_bytes;    /* and for each sequence of each data group */
    bool driver_is_rank;    /* as under mpirun, so that `process_bytes` includes MPI */
    bool reads_checkpoint, reads_tokenizer;
    bool with_files;      /* memory is set aside for reading images and PDFs: */
    uint64_t image_bytes; /* so much, or 0 for a share */
    struct request_wish requests;

    /* A context or a step of 0 is the default. What it says of memory and streaming is ignored. */
    struct budget_wishes budget;
};

struct allotment {
    struct budget budget;
    uint64_t memory_bytes;               /* for each rank */
    uint64_t reserved_bytes;             /* of that, on each, for what is not the model's; */
    uint64_t fabric_bytes;               /* and of that, for MPI */
    uint64_t image_bytes, request_bytes; /* of the host's, on rank 0 */
};

/* After ERR_NO_ROOM it holds the last try, which was the most frugal. */
bool allot(struct allotment *out, struct model *m, const struct device *device,
           const struct allotment_wishes *wishes, struct error *err);

/* What each rank may take, and the longest sequence. */
uint64_t allotment_memory(const struct model *m, const struct device *device,
                          const struct allotment_wishes *wishes);
int allotment_longest_context(const struct model *m, const struct device *device);

/* What cairn's own processes take before they load a weight: the driver, and a rank that has one to itself.
 */
uint64_t driver_process_bytes(const struct model *m, bool reads_checkpoint, bool reads_tokenizer);
uint64_t rank_process_bytes(const struct model *m, bool reads_checkpoint);
