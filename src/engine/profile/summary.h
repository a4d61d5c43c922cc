/* A benchmark's traces, added up and set against the ceilings. docs/profile.md has the fields. */
#pragma once

#include "base/json.h"
#include "engine/profile/trace.h"

enum phase { PHASE_PREFILL, PHASE_DECODE, PHASES };

struct profile {
    struct ceilings ceilings[MAX_RANKS];
    struct trace traces[PHASES]; /* `{0}` for a phase that was skipped */
    double wall_s[PHASES], n_tokens[PHASES];
};

json_t *profile_summarise(const struct profile *p, int n_ranks, int n_layers);
