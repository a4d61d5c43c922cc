/* What the basic operators have in common, which the vendor spreads over two libraries. They take DOUBLE only
 * where they move it, although the vendor also computes with it. */
#ifndef STANDIN_BASIC_H
#define STANDIN_BASIC_H

#include "standin.h"

#define INTEGERS (ONLY(I8) | ONLY(U8) | ONLY(I16) | INDICES)
#define NUMBERS (FLOATS | INTEGERS)
#define NUMBERS_AND_BOOL (NUMBERS | ONLY(BOOL))
#define WIDE_UNSIGNED (ONLY(U16) | ONLY(U32) | ONLY(U64))
#define MOVABLE (NUMBERS_AND_BOOL | ONLY(F64))
#define BYTE_FLOATS (FP8 | ONLY(HIF8))

/* A loop over n elements whose results may overwrite their own operands. */
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif
#define EACH(statement) INDEPENDENT for (int64_t i = 0; i < n; i++) statement

#pragma GCC visibility push(default)

uint64_t on_950(uint64_t types); /* or none */

enum type promote(enum type a, enum type b);
enum type promote_scalar(enum type tensor, enum type scalar);
bool op_castable(struct op *op, enum type result, const struct tensor *out);
/* `out` must have exactly the shape that the n operands broadcast to. */
bool op_broadcast(struct op *op, const struct tensor *out, int n, const struct tensor *const *operands);
int op_dim(struct op *op, const struct tensor *t, int64_t dim); /* counted from the front; 0 if refused */
struct tensor tensor_dim_last(const struct tensor *t, int dim); /* a tensor of rank 0 gets one dim */

/* An operand broadcast to the shape of `out` and rounded to the type that the operator computes in. */
const float *operand_floats(struct op *op, const struct tensor *t, const struct tensor *out, enum type type);
int64_t *operand_ints(struct op *op, const struct tensor *t, const struct tensor *out);
/* Room for the result, which may be the output itself, and the step that rounds it to `type` and stores it.
 */
float *result_begin(struct op *op, const struct tensor *out);
void result_end(const struct tensor *out, float *values, enum type type);

/* A function of one tensor, element by element. */
struct unary {
    const char *name;
    void (*floats)(const float *x, float *y, int64_t n, const float parameters[2]);
    int64_t (*integer)(int64_t x); /* NULL if integers become floats */
    uint64_t in, out;              /* out 0: the type of the input */
    int least_rank;
    bool dense_out, not_on_950;
};
struct op *unary_begin(const struct unary *unary, const struct tensor *self, const struct tensor *out);
float *unary_parameters(struct op *op);

#define UNARY_FUNCTION(function, expression)                                                  \
    WIDE static void function(const float *x, float *y, int64_t n, const float parameters[2]) \
    {                                                                                         \
        (void)parameters;                                                                     \
        EACH(y[i] = (expression));                                                            \
    }
#define UNARY(aclnn_name, expression, ...)                                                                   \
    UNARY_FUNCTION(aclnn_name##_floats, expression)                                                          \
    EXPORT int aclnn_name##GetWorkspaceSize(const struct tensor *self, struct tensor *out,                   \
                                            PHASE_ONE_RESULTS)                                               \
    {                                                                                                        \
        static const struct unary unary = {.name = #aclnn_name, .floats = aclnn_name##_floats, __VA_ARGS__}; \
        return op_finish(unary_begin(&unary, self, out), workspace_size, executor);                          \
    }                                                                                                        \
    PHASE_TWO(aclnn_name)

#pragma GCC visibility pop
#endif
