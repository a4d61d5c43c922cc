/* How to run a model on this machine. */
#pragma once

#include "plan/planner/search.h"

/* A new list of sentences: on streaming, on quantising, and on its NUMA domains. */
json_t *find_advice(struct planner *p, const struct verdict *best);
