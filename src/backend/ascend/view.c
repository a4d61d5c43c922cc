#include "backend/ascend/view.h"

#include <string.h>

int element_bits(aclDataType type)
{
    switch (type) {
    case ACL_INT64:
    case ACL_UINT64:
        return 64;
    case ACL_FLOAT:
    case ACL_INT32:
        return 32;
    case ACL_FLOAT16:
    case ACL_BF16:
        return 16;
    case ACL_INT4:
    case ACL_FLOAT4_E2M1:
        return 4;
    default:
        return 8;
    }
}

struct view view_dense(char *address, aclDataType type, struct shape shape)
{
    struct view v = {.type = type, .format = ACL_FORMAT_ND, .rank = shape.rank};
    v.address = address;
    int64_t stride = 1;
    for (int dim = shape.rank; dim-- > 0; stride *= shape.dims[dim]) {
        v.dims[dim] = shape.dims[dim];
        v.strides[dim] = stride;
    }
    return v;
}

struct shape view_shape(struct view v)
{
    struct shape shape = {.rank = v.rank};
    memcpy(shape.dims, v.dims, sizeof shape.dims);
    return shape;
}

int64_t view_count(struct view v)
{
    int64_t count = 1;
    for (int dim = 0; dim < v.rank; dim++)
        count *= v.dims[dim];
    return count;
}

bool view_is_dense(struct view v)
{
    int64_t stride = 1;
    for (int dim = v.rank; dim-- > 0; stride *= v.dims[dim])
        if (v.dims[dim] > 1 && v.strides[dim] != stride)
            return false;
    return true;
}

struct view view_slice(struct view v, int dim, int64_t first, int64_t n)
{
    assert(dim < v.rank && first >= 0 && n >= 0 && first + n <= v.dims[dim]);
    v.address += first * v.strides[dim] * element_bits(v.type) / 8;
    v.dims[dim] = n;
    return v;
}

struct view view_pick(struct view v, int dim, int64_t index)
{
    v = view_slice(v, dim, index, 1);
    for (v.rank--; dim < v.rank; dim++) {
        v.dims[dim] = v.dims[dim + 1];
        v.strides[dim] = v.strides[dim + 1];
    }
    return v;
}

struct view view_lift(struct view v, int dim)
{
    assert(v.rank < MAX_VIEW_RANK && dim <= v.rank);
    for (int i = v.rank++; i > dim; i--) {
        v.dims[i] = v.dims[i - 1];
        v.strides[i] = v.strides[i - 1];
    }
    v.dims[dim] = 1;
    v.strides[dim] = dim + 1 < v.rank ? v.dims[dim + 1] * v.strides[dim + 1] : 1;
    return v;
}

struct view view_split(struct view v, int dim, int64_t n)
{
    assert(n > 0 && v.dims[dim] % n == 0);
    v = view_lift(v, dim);
    v.dims[dim] = n;
    v.dims[dim + 1] /= n;
    v.strides[dim] = v.dims[dim + 1] * v.strides[dim + 1];
    return v;
}

struct view view_swap(struct view v, int a, int b)
{
    const struct view was = v;
    v.dims[a] = was.dims[b];
    v.dims[b] = was.dims[a];
    v.strides[a] = was.strides[b];
    v.strides[b] = was.strides[a];
    return v;
}

struct view view_reshape(struct view v, struct shape shape)
{
    const struct view other = view_dense(v.address, v.type, shape);
    assert(view_is_dense(v) && view_count(v) == view_count(other));
    return other;
}

struct view view_flat(struct view v)
{
    return view_reshape(v, SHAPE(view_count(v)));
}
