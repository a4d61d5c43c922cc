/* The golden checkpoint tiny-k31: KDA, sparse attention with a top-k of 16, experts and attention residuals.
 */
#pragma once

#include "plan/budget.h"

enum { TINY_VOCAB = 512 };

struct model *tiny_open(void);

/* With memory to spare, so no wish is lowered. */
struct budget tiny_budget(struct model *m, const struct device *device, int step_tokens, int context_tokens,
                          int n_sequences);

void tiny_random_ids(int32_t *ids, int n, uint64_t seed);
