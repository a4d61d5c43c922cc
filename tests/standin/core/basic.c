#include "basic.h"

#include <inttypes.h>

uint64_t on_950(uint64_t types)
{
    return standin_chip() == CHIP_950 ? types : 0;
}

static int kind_of(enum type type)
{
    return type_is_float(type) ? 2 : type != BOOL;
}

enum type promote(enum type a, enum type b)
{
    if (kind_of(a) != kind_of(b))
        return kind_of(a) > kind_of(b) ? a : b;
    if (a != b && type_bits(a) == type_bits(b))
        return type_is_float(a) ? F32 : I16;
    return type_bits(a) > type_bits(b) ? a : b;
}

enum type promote_scalar(enum type tensor, enum type scalar)
{
    if (kind_of(scalar) <= kind_of(tensor))
        return tensor;
    return type_is_float(scalar) ? F32 : I64;
}

bool op_castable(struct op *op, enum type result, const struct tensor *out)
{
    return op_require(op, kind_of(result) <= kind_of(out->type),
                      "the result is %s, which %s cannot take as %s", type_name(result), out->name,
                      type_name(out->type));
}

bool op_broadcast(struct op *op, const struct tensor *out, int n, const struct tensor *const *operands)
{
    int rank = 0;
    for (int i = 0; i < n; i++)
        rank = operands[i]->rank > rank ? operands[i]->rank : rank;
    int64_t dims[MAX_RANK];
    for (int dim = 0; dim < rank; dim++) {
        dims[dim] = 1;
        for (int i = 0; i < n; i++) {
            int64_t size = tensor_dim(operands[i], dim - rank);
            if (size != 1 && dims[dim] != 1 && size != dims[dim])
                return op_require(op, false,
                                  "%s does not broadcast: its dim %d is %" PRId64 ", against %" PRId64,
                                  operands[i]->name, dim - rank, size, dims[dim]);
            dims[dim] = size == 1 ? dims[dim] : size;
        }
    }
    return op_shape(op, out, rank, dims);
}

int op_dim(struct op *op, const struct tensor *t, int64_t dim)
{
    int rank = t->rank ? t->rank : 1;
    if (!op_require(op, dim >= -rank && dim < rank, "%s has %d dims, and so no dim %" PRId64, t->name,
                    t->rank, dim))
        return 0;
    return (int)(dim < 0 ? dim + rank : dim);
}

struct tensor tensor_dim_last(const struct tensor *t, int dim)
{
    if (!t->rank)
        return tensor_reshape(t, DIMS(1));
    struct tensor view = *t;
    for (int i = dim; i < t->rank; i++) {
        int source = i + 1 < t->rank ? i + 1 : dim;
        view.dims[i] = t->dims[source];
        view.strides[i] = t->strides[source];
    }
    return view;
}

const float *operand_floats(struct op *op, const struct tensor *t, const struct tensor *out, enum type type)
{
    struct tensor view = tensor_broadcast(t, out->rank, out->dims);
    if (type == F32 || type == t->type)
        return tensor_floats(op, &view);
    float *values = tensor_floats_copy(op, &view);
    values_round(type, values, tensor_count(out));
    return values;
}

int64_t *operand_ints(struct op *op, const struct tensor *t, const struct tensor *out)
{
    struct tensor view = tensor_broadcast(t, out->rank, out->dims);
    return tensor_ints(op, &view);
}

float *result_begin(struct op *op, const struct tensor *out)
{
    if (out->type == F32 && tensor_is_dense(out))
        return tensor_data(out);
    return op_scratch(op, (size_t)tensor_count(out) * sizeof(float));
}

void result_end(const struct tensor *out, float *values, enum type type)
{
    if (type != out->type && type != F32)
        values_round(type, values, tensor_count(out));
    if (out->type != F32 || values != tensor_data(out))
        tensor_write(out, values);
}

struct unary_call {
    const struct unary *unary;
    const struct tensor *self, *out;
    float parameters[2];
};

static bool run_unary(struct op *op, const void *arguments)
{
    const struct unary_call *a = arguments;
    int64_t n = tensor_count(a->out);
    bool is_float = type_is_float(a->self->type);
    if (!is_float && a->unary->integer) {
        int64_t *values = tensor_ints(op, a->self);
        for (int64_t i = 0; i < n; i++)
            values[i] = a->unary->integer(values[i]);
        tensor_write_ints(a->out, values);
        return true;
    }
    float *result = result_begin(op, a->out);
    a->unary->floats(tensor_floats(op, a->self), result, n, a->parameters);
    result_end(a->out, result, is_float ? a->self->type : F32);
    return true;
}

struct op *unary_begin(const struct unary *unary, const struct tensor *self, const struct tensor *out)
{
    struct op *op = op_begin(unary->name, run_unary, sizeof(struct unary_call));
    struct unary_call *a = op_arguments(op);
    if (unary->not_on_950)
        op_chips(op, CHIP_A2 | CHIP_A3);
    a->unary = unary;
    a->self = op_input(op, "self", self, unary->in);
    a->out = op_tensor(op, "out", out, unary->out ? unary->out : ONLY(a->self->type),
                       OUTPUT | MAY_ALIAS | (unary->dense_out ? DENSE : 0));
    op_rank(op, a->self, unary->least_rank, MAX_RANK);
    op_same_shape(op, a->out, a->self);
    op_castable(op, a->self->type, a->out);
    return op;
}

float *unary_parameters(struct op *op)
{
    return ((struct unary_call *)op_arguments(op))->parameters;
}
