/* Times prefill and decode on random ids. It drives a runner directly, so it leaves out sampling. */
#pragma once

#include "plan/budget.h"

/* Counts are for each of the `batch` sequences. */
struct benchmark {
    int batch;
    int depth; /* random cache rows that a sequence starts with */
    int prompt, generate;
    double prefill_tokens_per_s, decode_tokens_per_s; /* results, summed over the batch; 0 if skipped */
};

bool benchmark_run(struct benchmark *b, struct model *m, const struct device *device,
                   const struct budget *budget, struct error *err);
