/* Small cases of every operator, which any back end can run. Two runs of a case get the same inputs, so their
 * results can be compared: a device's with the CPU's, or a fused operator's with its composed form's. Shapes
 * are K3.1's wherever a vendor's operator insists on them. */
#pragma once

#include "backend/backend.h"

struct trial;

struct op_case {
    const char *name; /* NULL ends the list */
    void (*run)(struct trial *t);
    bool needs_ranks;
};

extern const struct op_case op_cases[];

struct case_results {
    struct case_result {
        float *values;
        size_t count;
        bool are_choices; /* 1 for each thing that was chosen, and else 0 */
    } * list;
    size_t count, capacity;
    bool are_rounded; /* some were computed and then narrowed, so that the least error may move them a step */
};

/* It allocates on the back end, which may not read those weights afterwards. A case that needs ranks must be
 * run by all of them. After any outcome the caller frees the results. */
bool case_run(const struct op_case *c, struct backend *b, const struct place *place, struct case_results *out,
              struct error *err);
void case_results_free(struct case_results *r);

/* The worst result's: its RMS error over its RMS, or the share of its choices that differ. NaN counts as
 * infinite. */
double case_error(const struct case_results *got, const struct case_results *want);

/* What may be expected of f32 arithmetic, and of a few roundings to BF16. */
#define CASE_32_BITS 1e-4
#define CASE_16_BITS 0.012
