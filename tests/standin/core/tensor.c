/* Shapes and views. */
#include "core.h"

#include <assert.h>
#include <string.h>

static int64_t product(const int64_t *dims, int rank)
{
    int64_t n = 1;
    for (int i = 0; i < rank; i++)
        n *= dims[i];
    return n;
}

int64_t tensor_count(const struct tensor *t)
{
    return product(t->dims, t->rank);
}

int64_t tensor_bytes(const struct tensor *t)
{
    return (tensor_count(t) * type_bits(t->type) + 7) / 8;
}

int64_t tensor_storage_bytes(const struct tensor *t)
{
    return (product(t->storage_dims, t->storage_rank) * type_bits(t->type) + 7) / 8;
}

int64_t tensor_span(const struct tensor *t)
{
    int64_t span = 1;
    for (int i = 0; i < t->rank; i++)
        span += (t->dims[i] - 1) * t->strides[i];
    return tensor_count(t) ? span : 0;
}

int64_t tensor_dim(const struct tensor *t, int dim)
{
    dim += dim < 0 ? t->rank : 0;
    return dim >= 0 && dim < t->rank ? t->dims[dim] : 1;
}

bool tensor_is_dense(const struct tensor *t)
{
    int64_t stride = 1;
    for (int i = t->rank - 1; i >= 0; stride *= t->dims[i--])
        if (t->dims[i] != 1 && t->strides[i] != stride)
            return tensor_count(t) == 0;
    return true;
}

bool tensor_is_transposed(const struct tensor *t)
{
    if (t->rank < 2)
        return false;
    struct tensor swapped = tensor_swap(t, -1, -2);
    return tensor_is_dense(&swapped);
}

bool tensor_is_nz(const struct tensor *t)
{
    return t->nz_c0 != 0;
}

static int dim_index(const struct tensor *t, int dim)
{
    dim += dim < 0 ? t->rank : 0;
    assert(dim >= 0 && dim < t->rank);
    return dim;
}

struct tensor tensor_narrow(const struct tensor *t, int dim, int64_t start, int64_t n)
{
    dim = dim_index(t, dim);
    assert(start >= 0 && n >= 0 && start + n <= t->dims[dim]);
    struct tensor view = *t;
    view.offset += start * t->strides[dim];
    view.dims[dim] = n;
    return view;
}

struct tensor tensor_select(const struct tensor *t, int dim, int64_t index)
{
    struct tensor view = tensor_narrow(t, dim, index, 1);
    view.rank--;
    for (int i = dim_index(t, dim); i < view.rank; i++) {
        view.dims[i] = view.dims[i + 1];
        view.strides[i] = view.strides[i + 1];
    }
    return view;
}

struct tensor tensor_swap(const struct tensor *t, int dim_a, int dim_b)
{
    int a = dim_index(t, dim_a), b = dim_index(t, dim_b);
    struct tensor view = *t;
    view.dims[a] = t->dims[b];
    view.dims[b] = t->dims[a];
    view.strides[a] = t->strides[b];
    view.strides[b] = t->strides[a];
    return view;
}

static void make_dense(struct tensor *t, int rank, const int64_t *dims)
{
    assert(rank <= MAX_RANK);
    t->rank = rank;
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; stride *= dims[i--]) {
        t->dims[i] = dims[i];
        t->strides[i] = stride;
    }
}

struct tensor tensor_reshape(const struct tensor *t, int rank, const int64_t *dims)
{
    assert(tensor_is_dense(t) && product(dims, rank) == tensor_count(t));
    struct tensor view = *t;
    make_dense(&view, rank, dims);
    return view;
}

struct tensor tensor_broadcast(const struct tensor *t, int rank, const int64_t *dims)
{
    assert(t->rank <= rank && rank <= MAX_RANK);
    struct tensor view = *t;
    view.rank = rank;
    for (int i = 0; i < rank; i++) {
        int own = i - (rank - t->rank);
        bool repeats = own < 0 || t->dims[own] == 1;
        assert(repeats || t->dims[own] == dims[i]);
        view.dims[i] = dims[i];
        view.strides[i] = repeats ? 0 : t->strides[own];
    }
    return view;
}

struct tensor tensor_of(void *memory, enum type type, int rank, const int64_t *dims)
{
    struct tensor t = {.type = type, .format = ND, .memory = memory, .name = "scratch"};
    make_dense(&t, rank, dims);
    return t;
}
