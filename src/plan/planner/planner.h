/* The planner: a question about a model on some hardware, and the verdict on one layout. It touches no weight
 * and no accelerator. search.h looks among layouts, and report.h gives the whole answer. */
#pragma once

#include "plan/allotment.h"
#include "plan/planner/forecast.h"

/* Plain data, which borrows its strings. */
struct question {
    const char *folder;
    struct model_options model;
    struct device_options device; /* with 0 threads for each rank's share of the cores */
    struct hardware hardware;
    const struct calibration *calibration; /* optional */
    struct workload load;
    int n_devices;               /* 0 for the fewest that do */
    const struct layout *layout; /* optional: the only one to judge */

    struct allotment_wishes wishes; /* as `serve` has them with the same flags */
    uint64_t decoder_seat_bytes;    /* in place of their `seat_bytes`, in a decode pool */
    bool sets_sequences;            /* the workload sets --max-sequences, */
    bool sets_context;              /* and --max-context */
    bool has_lengths;               /* the user gave --prompt or --generate */

    const char *name;  /* the model, as a command names it */
    const char *flags; /* the user's that `serve` takes, quoted, each after a space */
};

struct planner {
    struct question q;
    struct model *model;
    struct device *device;
    uint64_t copied_bytes, split_bytes, experts_bytes,
        tower_bytes; /* of the whole, as the device keeps them */
    int n_devices;   /* that these are for: */
    struct speeds speeds;
};

struct planner *planner_open(const struct question *q, struct error *err);
void planner_close(struct planner *p);

/* Gives the model a layout that it allows, and the planner that many devices. */
void planner_divide(struct planner *p, const struct layout *layout);

/* Of the present layout. */
struct allotment_wishes planner_wishes(const struct planner *p, enum duty duty);
int planner_seats(const struct planner *p, enum duty duty); /* that the workload needs in each data group */

/* Quick, and never more than the fullest rank of this layout will lack. It is negative if that may have room.
 */
double planner_least_missing(struct planner *p, const struct layout *layout, enum duty duty);

/* The times of a layout, if memory should allow the steps that were asked for. */
struct forecast planner_guess(struct planner *p, const struct layout *layout, enum duty duty);

struct verdict {
    struct layout layout;
    enum duty duty;
    bool starts; /* the server would, */
    bool holds;  /* and would run all of the workload at once, */
    bool fits;   /* with all its weights in memory */
    char why[200];
    uint64_t missing_bytes;
    uint64_t weight_bytes, cache_tokens;
    uint64_t snapshot_bytes; /* to which --snapshot-memory must be lowered; or 0 */
    struct allotment allotment;
    struct rank_ledger ledger;
    struct forecast forecast; /* only if it starts */
    double overrun;
};

/* Weights stream only if `may_stream`, and if the question's options let them. */
struct verdict planner_judge(struct planner *p, const struct layout *layout, enum duty duty, bool may_stream);
void verdict_free(struct verdict *v);

static inline bool verdict_meets_limits(const struct verdict *v)
{
    return v->fits && v->overrun <= 1;
}

/* Of a layout that starts, under some workloads. */
void planner_forecast(struct planner *p, const struct verdict *v, const struct workload *loads, int count,
                      struct forecast *out);
