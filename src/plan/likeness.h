/* Which ranks, and which layers, have the same shapes. Counting one of each is what makes planning quick. */
#pragma once

#include "model/model.h"

/* In order of their first ranks. Rank 0, which also answers for the driver, is a kind of its own. */
struct rank_kinds {
    int count;
    struct rank_kind {
        int first_rank, n_ranks;
    } * list;
    int *of_rank;
};

struct rank_kinds rank_kinds_of(const struct model *m); /* under its layout */
void rank_kinds_free(struct rank_kinds *k);

/* For each layer, the first of which this rank holds the same shapes; but the model's last is its own, since
 * it drops rows. The caller frees them. */
int *layer_originals(const struct model *m);
