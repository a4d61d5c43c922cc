/* A verdict in the planner's JSON, as docs/plan.md describes it. Each function returns a new reference. */
#pragma once

#include "plan/planner/search.h"

/* A curve takes longer than all the rest. */
json_t *layout_report(struct planner *p, const struct verdict *v, bool with_curve);
json_t *pools_report(struct planner *p, const struct pools *pools);
