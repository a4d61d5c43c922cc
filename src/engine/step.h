/* One step's work: a ragged batch, in which decode is the case of one row. It is a single block of plain
 * data without pointers, so it can be copied or sent as it is. */
#pragma once

#include "plan/budget.h"

/* The first rows of a page, copied before anything else in the step. A sequence may ask for one. */
struct page_copy {
    int32_t from, to, n_rows;
};

struct step {
    struct step_limits limits, count;
    int32_t n_copies;
    int32_t most_rows; /* in any data group's step, of those that run together */
    int32_t words[];   /* the five lists below, each as long as its limit */
};

struct step *step_new(struct step_limits limits); /* release it with free() */
void step_clear(struct step *step);

const int32_t *step_ids(const struct step *step);
const int32_t *step_outputs(const struct step *step);
const struct batch_sequence *step_sequences(const struct step *step);
const int32_t *step_pages(const struct step *step);
const struct page_copy *step_copies(const struct step *step);

/* What a sequence adds to a step. */
struct step_part {
    const int32_t *ids;
    int n_rows, position;
    int n_outputs;        /* logits return for its last so many rows */
    const int32_t *pages; /* from position 0, and enough for these rows */
    int32_t source_slot, target_slot;
    bool continues; /* the part before it; see budget_step_room */
};

/* Returns the number of its first output. It must fit in the limits. */
int step_add(struct step *step, struct step_part part);
void step_add_copy(struct step *step, struct page_copy copy);

/* Gives a row the input of that row of the features, in place of its id's. */
void step_use_feature(struct step *step, int row, int32_t feature_row);

/* Makes the step that one rank of a context group runs: it names only that rank's pages, by their numbers
 * there, and has no gaps. `to` was made with the limits of `from`. Returns its size. */
size_t step_extract(struct step *to, const struct step *from, struct rank_group context);
