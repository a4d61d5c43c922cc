/* The planner's whole answer, as docs/plan.md describes its JSON. */
#pragma once

#include "plan/planner/planner.h"

/* Returns a new reference. That nothing fits is an answer; a layout or a count that cannot be is ERR_USAGE.
 */
json_t *plan_report(struct planner *p, struct error *err);
