/* What else an operator could do. Nothing is offered that has not been planned. Each function returns a new
 * JSON list. */
#pragma once

#include "plan/planner/search.h"

/* Changes after which a layout fits and meets the limits. `best` is the nearest without them. */
json_t *find_remedies(struct planner *p, const struct verdict *best);

/* Sentences about this machine: on quantising, on streaming, and on its NUMA domains. */
json_t *find_advice(struct planner *p, const struct verdict *best);
