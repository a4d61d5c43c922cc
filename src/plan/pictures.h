/* The part of the budget that a vision tower takes. */
#pragma once

#include "plan/budget.h"

struct pass_limits pictures_pass_limits(const struct vision *v, struct budget_wishes wishes);

/* For one page of patches and one of features. */
uint64_t pictures_least_bytes(const struct vision *v, const struct device *device);

/* Sets the counts of pages, within that and `further_bytes`. Room for the largest picture comes first, then
 * for others beside it, and then for features that nobody is using. */
void pictures_divide(struct budget *b, const struct vision *v, const struct device *device,
                     uint64_t further_bytes, struct budget_wishes wishes);

bool pictures_allocate(const struct budget *b, struct vision *v, struct backend *backend,
                       struct vision_batch *inputs, struct error *err);
