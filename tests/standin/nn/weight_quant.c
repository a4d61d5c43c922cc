/* libopapi_nn.so: 16-bit activations times quantised weights. It leaves out the vendor's INT8 output, its
 * 64-bit scales and its weights packed in INT32 or FLOAT, which need operators that the stand-in lacks. */
#include "core/basic.h"

#include <string.h>

enum { SLAB = 32 /* divides every group */, MX_GROUP = 32, MOST_16_BITS = 65535 };

struct weight_quant {
    const struct tensor *x, *weight, *scale, *offset, *bias, *y;
    int64_t group; /* rows of the weight that share a scale */
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* The scales or the offsets as [groups, n]; zeros if there are none. */
static struct tensor by_group(const struct weight_quant *a, const struct tensor *t)
{
    static float zero;
    struct tensor none = tensor_of(&zero, F32, 0, NULL);
    return tensor_broadcast(t ? t : &none,
                            DIMS((a->weight->dims[0] + a->group - 1) / a->group, a->weight->dims[1]));
}

/* For a weight that is stored row by row: a few rows of one group at a time, summed into y. */
WIDE static void multiply_by_rows(struct op *op, const struct weight_quant *a, float *y)
{
    int64_t m = a->x->dims[0], k = a->weight->dims[0], n = a->weight->dims[1];
    struct tensor scale = by_group(a, a->scale), offset = by_group(a, a->offset);
    float *scales = op_scratch(op, (size_t)((2 + SLAB + m) * n + m * SLAB) * sizeof(float)),
          *offsets = scales + n;
    float *w = offsets + n, *part = w + SLAB * n, *x = part + m * n;
    memset(y, 0, (size_t)(m * n) * sizeof *y);
    for (int64_t start = 0; start < k; start += SLAB) {
        int64_t depth = least(SLAB, k - start);
        tensor_read_run(&scale, start / a->group * scale.strides[0], scale.strides[1], n, scales);
        tensor_read_run(&offset, start / a->group * offset.strides[0], offset.strides[1], n, offsets);
        for (int64_t p = 0; p < depth; p++) {
            float *row = w + p * n;
            tensor_read_run(a->weight, (start + p) * n, 1, n, row);
            EACH(row[i] = (row[i] + offsets[i]) * scales[i]);
            values_round(a->x->type, row, n);
        }
        struct tensor columns = tensor_narrow(a->x, 1, start, depth);
        tensor_read(&columns, x);
        matrix_product(x, w, n, 1, part, m, n, depth);
        for (int64_t i = 0; i < m * n; i++)
            y[i] += part[i];
    }
}

/* For a transposed weight: a few whole columns at a time. */
WIDE static void multiply_by_columns(struct op *op, const struct weight_quant *a, float *y)
{
    int64_t m = a->x->dims[0], k = a->weight->dims[0], n_columns = a->weight->dims[1];
    struct tensor scale = by_group(a, a->scale), offset = by_group(a, a->offset);
    int64_t n_groups = scale.dims[0];
    float *scales = op_scratch(op, (size_t)(2 * n_groups + SLAB * (k + m)) * sizeof(float));
    float *offsets = scales + n_groups, *w = offsets + n_groups, *part = w + SLAB * k;
    const float *x = tensor_floats(op, a->x);
    for (int64_t start = 0; start < n_columns; start += SLAB) {
        int64_t width = least(SLAB, n_columns - start);
        for (int64_t j = 0; j < width; j++) {
            tensor_read_run(&scale, (start + j) * scale.strides[1], scale.strides[0], n_groups, scales);
            tensor_read_run(&offset, (start + j) * offset.strides[1], offset.strides[0], n_groups, offsets);
            tensor_read_run(a->weight, (start + j) * k, 1, k, w + j * k);
            for (int64_t g = 0; g < n_groups; g++) {
                int64_t n = least(a->group, k - g * a->group);
                float *group = w + j * k + g * a->group, shift = offsets[g], factor = scales[g];
                EACH(group[i] = (group[i] + shift) * factor);
            }
            values_round(a->x->type, w + j * k, k);
        }
        matrix_product(x, w, 1, k, part, m, width, k);
        for (int64_t row = 0; row < m; row++)
            memcpy(y + row * n_columns + start, part + row * width, (size_t)width * sizeof *y);
    }
}

/* The weight is rounded to the type of x once it is scaled, because the cube unit multiplies in that type. */
static bool run_weight_quant(struct op *op, const void *arguments)
{
    const struct weight_quant *a = arguments;
    float *y = result_begin(op, a->y);
    if (tensor_is_dense(a->weight))
        multiply_by_rows(op, a, y);
    else
        multiply_by_columns(op, a, y);
    const float *bias = a->bias ? tensor_floats(op, a->bias) : NULL;
    for (int64_t row = 0, n = a->y->dims[1]; bias && row < a->y->dims[0]; row++)
        EACH(y[row * n + i] += bias[i]);
    result_end(a->y, y, a->y->type);
    return true;
}

static bool is_row(const struct tensor *t, int64_t n)
{
    return tensor_dim(t, -1) == n && tensor_dim(t, -2) == 1;
}

static void check_groups(struct op *op, struct weight_quant *a, int group)
{
    int64_t k = a->weight->dims[0], n = a->weight->dims[1];
    bool is_mx = a->weight->type == F4_E2M1;
    if (is_mx)
        op_require(op, group == MX_GROUP, "antiquantGroupSize must be 32 for FP4");
    else
        op_require(op, !group || (group >= 32 && group < k && group % 32 == 0),
                   "antiquantGroupSize is %d; it must be 0, or a multiple of 32 below k", group);
    if (!op_ok(op))
        return;
    a->group = group ? group : k;
    if (group)
        op_shape(op, a->scale, DIMS((k + group - 1) / group, n));
    else
        op_require(op, is_row(a->scale, n) || is_row(a->scale, 1),
                   "antiquantScale must hold 1 value, or a row of n");
    op_require(op, a->weight->type != F8_E4M3 || (!group && is_row(a->scale, n)),
               "FP8 takes a scale for each column");
    op_require(op, !a->offset || !type_is_float(a->weight->type),
               "float weights take no antiquantOffsetOptional");
    op_same_shape(op, a->offset, a->scale);
}

static void check_layouts(struct op *op, const struct weight_quant *a)
{
    const struct tensor *all[] = {a->x, a->weight, a->scale, a->offset, NULL};
    bool transposed = !tensor_is_dense(a->weight), is_950 = standin_chip() == CHIP_950;
    for (size_t i = 0; all[i]; i++) {
        op_require(op, tensor_is_dense(all[i]) || tensor_is_transposed(all[i]),
                   "%s must be contiguous or transposed", all[i]->name);
        if (is_950 && i >= 2 && all[i]->rank == 2)
            op_require(op, transposed ? tensor_is_transposed(all[i]) : tensor_is_dense(all[i]),
                       "%s must be transposed exactly if weight is", all[i]->name);
    }
    int64_t m = a->x->dims[0], k = a->weight->dims[0], n = a->weight->dims[1];
    op_require(op, type_bits(a->weight->type) == 8 || (transposed ? k : n) % 2 == 0,
               "a 4-bit weight's inner dim must be even");
    if (is_950)
        op_require(op, tensor_is_dense(a->x) && !tensor_is_nz(a->weight),
                   "the 950 takes a contiguous x and an ND weight");
    else
        op_require(op, k <= MOST_16_BITS && n <= MOST_16_BITS && (m <= MOST_16_BITS || tensor_is_dense(a->x)),
                   "k, n, and the m of a transposed x may be 65535 at most");
    bool by_column = a->group == k && is_row(a->scale, n) && (a->weight->type == I8 || transposed);
    bool in_groups = (a->group == 64 || a->group == 128) && a->group < k && k % a->group == 0 &&
                     n % 64 == 0 && a->weight->type == I4 && !transposed && tensor_is_dense(a->x);
    op_require(op, !tensor_is_nz(a->weight) || by_column || in_groups,
               "an NZ weight needs a scale for each column, or INT4 in whole groups of 64 or 128");
}

EXPORT int aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(
    const struct tensor *x, const struct tensor *weight, const struct tensor *scale,
    const struct tensor *offset, const struct tensor *out_scale, const struct tensor *out_offset,
    const struct tensor *bias, int group, const struct tensor *y, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnWeightQuantBatchMatmulV2", run_weight_quant, sizeof(struct weight_quant));
    struct weight_quant *a = op_arguments(op);
    a->x = op_tensor(op, "x", x, HALVES, INPUT | NOT_EMPTY | NO_COPY);
    a->weight = op_tensor(op, "weight", weight, ONLY(I8) | ONLY(I4) | on_950(ONLY(F8_E4M3) | ONLY(F4_E2M1)),
                          INPUT | NOT_EMPTY | NO_COPY | MAY_BE_NZ);
    uint64_t own = ONLY(a->x->type), bias_types = a->x->type == BF16 ? ONLY(F32) | on_950(own) : own;
    a->scale = op_tensor(op, "antiquantScale", scale, a->weight->type == F4_E2M1 ? ONLY(F8_E8M0) : own,
                         INPUT | NO_COPY);
    a->offset = op_tensor(op, "antiquantOffsetOptional", offset, own, INPUT | OPTIONAL | NO_COPY);
    op_require(op, !out_scale && !out_offset, "quantScaleOptional and quantOffsetOptional must be NULL");
    op_optional(op, "quantScaleOptional", NULL, 0);
    op_optional(op, "quantOffsetOptional", NULL, 0);
    a->bias = op_tensor(op, "biasOptional", bias, type_is_float(a->weight->type) ? own : bias_types,
                        INPUT | OPTIONAL | DENSE);
    a->y = op_tensor(op, "y", y, own, OUTPUT | DENSE);
    op_rank(op, a->x, 2, 2);
    op_rank(op, a->scale, 1, 2);
    op_rank(op, a->bias, 1, 2);
    op_shape(op, a->weight, DIMS(a->x->dims[1], -1));
    op_shape(op, a->y, DIMS(a->x->dims[0], a->weight->dims[1]));
    op_require(op, !a->bias || is_row(a->bias, a->weight->dims[1]), "biasOptional must be a row of n");
    check_groups(op, a, group);
    if (op_ok(op))
        check_layouts(op, a);
    op_workspace(op, tensor_bytes(a->x) + tensor_bytes(a->weight) / 16 + tensor_bytes(a->y));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnWeightQuantBatchMatmulV2)
