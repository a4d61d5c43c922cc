/* Times prefill and decode on random ids. It drives the ranks directly, so it leaves out sampling. */
#pragma once

#include "engine/profile/summary.h"
#include "engine/team/team.h"

/* Counts are for each of the `batch` sequences, which are dealt out among the data groups. */
struct benchmark {
    int batch;
    int depth; /* random cache rows that a sequence starts with */
    int prompt, generate;
    struct profile *profile; /* optional; after any outcome the caller frees its traces */

    double prefill_tokens_per_s, decode_tokens_per_s; /* results, summed over the batch; 0 if skipped */
    struct streaming_counts streamed[PHASES];         /* summed over the ranks; without `most_expert_reads` */
    struct rank_report reports[MAX_RANKS];
};

bool benchmark_run(struct benchmark *b, struct model *m, const struct device *device,
                   const struct budget *budget, struct team_options options, struct error *err);
