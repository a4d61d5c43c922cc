/* A model's sizes as its makers publish it, from the weight table. */
#pragma once

#include "model/model.h"

struct total {
    uint64_t n_parameters, size_bytes;
};

struct model_totals {
    struct total parts[MODEL_PARTS];
    struct total text, all;
    struct total dense, chosen; /* what a token reads: of all but the experts and the embedding; of experts */
    uint64_t token_values;      /* of cache, for a token of context */
};

struct model_totals model_totals(const struct model *m);
const char *model_part_name(enum model_part part);

/* About how many tensors its checkpoint has. */
uint64_t model_stored_tensors(const struct model *m);
