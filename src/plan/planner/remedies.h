/* What else an operator could do. Nothing is offered that has not been planned. */
#pragma once

#include "plan/planner/search.h"

/* A new list of changes after which a layout fits and meets the limits. `best` is the nearest without them.
 */
json_t *find_remedies(struct planner *p, const struct verdict *best);
