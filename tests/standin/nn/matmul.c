/* libopapi_nn.so: products of float matrices. */
#include "core/basic.h"

#include <inttypes.h>

enum { KEEP_TYPE, ALLOW_LOWER, USE_FP16, USE_HF32, USE_FP32_ADD, MOST_DIMS = 6 };

struct matmul {
    const struct tensor *self, *other, *out;
    enum type type;
    int math;
};

/* Whether the cube unit takes its inputs in less precision than they have. */
static bool lowers(const struct matmul *a)
{
    return a->type == F32 && a->math != KEEP_TYPE && a->math != USE_FP32_ADD;
}

static float *lowered(struct op *op, const struct matmul *a, const struct tensor *t)
{
    float *values = tensor_floats_copy(op, t);
    int64_t n = tensor_count(t);
    if (a->math == USE_FP16) {
        values_round(F16, values, n);
    } else {
        uint32_t *bits = (uint32_t *)values; /* HF32 has FP32's exponent and FP16's mantissa */
        EACH(bits[i] = (bits[i] & 0x7f800000) == 0x7f800000 ? bits[i] : (bits[i] + 0x1000) & ~0x1fffU);
    }
    return values;
}

/* A vector becomes a row on the left and a column on the right. */
static struct tensor as_matrices(const struct tensor *t, bool on_left)
{
    if (t->rank > 1)
        return *t;
    struct tensor row = tensor_broadcast(t, DIMS(1, t->dims[0]));
    return on_left ? row : tensor_swap(&row, 0, 1);
}

/* Writes the batch dims that both broadcast to, and returns their number, or -1 if they do not. */
static int batch_dims(const struct tensor *left, const struct tensor *right, int64_t *dims)
{
    int rank = left->rank > right->rank ? left->rank : right->rank;
    for (int i = 0; i < rank - 2; i++) {
        int64_t a = tensor_dim(left, i - rank), b = tensor_dim(right, i - rank);
        if (a != b && a != 1 && b != 1)
            return -1;
        dims[i] = a == 1 ? b : a;
    }
    return rank - 2;
}

/* How far from its first matrix the i-th of the batch lies. */
static int64_t batch_offset(const struct tensor *t, const int64_t *dims, int rank, int64_t i)
{
    int64_t offset = 0;
    for (int dim = rank - 1, own = t->rank - 3; dim >= 0 && own >= 0; i /= dims[dim--], own--)
        offset += t->dims[own] == 1 ? 0 : i % dims[dim] * t->strides[own];
    return offset;
}

static bool run_matmul(struct op *op, const void *arguments)
{
    const struct matmul *a = arguments;
    struct tensor left = as_matrices(a->self, true), right = as_matrices(a->other, false);
    const float *x = lowers(a) ? lowered(op, a, &left) : tensor_floats(op, &left);
    left = tensor_of((void *)x, F32, left.rank, left.dims);
    if (lowers(a))
        right = tensor_of(lowered(op, a, &right), F32, right.rank, right.dims);
    int64_t dims[MAX_RANK], n = tensor_dim(&right, -1), n_rows = tensor_count(a->out) / n;
    int64_t m = right.rank == 2 ? n_rows : tensor_dim(&left, -2);
    int rank = batch_dims(&left, &right, dims);
    struct tensor matrix = right;
    while (matrix.rank > 2)
        matrix = tensor_select(&matrix, 0, 0);
    float *y = result_begin(op, a->out);
    for (int64_t i = 0; i < n_rows / m; i++) {
        matrix.offset = right.offset + batch_offset(&right, dims, rank, i);
        tensor_product(x + batch_offset(&left, dims, rank, i), &matrix, y + i * m * n, m);
    }
    /* The sums are FP32, and an FP32 output gets them whole. */
    result_end(a->out, y, a->out->type == F32 ? F32 : a->type);
    return true;
}

static void check_shapes(struct op *op, const struct matmul *a)
{
    struct tensor left = as_matrices(a->self, true), right = as_matrices(a->other, false);
    op_require(op, tensor_dim(&left, -1) == tensor_dim(&right, -2),
               "k is %" PRId64 " in self and %" PRId64 " in mat2", tensor_dim(&left, -1),
               tensor_dim(&right, -2));
    int64_t dims[MAX_RANK];
    int rank = batch_dims(&left, &right, dims);
    if (rank < 0) {
        op_require(op, false, "the batch dims of self and mat2 do not broadcast");
        return;
    }
    if (a->self->rank > 1)
        dims[rank++] = tensor_dim(&left, -2);
    if (a->other->rank > 1)
        dims[rank++] = tensor_dim(&right, -1);
    op_shape(op, a->out, rank, dims);
}

static int64_t copied_bytes(const struct tensor *t)
{
    return tensor_is_dense(t) || tensor_is_transposed(t) ? 0 : tensor_bytes(t);
}

struct form {
    const char *name;
    int least_rank, most_rank;
    unsigned other_role;
};

static struct op *begin_matmul(struct form form, const struct tensor *self, const struct tensor *other,
                               const struct tensor *out, int math)
{
    struct op *op = op_begin(form.name, run_matmul, sizeof(struct matmul));
    struct matmul *a = op_arguments(op);
    a->self = op_tensor(op, "self", self, FLOATS, INPUT | NO_COPY);
    a->other = op_tensor(op, "mat2", other, FLOATS, INPUT | NO_COPY | form.other_role);
    a->out = op_tensor(op, "out", out, FLOATS, OUTPUT | DENSE);
    a->type = promote(a->self->type, a->other->type);
    a->math = math;
    op_rank(op, a->self, form.least_rank, form.most_rank);
    if (op_rank(op, a->other, form.least_rank, form.most_rank))
        check_shapes(op, a);
    op_require(op, standin_chip() == CHIP_950 || (a->self->type == BF16) == (a->other->type == BF16),
               "this chip does not multiply BF16 with another type");
    op_require(op, math >= KEEP_TYPE && math <= USE_FP32_ADD, "there is no cubeMathType %d", math);
    op_require(op, math != KEEP_TYPE || a->self->type != F32 || a->out->type != F16,
               "cubeMathType 0 does not turn FLOAT into FLOAT16");
    op_workspace(op, copied_bytes(a->self) + copied_bytes(a->other));
    op_workspace(op, tensor_bytes(a->self) / 2 + tensor_bytes(a->other) / 64 + tensor_bytes(a->out) / 2 + 1);
    return op;
}

static int finish_strictly(struct op *op, PHASE_ONE_RESULTS)
{
    const struct matmul *a = op_arguments(op);
    op_require(op, !(a->math == USE_FP16 && a->type == BF16) && !(a->math == USE_HF32 && a->type != F32),
               "cubeMathType %d is not for %s", a->math, type_name(a->type));
    return op_finish(op, workspace_size, executor);
}

EXPORT int aclnnMatmulGetWorkspaceSize(const struct tensor *self, const struct tensor *other,
                                       struct tensor *out, int8_t math, PHASE_ONE_RESULTS)
{
    struct op *op = begin_matmul((struct form){"aclnnMatmul", 1, MOST_DIMS, 0}, self, other, out, math);
    return finish_strictly(op, workspace_size, executor);
}
PHASE_TWO(aclnnMatmul)

EXPORT int aclnnBatchMatMulGetWorkspaceSize(const struct tensor *self, const struct tensor *other,
                                            struct tensor *out, int8_t math, PHASE_ONE_RESULTS)
{
    struct op *op = begin_matmul((struct form){"aclnnBatchMatMul", 3, 3, 0}, self, other, out, math);
    op_require(op, math != USE_FP32_ADD, "it has no cubeMathType 4");
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnBatchMatMul)

EXPORT int aclnnMatmulWeightNzGetWorkspaceSize(const struct tensor *self, const struct tensor *other,
                                               struct tensor *out, int8_t math, PHASE_ONE_RESULTS)
{
    struct op *op =
        begin_matmul((struct form){"aclnnMatmulWeightNz", 2, 2, MUST_BE_NZ}, self, other, out, math);
    const struct matmul *a = op_arguments(op);
    op_require(op, a->other->dims[0] > 1 && a->other->dims[1] > 1, "k and n must be more than 1");
    op_require(op, a->other->nz_c0 * type_bits(a->other->type) == 256,
               "the tiles of mat2 must be 32 bytes wide");
    op_require(op, standin_chip() != CHIP_950 || (a->type != F32 && (math == KEEP_TYPE || math == USE_FP16)),
               "the 950 takes one 16-bit type, and cubeMathType 0 or 2");
    return finish_strictly(op, workspace_size, executor);
}
PHASE_TWO(aclnnMatmulWeightNz)
