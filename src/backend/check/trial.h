/* What a case is written with. After a failure these return empty things, and queueing does nothing. Random
 * values are whole in BF16, so that a narrow cache or input starts from the same numbers. */
#pragma once

#include "backend/check/cases.h"
#include "base/random.h"

struct trial {
    struct stream *stream;
    const struct place *place;
    struct random random;
    struct backend *backend;
    struct case_results *results;
    void **owned;
    size_t n_owned, owned_capacity;
    struct error failure;
};

/* Zeros, which last as long as the trial. */
void *trial_memory(struct trial *t, size_t count, size_t size_bytes);

struct tensor trial_empty(struct trial *t, int n_rows, int width);
struct tensor trial_noise(struct trial *t, int n_rows, int width, float spread);
struct tensor trial_floats(struct trial *t, int n_rows, int width, const float *values);
struct tensor trial_integers(struct trial *t, int n_rows, int width,
                             const int32_t *values); /* which may be NULL */
struct tensor trial_plan(struct trial *t, int n_rows, int width, const void *values);

/* Of noise, which is the same in every type. So many values share a scale, if the type has scales. */
struct tensor trial_pages(struct trial *t, enum dtype type, int n_pages, int width, int run);

/* Matrices keep the size of their input. */
const struct weight *trial_matrix(struct trial *t, struct weight shape);
const struct weight *trial_vector(struct trial *t, int n_rows, int width, float middle, float spread);

/* Sequences that lie end to end, each with so many pages, in a scrambled order. Only their numbers of rows,
 * their positions and their slots need be given. */
struct batch trial_batch(struct trial *t, const struct batch_sequence *sequences, int count, int n_pages);

/* These wait. The second takes a whole cache, whose values need not be finite. The last takes a row of
 * indices below `n_things`, or -1, and an optional row of their weights.
 */
void trial_keep(struct trial *t, struct tensor x);
void trial_keep_pages(struct trial *t, struct tensor cache, struct share rows);
void trial_keep_choices(struct trial *t, struct tensor indices, struct tensor weights, int n_things);
