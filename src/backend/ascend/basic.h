/* CANN's basic operators, on views. Results come first, and are returned. Operands broadcast as NumPy's do.
 * An element-wise result may be the very view of an operand; no other overlap is allowed.
 *
 * Scalars beside integers pass through f32 on the device, so positions and ids must stay below 2^24. */
#pragma once

#include "backend/ascend/call.h"

/* Converts too. */
struct view assign(struct npu_call *c, struct view y, struct view x);
struct view fill(struct npu_call *c, struct view y, double value);
struct view fill_where(struct npu_call *c, struct view y, struct view mask, double value);

/* x itself if it is dense and of that type; or else such a copy. */
struct view dense_as(struct npu_call *c, struct view x, aclDataType type);

/* A dense copy with zeros after it along a dimension; or as dense_as, if that is long enough. */
struct view padded_as(struct npu_call *c, struct view x, int dim, int64_t length, aclDataType type);

struct view add(struct npu_call *c, struct view y, struct view a, struct view b);
struct view add_times(struct npu_call *c, struct view y, struct view a, struct view b,
                      double factor); /* of b */
struct view multiply(struct npu_call *c, struct view y, struct view a, struct view b);
struct view divide(struct npu_call *c, struct view y, struct view a, struct view b);
struct view maximum(struct npu_call *c, struct view y, struct view a, struct view b);
struct view add_number(struct npu_call *c, struct view y, struct view x, double number);
struct view scale(struct npu_call *c, struct view y, struct view x, double factor);
struct view floor_divide(struct npu_call *c, struct view y, struct view x, double divisor);
struct view clamp(struct npu_call *c, struct view y, struct view x, double least, double most);
struct view choose(struct npu_call *c, struct view y, struct view mask, struct view if_set,
                   struct view if_not);

enum function { ABS, ROUND, EXP, LOG, RSQRT, SIN, TANH, SIGMOID, SILU, RELU };
struct view apply(struct npu_call *c, struct view y, enum function f, struct view x);

/* These make their results. Masks are BOOL. */
struct view is_below(struct npu_call *c, struct view x, double limit);
struct view reaches(struct npu_call *c, struct view x, double limit);
struct view is_equal(struct npu_call *c, struct view a, struct view b);
struct view is_at_least(struct npu_call *c, struct view a, struct view b);
struct view largest_along(struct npu_call *c, struct view x, int dim); /* which stays, with one element */
struct view softmax(struct npu_call *c, struct view x);                /* along the last dimension */

/* y keeps that dimension with one element, or else lacks it. */
struct view sum_along(struct npu_call *c, struct view y, struct view x, int dim);

/* Along the last dimension. Equal values keep their order. The indices are I64. */
struct sorted {
    struct view values, indices;
};

struct sorted sort(struct npu_call *c, struct view x, bool descending);

/* x[indices[i]] along the first dimension, in the shape of the indices and then the rest of x. */
struct view gather(struct npu_call *c, struct view x, struct view indices);

/* For two dimensions: x[i][indices[i][j]]. */
struct view gather_columns(struct npu_call *c, struct view x, struct view indices);

/* y[indices[i]] = x[i], along the first dimension. */
void scatter(struct npu_call *c, struct view y, struct view indices, struct view x);

/* For two dimensions, or three. Sums stay f32 if y is. */
struct view matmul(struct npu_call *c, struct view y, struct view a, struct view b);

/* The same into a new f32 result. */
struct view product(struct npu_call *c, struct view a, struct view b);

/* y may be x. */
struct view rms_norm(struct npu_call *c, struct view y, struct view x, struct view gain, double eps);
