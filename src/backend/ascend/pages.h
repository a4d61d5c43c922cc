/* Paged caches and state slots on the device.
 *
 * SparseFlashAttention wants a latent's 512 channels and the 64 shared ones in two dense pools. So a BF16
 * cache whose rows are that wide is kept as two planes, and every use of a paged tensor goes through here.
 *
 * An INT8 cache has the CPU's form. Rows are quantised as they are written, and widened once they have been
 * gathered, so no more than a tile of them is ever wide. */
#pragma once

#include "backend/ascend/plan.h"

enum { LATENT_WIDTH = 512, SHARED_WIDTH = 64 };

/* The width of the first plane of a new cache, or 0 if it has just one. */
int pages_first_width(enum dtype type, size_t width);

/* A tensor's whole rows, even if it is a view of some columns. Any tensor that is not a cache is one plane,
 * and just itself. */
struct planes {
    int count;
    struct view list[2];
};

struct planes planes_of(const struct npu_call *c, struct tensor t);

/* The type in which cached rows are multiplied, however they are kept. */
static inline aclDataType pages_working_type(const struct npu_call *c)
{
    return c->device->device.options.precision == PRECISION_EXACT ? ACL_FLOAT : ACL_BF16;
}

/* Whole rows of a cache, dense and in that type: [the indices' shape, width]. With a `unit` of a page, they
 * count pages, and the result is [rows, width]. */
struct view pages_read(struct npu_call *c, struct tensor cache, struct view indices, int unit);

/* The same, before the values are multiplied by their scales. */
struct unscaled {
    struct view values, scales; /* the second has a column for each run; or it is no view */
};

struct unscaled pages_read_unscaled(struct npu_call *c, struct tensor cache, struct view indices, int unit);

/* The columns of such rows that a tensor stands for. */
struct view pages_columns(const struct npu_call *c, struct view rows, struct tensor cache);

/* Stores the rows that this rank has. Their columns are x's, and then those of `more`, which is optional. */
void pages_write(struct npu_call *c, struct tensor cache, struct host_batch b, struct view x,
                 struct view more);

/* The cache's rows for selected places [rows, n], which are those of the batch's rows from `first_row` on.
 * Where the selection has -1, it gives some row that exists. */
struct view pages_find(struct npu_call *c, struct host_batch b, int64_t first_row, struct view selection);

/* The states before the rows of some sequences, and storing those after them. */
struct view states_read(struct npu_call *c, struct tensor state, struct host_batch b, struct share sequences);
void states_write(struct npu_call *c, struct tensor state, struct host_batch b, struct share sequences,
                  struct view x);
