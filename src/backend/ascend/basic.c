#include "backend/ascend/basic.h"

#include "backend/ascend/launch.h"

struct view assign(struct npu_call *c, struct view y, struct view x)
{
    if (view_count(y) == 0)
        return y;
    if (y.type != x.type && y.rank == x.rank && view_count(y) == view_count(x))
        LAUNCH(c, Cast, T(x), y.type, T(y));
    else
        LAUNCH(c, InplaceCopy, T(y), T(x));
    return y;
}

struct view fill(struct npu_call *c, struct view y, double value)
{
    if (view_count(y) > 0)
        LAUNCH(c, InplaceFillScalar, T(y), SCALAR(value, y));
    return y;
}

struct view fill_where(struct npu_call *c, struct view y, struct view mask, double value)
{
    LAUNCH(c, InplaceMaskedFillScalar, T(y), T(mask), SCALAR(value, y));
    return y;
}

struct view dense_as(struct npu_call *c, struct view x, aclDataType type)
{
    return x.type == type && view_is_dense(x) ? x : assign(c, take_like(c, x, type), x);
}

struct view padded_as(struct npu_call *c, struct view x, int dim, int64_t length, aclDataType type)
{
    struct shape shape = view_shape(x);
    shape.dims[dim] = length;
    if (length == x.dims[dim] && c->npu)
        return dense_as(c, x, type);
    const struct view y = fill(c, take(c, type, shape), 0);
    assign(c, view_slice(y, dim, 0, x.dims[dim]), x);
    return y;
}

struct view add_times(struct npu_call *c, struct view y, struct view a, struct view b, double factor)
{
    LAUNCH(c, Add, T(a), T(b), SCALAR(factor, y), T(y));
    return y;
}

struct view add(struct npu_call *c, struct view y, struct view a, struct view b)
{
    return add_times(c, y, a, b, 1);
}

struct view multiply(struct npu_call *c, struct view y, struct view a, struct view b)
{
    LAUNCH(c, Mul, T(a), T(b), T(y));
    return y;
}

struct view divide(struct npu_call *c, struct view y, struct view a, struct view b)
{
    LAUNCH(c, Div, T(a), T(b), T(y));
    return y;
}

struct view maximum(struct npu_call *c, struct view y, struct view a, struct view b)
{
    LAUNCH(c, Maximum, T(a), T(b), T(y));
    return y;
}

struct view add_number(struct npu_call *c, struct view y, struct view x, double number)
{
    LAUNCH(c, Adds, T(x), SCALAR(number, x), SCALAR(1, x), T(y));
    return y;
}

struct view scale(struct npu_call *c, struct view y, struct view x, double factor)
{
    LAUNCH(c, Muls, T(x), SCALAR(factor, x), T(y));
    return y;
}

struct view floor_divide(struct npu_call *c, struct view y, struct view x, double divisor)
{
    LAUNCH(c, FloorDivides, T(x), SCALAR(divisor, x), T(y));
    return y;
}

struct view clamp(struct npu_call *c, struct view y, struct view x, double least, double most)
{
    LAUNCH(c, Clamp, T(x), SCALAR(least, x), SCALAR(most, x), T(y));
    return y;
}

struct view choose(struct npu_call *c, struct view y, struct view mask, struct view if_set,
                   struct view if_not)
{
    LAUNCH(c, SWhere, T(mask), T(if_set), T(if_not), T(y));
    return y;
}

#define UNARY(value, name)           \
    case value:                      \
        LAUNCH(c, name, T(x), T(y)); \
        break

struct view apply(struct npu_call *c, struct view y, enum function f, struct view x)
{
    switch (f) {
        UNARY(ABS, Abs);
        UNARY(ROUND, Round);
        UNARY(EXP, Exp);
        UNARY(LOG, Log);
        UNARY(RSQRT, Rsqrt);
        UNARY(SIN, Sin);
        UNARY(TANH, Tanh);
        UNARY(SIGMOID, Sigmoid);
        UNARY(SILU, Silu);
        UNARY(RELU, Relu);
    }
    return y;
}

struct view is_below(struct npu_call *c, struct view x, double limit)
{
    const struct view y = take_like(c, x, ACL_BOOL);
    LAUNCH(c, LtScalar, T(x), SCALAR(limit, x), T(y));
    return y;
}

struct view reaches(struct npu_call *c, struct view x, double limit)
{
    const struct view y = take_like(c, x, ACL_BOOL);
    LAUNCH(c, GeScalar, T(x), SCALAR(limit, x), T(y));
    return y;
}

static struct view mask_for(struct npu_call *c, struct view a, struct view b)
{
    assert(a.rank == b.rank);
    struct shape shape = view_shape(a);
    for (int dim = 0; dim < a.rank; dim++)
        shape.dims[dim] = MAX(a.dims[dim], b.dims[dim]);
    return take(c, ACL_BOOL, shape);
}

struct view is_equal(struct npu_call *c, struct view a, struct view b)
{
    const struct view y = mask_for(c, a, b);
    LAUNCH(c, EqTensor, T(a), T(b), T(y));
    return y;
}

struct view is_at_least(struct npu_call *c, struct view a, struct view b)
{
    const struct view y = mask_for(c, a, b);
    LAUNCH(c, GeTensor, T(a), T(b), T(y));
    return y;
}

struct view largest_along(struct npu_call *c, struct view x, int dim)
{
    const struct view y = take_like(c, view_slice(x, dim, 0, 1), x.type);
    LAUNCH(c, Amax, T(x), ARRAY(dim), true, T(y));
    return y;
}

struct view softmax(struct npu_call *c, struct view x)
{
    const struct view y = take_like(c, x, x.type);
    LAUNCH(c, Softmax, T(x), x.rank - 1, T(y));
    return y;
}

struct view sum_along(struct npu_call *c, struct view y, struct view x, int dim)
{
    LAUNCH(c, ReduceSum, T(x), ARRAY(dim), y.rank == x.rank, y.type, T(y));
    return y;
}

struct sorted sort(struct npu_call *c, struct view x, bool descending)
{
    struct sorted s;
    s.values = take_like(c, x, x.type);
    s.indices = take_like(c, x, ACL_INT64);
    LAUNCH(c, Sort, T(x), true, x.rank - 1, INT(descending), T(s.values), T(s.indices));
    return s;
}

struct view gather(struct npu_call *c, struct view x, struct view indices)
{
    const struct view list = view_flat(dense_as(c, indices, indices.type));
    struct shape shape = view_shape(x);
    shape.dims[0] = list.dims[0];
    const struct view y = take(c, x.type, shape);
    LAUNCH(c, IndexSelect, T(x), 0, T(list), T(y));
    shape = view_shape(indices);
    for (int dim = 1; dim < x.rank; dim++)
        shape.dims[shape.rank++] = x.dims[dim];
    return view_reshape(y, shape);
}

/* The vendor's Gather is not on every chip. */
struct view gather_columns(struct npu_call *c, struct view x, struct view indices)
{
    const struct view starts = view_lift(iota(c, x.dims[0]), 1);
    const struct view flat =
        add_times(c, take_like(c, indices, indices.type), indices, starts, (double)x.dims[1]);
    return gather(c, view_flat(dense_as(c, x, x.type)), flat);
}

void scatter(struct npu_call *c, struct view y, struct view indices, struct view x)
{
    const struct view rows = dense_as(c, x, y.type);
    LAUNCH(c, InplaceIndexCopy, T(y), 0, T(indices), T(rows));
}

struct view matmul(struct npu_call *c, struct view y, struct view a, struct view b)
{
    enum { KEEP_TYPES = 0 };
    const struct view result = view_is_dense(y) ? y : take_like(c, y, y.type);
    if (y.rank == 2)
        LAUNCH(c, Matmul, T(a), T(b), T(result), KEEP_TYPES);
    else
        LAUNCH(c, BatchMatMul, T(a), T(b), T(result), KEEP_TYPES);
    return view_is_dense(y) ? y : assign(c, y, result);
}

struct view product(struct npu_call *c, struct view a, struct view b)
{
    struct shape shape = view_shape(a);
    shape.dims[a.rank - 1] = view_width(b);
    if (a.rank == 3)
        shape.dims[0] = MAX(a.dims[0], b.dims[0]);
    return matmul(c, take(c, ACL_FLOAT, shape), a, b);
}

struct view rms_norm(struct npu_call *c, struct view y, struct view x, struct view gain, double eps)
{
    const bool is_in_place = y.address == x.address;
    const struct view result = is_in_place ? take_like(c, y, y.type) : y;
    const struct view unused = take_like(c, view_columns(x, 0, 1), ACL_FLOAT);
    LAUNCH(c, RmsNorm, T(x), T(gain), REAL(eps), T(result), T(unused));
    return is_in_place ? assign(c, y, result) : y;
}
