/* libopapi_math.so: functions of two or three operands, element by element. */
#include "core/basic.h"

#include <math.h>

enum function {
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    FLOOR_DIVIDE,
    MAXIMUM,
    EQUAL,
    LESS,
    AT_MOST,
    GREATER,
    AT_LEAST
};

struct binary {
    enum function function;
    enum type type;                          /* that it computes in */
    const struct tensor *self, *other, *out; /* other is NULL for a scalar */
    struct scalar scalar, alpha;
};

static bool compares(enum function function)
{
    return function >= EQUAL;
}

#define COMPARISONS                \
    case EQUAL:                    \
        EACH(z[i] = x[i] == y[i]); \
        break;                     \
    case LESS:                     \
        EACH(z[i] = x[i] < y[i]);  \
        break;                     \
    case AT_MOST:                  \
        EACH(z[i] = x[i] <= y[i]); \
        break;                     \
    case GREATER:                  \
        EACH(z[i] = x[i] > y[i]);  \
        break;                     \
    case AT_LEAST:                 \
        EACH(z[i] = x[i] >= y[i]); \
        break

WIDE static void apply_floats(enum function function, const float *x, const float *y, float alpha, float *z,
                              int64_t n)
{
    switch (function) {
        COMPARISONS;
    case ADD:
        EACH(z[i] = x[i] + alpha * y[i]);
        break;
    case SUBTRACT:
        EACH(z[i] = x[i] - alpha * y[i]);
        break;
    case MULTIPLY:
        EACH(z[i] = x[i] * y[i]);
        break;
    case DIVIDE:
        EACH(z[i] = x[i] / y[i]);
        break;
    case FLOOR_DIVIDE:
        EACH(z[i] = floorf(x[i] / y[i]));
        break;
    case MAXIMUM:
        EACH(z[i] = x[i] > y[i] || isnan(x[i]) ? x[i] : y[i]);
        break;
    }
}

static int64_t floor_quotient(int64_t x, int64_t y)
{
    if (y == 0 || y == -1)
        return y ? (int64_t)(0 - (uint64_t)x) : -1;
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

static void apply_ints(enum function function, const int64_t *x, const int64_t *y, uint64_t alpha, int64_t *z,
                       int64_t n)
{
    switch (function) {
        COMPARISONS;
    case ADD:
        EACH(z[i] = (int64_t)((uint64_t)x[i] + alpha * (uint64_t)y[i]));
        break;
    case SUBTRACT:
        EACH(z[i] = (int64_t)((uint64_t)x[i] - alpha * (uint64_t)y[i]));
        break;
    case MULTIPLY:
        EACH(z[i] = (int64_t)((uint64_t)x[i] * (uint64_t)y[i]));
        break;
    case DIVIDE:
    case FLOOR_DIVIDE:
        EACH(z[i] = floor_quotient(x[i], y[i]));
        break;
    case MAXIMUM:
        EACH(z[i] = x[i] > y[i] ? x[i] : y[i]);
        break;
    }
}

/* Wraps integers to `type`, as the vendor's kernel does before its result is cast to the output's type. */
static void store_ints(struct op *op, const struct tensor *out, const int64_t *values, enum type type)
{
    if (type == out->type || type == I64) {
        tensor_write_ints(out, values);
        return;
    }
    struct tensor result =
        tensor_of(op_scratch(op, (size_t)tensor_count(out) * 8), type, out->rank, out->dims);
    tensor_write_ints(&result, values);
    tensor_copy(out, &result);
}

static bool run_on_ints(struct op *op, const struct binary *a)
{
    int64_t n = tensor_count(a->out), *x = operand_ints(op, a->self, a->out), *y;
    if (a->other) {
        y = operand_ints(op, a->other, a->out);
    } else {
        /* The vendor warns that Adds and Muls lose precision past 2^24. */
        bool is_lossy = a->function <= MULTIPLY && fabs(a->scalar.real) < 0x1p62;
        int64_t value = is_lossy ? (int64_t)(float)a->scalar.integer : a->scalar.integer;
        y = op_scratch(op, (size_t)n * sizeof *y);
        EACH(y[i] = value);
    }
    apply_ints(a->function, x, y, (uint64_t)a->alpha.integer, x, n);
    store_ints(op, a->out, x, compares(a->function) ? I64 : a->type);
    return true;
}

static bool run_binary(struct op *op, const void *arguments)
{
    const struct binary *a = arguments;
    if (!type_is_float(a->type))
        return run_on_ints(op, a);
    int64_t n = tensor_count(a->out);
    const float *x = operand_floats(op, a->self, a->out, a->type);
    float *z = result_begin(op, a->out), alpha = (float)a->alpha.real;
    if (a->other) {
        apply_floats(a->function, x, operand_floats(op, a->other, a->out, a->type), alpha, z, n);
    } else {
        enum { CHUNK = 256 };
        float y[CHUNK];
        for (int i = 0; i < CHUNK; i++)
            y[i] = (float)a->scalar.real;
        for (int64_t at = 0; at < n; at += CHUNK)
            apply_floats(a->function, x + at, y, alpha, z + at, n - at < CHUNK ? n - at : CHUNK);
    }
    result_end(a->out, z, a->type);
    return true;
}

/* An entry point's arguments. */
struct call {
    const char *name;
    enum function function;
    const struct tensor *self, *other, *out;
    const struct scalar *scalar, *alpha;
    bool with_scalar, in_place;
};

static int prepare(struct call call, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin(call.name, run_binary, sizeof(struct binary));
    struct binary *a = op_arguments(op);
    a->function = call.function;
    a->self = call.in_place ? op_tensor(op, "selfRef", call.self, NUMBERS_AND_BOOL, IN_PLACE | MAY_ALIAS)
                            : op_input(op, "self", call.self, NUMBERS_AND_BOOL);
    if (call.with_scalar) {
        a->scalar = op_scalar(op, "other", call.scalar);
        a->type = promote_scalar(a->self->type, a->scalar.type);
    } else {
        a->other = op_input(op, "other", call.other, NUMBERS_AND_BOOL);
        a->type = promote(a->self->type, a->other->type);
    }
    a->out = call.in_place ? a->self : op_tensor(op, "out", call.out, NUMBERS_AND_BOOL, OUTPUT | MAY_ALIAS);
    if (call.function == DIVIDE && !type_is_float(a->type))
        a->type = F32;
    if (call.function <= SUBTRACT) {
        a->alpha = op_scalar(op, "alpha", call.alpha);
        op_require(op, type_is_float(a->type) || !type_is_float(a->alpha.type),
                   "alpha is a float, and the sum is %s", type_name(a->type));
    }
    op_castable(op, compares(call.function) ? BOOL : a->type, a->out);
    op_broadcast(op, a->out, a->other ? 2 : 1, (const struct tensor *[]){a->self, a->other});
    if (a->self->type != a->type || (a->other && a->other->type != a->type))
        op_workspace(op, tensor_count(a->out) * type_bits(a->type) / 8);
    return op_finish(op, workspace_size, executor);
}

#define ENTRY(aclnn_name, its_function, parameters, ...)                                               \
    EXPORT int aclnn_name##GetWorkspaceSize(const struct tensor *self, parameters, PHASE_ONE_RESULTS)  \
    {                                                                                                  \
        return prepare(                                                                                \
            (struct call){.name = #aclnn_name, .function = (its_function), .self = self, __VA_ARGS__}, \
            workspace_size, executor);                                                                 \
    }                                                                                                  \
    PHASE_TWO(aclnn_name)
#define BOTH(...) __VA_ARGS__
#define TENSORS(name, function) \
    ENTRY(name, function, BOTH(const struct tensor *other, struct tensor *out), .other = other, .out = out)
#define WITH_SCALAR(name, function)                                                                          \
    ENTRY(name, function, BOTH(const struct scalar *other, struct tensor *out), .scalar = other, .out = out, \
          .with_scalar = true)
#define WITH_ALPHA(name, function)                                                                          \
    ENTRY(name, function, BOTH(const struct tensor *other, const struct scalar *alpha, struct tensor *out), \
          .other = other, .alpha = alpha, .out = out)

WITH_ALPHA(aclnnAdd, ADD)
WITH_ALPHA(aclnnSub, SUBTRACT)
TENSORS(aclnnMul, MULTIPLY)
TENSORS(aclnnDiv, DIVIDE)
TENSORS(aclnnMaximum, MAXIMUM)
TENSORS(aclnnEqTensor, EQUAL)
TENSORS(aclnnLtTensor, LESS)
TENSORS(aclnnLeTensor, AT_MOST)
TENSORS(aclnnGtTensor, GREATER)
TENSORS(aclnnGeTensor, AT_LEAST)
WITH_SCALAR(aclnnMuls, MULTIPLY)
WITH_SCALAR(aclnnFloorDivides, FLOOR_DIVIDE)
WITH_SCALAR(aclnnEqScalar, EQUAL)
WITH_SCALAR(aclnnLtScalar, LESS)
WITH_SCALAR(aclnnGeScalar, AT_LEAST)
ENTRY(aclnnAdds, ADD, BOTH(const struct scalar *other, const struct scalar *alpha, struct tensor *out),
      .scalar = other, .alpha = alpha, .out = out, .with_scalar = true)
ENTRY(aclnnInplaceAdd, ADD, BOTH(const struct tensor *other, const struct scalar *alpha), .other = other,
      .alpha = alpha, .in_place = true)
ENTRY(aclnnInplaceMul, MULTIPLY, const struct tensor *other, .other = other, .in_place = true)

/* ---- Clamp ---- */

struct clamp {
    const struct tensor *self, *out;
    struct scalar low, high;
    enum type type;
};

static bool run_clamp(struct op *op, const void *arguments)
{
    const struct clamp *a = arguments;
    int64_t n = tensor_count(a->out);
    if (!type_is_float(a->type)) {
        int64_t *x = tensor_ints(op, a->self);
        EACH(x[i] = x[i] < a->low.integer ? a->low.integer : x[i]);
        EACH(x[i] = x[i] > a->high.integer ? a->high.integer : x[i]);
        tensor_write_ints(a->out, x);
        return true;
    }
    const float *x = tensor_floats(op, a->self), low = (float)a->low.real, high = (float)a->high.real;
    float *y = result_begin(op, a->out);
    EACH(y[i] = x[i] < low ? low : x[i]);
    EACH(y[i] = y[i] > high ? high : y[i]);
    result_end(a->out, y, a->type);
    return true;
}

static int prepare_clamp(const char *name, const struct tensor *self, const struct scalar *low,
                         const struct scalar *high, const struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin(name, run_clamp, sizeof(struct clamp));
    struct clamp *a = op_arguments(op);
    a->self = op_input(op, "self", self, NUMBERS);
    a->out = op_tensor(op, "out", out, NUMBERS, OUTPUT | MAY_ALIAS);
    a->low = low || !high ? op_scalar(op, "the limit", low) : (struct scalar){BOOL, -INFINITY, INT64_MIN};
    a->high = high ? op_scalar(op, "the limit", high) : (struct scalar){BOOL, INFINITY, INT64_MAX};
    a->type = promote_scalar(promote_scalar(a->self->type, a->low.type), a->high.type);
    op_rank(op, a->self, 1, MAX_RANK);
    op_same_shape(op, a->out, a->self);
    op_castable(op, a->type, a->out);
    return op_finish(op, workspace_size, executor);
}

EXPORT int aclnnClampGetWorkspaceSize(const struct tensor *self, const struct scalar *low,
                                      const struct scalar *high, struct tensor *out, PHASE_ONE_RESULTS)
{
    return prepare_clamp("aclnnClamp", self, low, high, out, workspace_size, executor);
}
PHASE_TWO(aclnnClamp)

EXPORT int aclnnClampMinGetWorkspaceSize(const struct tensor *self, const struct scalar *low,
                                         struct tensor *out, PHASE_ONE_RESULTS)
{
    return prepare_clamp("aclnnClampMin", self, low, NULL, out, workspace_size, executor);
}
PHASE_TWO(aclnnClampMin)

EXPORT int aclnnClampMaxGetWorkspaceSize(const struct tensor *self, const struct scalar *high,
                                         struct tensor *out, PHASE_ONE_RESULTS)
{
    return prepare_clamp("aclnnClampMax", self, NULL, high, out, workspace_size, executor);
}
PHASE_TWO(aclnnClampMax)

/* ---- Choosing by a mask ---- */

struct where {
    const struct tensor *condition, *self, *other, *out; /* self is NULL for a scalar */
    struct scalar scalar;
    enum type type;
};

static bool run_where(struct op *op, const void *arguments)
{
    const struct where *a = arguments;
    int64_t n = tensor_count(a->out);
    const float *chosen = operand_floats(op, a->condition, a->out, F32);
    if (!type_is_float(a->type)) {
        int64_t *y = operand_ints(op, a->other, a->out),
                *x = a->self ? operand_ints(op, a->self, a->out) : NULL;
        for (int64_t i = 0; i < n; i++)
            if (chosen[i] != 0)
                y[i] = x ? x[i] : a->scalar.integer;
        tensor_write_ints(a->out, y);
        return true;
    }
    const float *y = operand_floats(op, a->other, a->out, a->type), value = (float)a->scalar.real;
    float *z = result_begin(op, a->out);
    if (a->self) {
        const float *x = operand_floats(op, a->self, a->out, a->type);
        EACH(z[i] = chosen[i] != 0 ? x[i] : y[i]);
    } else {
        EACH(z[i] = chosen[i] != 0 ? value : y[i]);
    }
    result_end(a->out, z, a->type);
    return true;
}

EXPORT int aclnnSWhereGetWorkspaceSize(const struct tensor *condition, const struct tensor *self,
                                       const struct tensor *other, struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnSWhere", run_where, sizeof(struct where));
    struct where *a = op_arguments(op);
    a->condition = op_input(op, "condition", condition, ONLY(BOOL) | ONLY(U8));
    a->self = op_input(op, "self", self, NUMBERS_AND_BOOL);
    a->other = op_input(op, "other", other, NUMBERS_AND_BOOL);
    a->out = op_tensor(op, "out", out, NUMBERS_AND_BOOL, OUTPUT | MAY_ALIAS);
    a->type = promote(a->self->type, a->other->type);
    op_castable(op, a->type, a->out);
    op_broadcast(op, a->out, 3, (const struct tensor *[]){a->condition, a->self, a->other});
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnSWhere)

EXPORT int aclnnInplaceMaskedFillScalarGetWorkspaceSize(struct tensor *self, const struct tensor *mask,
                                                        const struct scalar *value, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnInplaceMaskedFillScalar", run_where, sizeof(struct where));
    struct where *a = op_arguments(op);
    a->other = a->out = op_tensor(op, "selfRef", self, FLOATS | INDICES | ONLY(I8) | ONLY(BOOL), IN_PLACE);
    a->condition = op_tensor(op, "mask", mask, ONLY(BOOL), INPUT | DENSE);
    a->scalar = op_scalar(op, "value", value);
    a->type = a->out->type;
    op_broadcast(op, a->out, 2, (const struct tensor *[]){a->out, a->condition});
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnInplaceMaskedFillScalar)
