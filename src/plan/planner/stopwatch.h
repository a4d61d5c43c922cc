/* The time of a step, without running it: the model's own forward pass on the counting back end, with a price
 * for each operator and collective. A stage takes as long as its last rank, which has the largest shares.
 *
 * The bound holds for any engine that divides and stores the model in the same way. So it counts no
 * activations, multiplies in the narrowest type that is in use anywhere, lets all tokens choose the same
 * experts, and overlaps memory, arithmetic and links in full. The likely time is cairn's. */
#pragma once

#include "plan/budget.h"
#include "plan/planner/speeds.h"

enum cause { CAUSE_MEMORY, CAUSE_ARITHMETIC, CAUSE_LAUNCHES, CAUSE_LINKS, CAUSE_DISK, CAUSE_LOGITS, CAUSES };

/* What the driver takes in over its sockets, on one thread: logits, and caches that are handed over. Assumed.
 */
enum { DRIVER_BYTES_PER_S = 2000000000 };

struct step_shape {
    enum step_kind kind;
    int n_groups;                      /* the data groups that have rows; each has */
    int n_sequences, n_rows;           /* so many sequences, of so many rows each, */
    int first_position, last_position; /* which begin anywhere between these, */
    double n_outputs;                  /* and in the mean so many rows of logits */
};

struct stage_times {
    double all_s, slowest_s;
};

struct step_time {
    struct stage_times bound, likely;
    double causes_s[CAUSES][OP_KINDS]; /* the parts of `likely.all_s` */
};

/* For the model's present layout. It holds the model's handles until it is freed. `streamed` is NULL, or the
 * needs of a rank whose weights stream. */
struct stopwatch *stopwatch_new(struct model *m, const struct device *device, const struct speeds *speeds,
                                const struct rank_needs *streamed);
void stopwatch_free(struct stopwatch *w);

struct step_time stopwatch_time(struct stopwatch *w, struct step_shape shape);

/* Of a disk that was not measured, too. */
double assumed_disk_rate(const struct hardware *h);
