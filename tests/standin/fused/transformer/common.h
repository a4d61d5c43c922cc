/* What the operators of libopapi_transformer share. */
#ifndef STANDIN_FUSED_COMMON_H
#define STANDIN_FUSED_COMMON_H

#include "standin.h"

#include <inttypes.h>

/* ---- Phase one. The vendor's code for a bad shape or attribute differs by operator, so these take it. ----
 */

enum { ERR_INNER_NULL = 561103 };

#define REQUIRE(op, code, holds, ...) ((holds) ? op_ok(op) : op_refuse(op, code, __VA_ARGS__))

bool require_shape(struct op *op, int code, const struct tensor *t, int rank, const int64_t *dims);
bool require_range(struct op *op, int code, const char *name, int64_t value, int64_t least, int64_t most);
bool require_multiple(struct op *op, int code, const char *name, int64_t value, int64_t of);
/* `values` are written as DIMS(...). */
bool require_one_of(struct op *op, int code, const char *name, int64_t value, int n, const int64_t *values);
/* The place of `value` among the `choices`, which are separated by spaces; or 0 and a refusal. */
int require_word(struct op *op, int code, const char *name, const char *value, const char *choices);

/* Declares a tensor that has to be NULL. */
void require_absent(struct op *op, const char *name, const struct tensor *t, unsigned role);
/* Refuses, if `asked`, something that the vendor accepts and the stand-in cannot compute. */
void unimplemented(struct op *op, bool asked, const char *what);

/* Whether dims from `first` on are row-major, whatever the strides before them. */
bool is_dense_from(const struct tensor *t, int first);
bool is_same_view(const struct tensor *a, const struct tensor *b);
int64_t round_up(int64_t n, int64_t step);

/* ---- In kernels ---- */

float *scratch_floats(struct op *op, int64_t n);
int64_t *scratch_zeros(struct op *op, int64_t n);
/* Faults unless every one of the tensor's elements, which are at `values`, is finite. */
bool check_finite(struct op *op, const struct tensor *t, const float *values);
/* Faults unless the tensor's elements, which are at `values`, lie in [least, most]. */
bool check_range(struct op *op, const struct tensor *t, const int64_t *values, int64_t least, int64_t most);
/* Whether the n values start at 0 or above, never fall, and end at `most` or below. */
bool are_running_sums(const int64_t *values, int64_t n, int64_t most);

float sigmoid(float x);
float softplus(float x);
/* Replaces x by exp(x - max) and returns its sum. A NaN anywhere reaches the sum. */
float exponentiate(float *x, int64_t n, float *max);
/* 1 / sqrt(sum of squares / divisor + epsilon) */
float inverse_norm(const float *x, int64_t n, double divisor, double epsilon);
void add_scaled(float *restrict sum, const float *restrict x, float scale, int64_t n);

/* Best first. The vendor promises nothing for ties, so the later index wins, which a caller least expects.
 * NaN wins too. */
struct ranked {
    float score;
    int32_t index;
};
void sort_ranked(struct ranked *items, int64_t n);

/* The quantisation that routing and dispatch can apply to a row, named by the type that it gives: INT8 with
 * one scale, or FP8 with a power of two for each 32 values, of which there is an even number. */
int64_t scales_per_row(enum type type, int64_t width);
void quantise_row(enum type type, float *row, int64_t width, float *scales);

#endif
