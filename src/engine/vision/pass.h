/* One pass of the vision tower: a ragged batch of tiles from pictures that are at the same stage. Like a
 * step, it is a single block of plain data. */
#pragma once

#include "plan/budget.h"

struct pass {
    struct pass_limits limits, count;
    int32_t patch_width, stage;
    int32_t words[];
};

/* Its lists, each as long as its limit. They fill the tensors of struct vision_batch. */
struct pass_lists {
    struct batch_sequence *tiles;
    int32_t *lengths, *pages, *places, *coordinates, *tap_ids;
    float *tap_weights, *patches;
};

struct pass *pass_new(struct pass_limits limits, const struct vision *v); /* release it with free() */
struct pass_lists pass_lists(const struct pass *pass);
size_t pass_bytes(const struct pass *pass); /* from its start to the end of what its stage reads */
void pass_begin(struct pass *pass, int stage);

/* Patches [first, first + n) of a picture. In the last stage they are counted token by token, and make whole
 * ones. */
struct pass_tile {
    int patch_rows, patch_columns;
    int first, n;
    const struct id_list *patch_pages, *feature_pages;
};

/* It must fit in the limits. Returns where the first stage's patches go. */
float *pass_add(struct pass *pass, const struct vision *v, struct pass_tile tile);
