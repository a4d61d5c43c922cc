/* A strided view of device memory, as aclnn takes them. It owns nothing, and is passed by value. */
#pragma once

#include <assert.h>

#include "backend/ascend/cann/cann.h"

enum { MAX_VIEW_RANK = 5 };

struct view {
    char *address; /* of its first element, on the device; NULL for no view */
    aclDataType type;
    aclFormat format; /* in an NZ format, the rest describes the matrices that the tiles stand for */
    int rank;
    int64_t dims[MAX_VIEW_RANK], strides[MAX_VIEW_RANK]; /* outermost first; in elements */
};

struct shape {
    int rank;
    int64_t dims[MAX_VIEW_RANK];
};

#define SHAPE(...) ((struct shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

int element_bits(aclDataType type);

struct view view_dense(char *address, aclDataType type, struct shape shape);
struct shape view_shape(struct view v);
int64_t view_count(struct view v);
bool view_is_dense(struct view v);

static inline size_t view_bytes(struct view v)
{
    return (size_t)view_count(v) * (size_t)element_bits(v.type) / 8;
}

static inline int64_t view_width(struct view v)
{
    return v.dims[v.rank - 1];
}

struct view view_slice(struct view v, int dim, int64_t first, int64_t n);
struct view view_pick(struct view v, int dim, int64_t index); /* drops that dimension */
struct view view_lift(struct view v, int dim);                /* adds one of size 1 there */
struct view view_split(struct view v, int dim, int64_t n);    /* into [n, the rest] */
struct view view_swap(struct view v, int a, int b);

/* These need a dense view. */
struct view view_reshape(struct view v, struct shape shape);
struct view view_flat(struct view v);

static inline struct view view_rows(struct view v, int64_t first, int64_t n)
{
    return view_slice(v, 0, first, n);
}

static inline struct view view_columns(struct view v, int64_t first, int64_t n)
{
    return view_slice(v, v.rank - 1, first, n);
}

static inline struct view view_transpose(struct view v)
{
    return view_swap(v, v.rank - 2, v.rank - 1);
}

/* The same bits, as another type of that size. */
static inline struct view view_retype(struct view v, aclDataType type)
{
    v.type = type;
    return v;
}
