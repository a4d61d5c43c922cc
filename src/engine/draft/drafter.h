/* A drafter guesses how one sequence goes on. Its guesses change only the speed of a reply. */
#pragma once

#include "plan/budget.h"

struct draft {
    int n_tokens;
    int32_t ids[MAX_DRAFT_TOKENS];
    float chances[MAX_DRAFT_TOKENS]; /* that each is right, if all before it are */
};

struct drafter {
    /* Guesses up to `most` tokens after `ids`. Those begin with the ids of its last call, so it can see how
     * its guesses fared, whether or not a step tried them. */
    void (*propose)(struct drafter *d, const int32_t *ids, int n_ids, int most, struct draft *out);
    void (*free)(struct drafter *d);
};

/* One that finds the last few tokens earlier in the sequence, and proposes what followed them there. */
struct drafter *lookup_drafter_new(int n_prompt);
