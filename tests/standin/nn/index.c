/* libopapi_nn.so: reading and writing by index. The vendor gives writes to one place no order; here the first
 * stays. */
#include "core/basic.h"

#include <inttypes.h>
#include <string.h>

struct indexing {
    const struct tensor *table, *index, *rows; /* rows: what is read from the table or written to it */
    int dim;
};

static bool in_range(struct op *op, int64_t index, int64_t low, int64_t size)
{
    return (index >= low && index < size) ||
           op_fault(op, "index %" PRId64 " is outside a dim of %" PRId64, index, size);
}

/* The first slice of `t` that is left when n dims from `dim` on are dropped, whether or not there is one. */
static struct tensor slice_of(const struct tensor *t, int dim, int n)
{
    struct tensor slice = *t;
    slice.rank = t->rank ? t->rank - n : 0;
    for (int i = dim; i < slice.rank; i++) {
        slice.dims[i] = t->dims[i + n];
        slice.strides[i] = t->strides[i + n];
    }
    return slice;
}

/* The offset of the i-th slice, counting through those n dims in row-major order. */
static int64_t slice_offset(const struct tensor *t, int dim, int n, int64_t i)
{
    int64_t offset = t->offset;
    for (int d = dim + n - 1; d > dim; i /= t->dims[d--])
        offset += i % t->dims[d] * t->strides[d];
    return n && t->rank ? offset + i * t->strides[dim] : offset;
}

/* Each group of `depth` indices names a slice of the table; the rows count them through `n_row_dims` dims. */
static bool move_slices(struct op *op, const struct indexing *a, int depth, int n_row_dims, bool writes)
{
    const int64_t *index = tensor_ints(op, a->index);
    struct tensor place = slice_of(a->table, a->dim, depth), row = slice_of(a->rows, a->dim, n_row_dims);
    for (int64_t i = tensor_count(a->index) / depth - 1; i >= 0; i--) {
        place.offset = a->table->offset;
        for (int d = 0; d < depth; d++) {
            if (!in_range(op, index[i * depth + d], 0, tensor_dim(a->table, a->dim + d)))
                return false;
            place.offset += index[i * depth + d] * a->table->strides[a->dim + d];
        }
        row.offset = slice_offset(a->rows, a->dim, n_row_dims, i);
        tensor_copy(writes ? &place : &row, writes ? &row : &place);
    }
    return true;
}

static bool run_index_select(struct op *op, const void *arguments)
{
    return move_slices(op, arguments, 1, 1, false);
}

static bool run_index_copy(struct op *op, const void *arguments)
{
    return move_slices(op, arguments, 1, 1, true);
}

static bool run_embedding(struct op *op, const void *arguments)
{
    const struct indexing *a = arguments;
    return move_slices(op, a, 1, a->index->rank, false);
}

static bool run_scatter(struct op *op, const void *arguments)
{
    const struct indexing *a = arguments;
    return move_slices(op, a, (int)tensor_dim(a->index, -1), a->index->rank - 1, true);
}

static int finish_along(struct op *op, int64_t dim, PHASE_ONE_RESULTS)
{
    struct indexing *a = op_arguments(op);
    a->dim = op_dim(op, a->table, dim);
    op_rank(op, a->index, 0, 1);
    struct tensor wanted = *a->table;
    wanted.dims[a->dim] = tensor_count(a->index);
    op_require(op, wanted.rank || tensor_count(a->index) == 1, "a tensor of no dims takes one index");
    op_same_shape(op, a->rows, &wanted);
    return op_finish(op, workspace_size, executor);
}

EXPORT int aclnnIndexSelectGetWorkspaceSize(const struct tensor *self, int64_t dim,
                                            const struct tensor *index, struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnIndexSelect", run_index_select, sizeof(struct indexing));
    struct indexing *a = op_arguments(op);
    a->table = op_input(op, "self", self, MOVABLE | WIDE_UNSIGNED);
    a->index = op_tensor(op, "index", index, INDICES, INPUT | DENSE);
    a->rows = op_tensor(op, "out", out, ONLY(a->table->type), OUTPUT | DENSE);
    return finish_along(op, dim, workspace_size, executor);
}
PHASE_TWO(aclnnIndexSelect)

EXPORT int aclnnInplaceIndexCopyGetWorkspaceSize(struct tensor *self, int64_t dim, const struct tensor *index,
                                                 const struct tensor *source, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnInplaceIndexCopy", run_index_copy, sizeof(struct indexing));
    struct indexing *a = op_arguments(op);
    a->table = op_tensor(op, "selfRef", self, MOVABLE | on_950(ONLY(U32) | ONLY(U64)), IN_PLACE);
    a->index = op_input(op, "index", index, INDICES);
    a->rows = op_input(op, "source", source, ONLY(a->table->type));
    return finish_along(op, dim, workspace_size, executor);
}
PHASE_TWO(aclnnInplaceIndexCopy)

/* The rows must have the first n_index_dims of the index, and then the table's dims from `depth` on. */
static int finish_joined(struct op *op, int n_index_dims, int depth, PHASE_ONE_RESULTS)
{
    const struct indexing *a = op_arguments(op);
    if (op_ok(op)) {
        int64_t dims[2 * MAX_RANK];
        memcpy(dims, a->index->dims, sizeof a->index->dims);
        memcpy(dims + n_index_dims, a->table->dims + depth, (size_t)(a->table->rank - depth) * sizeof *dims);
        op_shape(op, a->rows, n_index_dims + a->table->rank - depth, dims);
    }
    return op_finish(op, workspace_size, executor);
}

EXPORT int aclnnEmbeddingGetWorkspaceSize(const struct tensor *weight, const struct tensor *indices,
                                          const struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnEmbedding", run_embedding, sizeof(struct indexing));
    struct indexing *a = op_arguments(op);
    a->table = op_input(op, "weight", weight, MOVABLE);
    a->index = op_input(op, "indices", indices, INDICES);
    a->rows = op_output(op, "out", out, ONLY(a->table->type));
    op_rank(op, a->table, 2, 2);
    return finish_joined(op, a->index->rank, 1, workspace_size, executor);
}
PHASE_TWO(aclnnEmbedding)

EXPORT int aclnnScatterNdUpdateGetWorkspaceSize(struct tensor *var, const struct tensor *indices,
                                                const struct tensor *updates, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnScatterNdUpdate", run_scatter, sizeof(struct indexing));
    struct indexing *a = op_arguments(op);
    uint64_t types = FLOATS | ONLY(I64) | ONLY(I8) | ONLY(BOOL) | on_950(BYTE_FLOATS);
    a->table = op_tensor(op, "varRef", var, types, IN_PLACE | NO_COPY);
    a->index = op_input(op, "indices", indices, INDICES);
    a->rows = op_input(op, "updates", updates, ONLY(a->table->type));
    op_rank(op, a->table, 1, MAX_RANK);
    op_rank(op, a->index, 2, MAX_RANK);
    int64_t depth = tensor_dim(a->index, -1);
    op_require(op, depth >= 1 && depth <= a->table->rank && depth < MAX_RANK,
               "the last dim of indices must be 1 to 7, and at most the rank of varRef");
    /* A2 and A3 follow a stride in the first dim. Any other makes the vendor copy the whole. */
    struct tensor slice = slice_of(a->table, 0, 1);
    if (!tensor_is_dense(standin_chip() == CHIP_950 ? a->table : &slice))
        op_workspace(op, tensor_bytes(a->table));
    return finish_joined(op, a->index->rank - 1, (int)depth, workspace_size, executor);
}
PHASE_TWO(aclnnScatterNdUpdate)

static bool run_gather(struct op *op, const void *arguments)
{
    const struct indexing *a = arguments;
    const int64_t *index = tensor_ints(op, a->index);
    int64_t size = tensor_dim(a->table, a->dim), bytes = type_bits(a->table->type) / 8,
            n = tensor_count(a->index);
    unsigned char *gathered = op_scratch(op, (size_t)(n * bytes));
    /* Walks the table as the index is walked, but for the dim that the index supplies. */
    struct tensor walk = *a->table;
    memcpy(walk.dims, a->index->dims, sizeof walk.dims);
    walk.strides[a->dim] = 0;
    for (int64_t i = 0; i < n; i++) {
        if (!in_range(op, index[i], -size, size))
            return false;
        int64_t at =
            slice_offset(&walk, 0, walk.rank, i) + (index[i] + size) % size * a->table->strides[a->dim];
        memcpy(gathered + i * bytes, a->table->memory + at * bytes, (size_t)bytes);
    }
    struct tensor result = tensor_of(gathered, a->rows->type, a->rows->rank, a->rows->dims);
    tensor_copy(a->rows, &result);
    return true;
}

EXPORT int aclnnGatherGetWorkspaceSize(const struct tensor *self, int64_t dim, const struct tensor *index,
                                       struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnGather", run_gather, sizeof(struct indexing));
    struct indexing *a = op_arguments(op);
    op_chips(op, CHIP_A2 | CHIP_A3);
    a->table = op_input(op, "self", self, MOVABLE | WIDE_UNSIGNED);
    a->index = op_input(op, "index", index, INDICES);
    a->rows = op_output(op, "out", out, ONLY(a->table->type));
    a->dim = op_dim(op, a->table, dim);
    op_rank(op, a->index, a->table->rank, a->table->rank);
    op_same_shape(op, a->rows, a->index);
    for (int i = 0; i < a->table->rank; i++)
        op_require(op,
                   i == a->dim ? a->table->dims[i] || !tensor_count(a->index)
                               : a->index->dims[i] <= a->table->dims[i],
                   "dim %d of self is too short for index", i);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnGather)
