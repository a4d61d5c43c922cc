/* libopapi_nn.so: 16-bit activations times quantised weights. It leaves out the vendor's INT8 output, its
 * 64-bit scales and its weights packed in INT32 or FLOAT, which need operators that the stand-in lacks. */
#include "core/basic.h"

enum { BLOCK = 1 << 16, MX_GROUP = 32, MOST_16_BITS = 65535 };

struct weight_quant {
    const struct tensor *x, *weight, *scale, *offset, *bias, *y;
    int64_t group; /* rows of the weight that share a scale */
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* A block of the weight as floats, `height` x `width` in the order in which it is stored. */
struct block {
    float *values;
    const float *scales, *offsets; /* in the same order, one for each group */
    int64_t height, width, group;
    bool transposed;
};

WIDE static void dequantise(const struct block *b)
{
    int64_t n_groups = (b->width + b->group - 1) / b->group;
    for (int64_t row = 0; row < b->height; row++) {
        float *w = b->values + row * b->width;
        if (!b->transposed) {
            int64_t n = b->width, at = row / b->group * n;
            if (b->offsets)
                EACH(w[i] += b->offsets[at + i]);
            EACH(w[i] *= b->scales[at + i]);
        }
        for (int64_t g = 0; b->transposed && g < n_groups; g++, w += b->group) {
            int64_t n = least(b->group, b->width - g * b->group);
            float scale = b->scales[row * n_groups + g],
                  offset = b->offsets ? b->offsets[row * n_groups + g] : 0;
            EACH(w[i] = (w[i] + offset) * scale);
        }
    }
}

/* Reads columns [start, start + n) of a tensor that broadcasts to [n_rows, n_columns]. */
static const float *read_columns(const struct tensor *t, int64_t n_rows, int64_t n_columns, int64_t start,
                                 int64_t n, bool transposed, float *out)
{
    if (!t)
        return NULL;
    struct tensor view = tensor_broadcast(t, DIMS(n_rows, n_columns));
    view = tensor_narrow(&view, 1, start, n);
    if (transposed)
        view = tensor_swap(&view, 0, 1);
    tensor_read(&view, out);
    return out;
}

static bool run_weight_quant(struct op *op, const void *arguments)
{
    const struct weight_quant *a = arguments;
    int64_t m = a->x->dims[0], k = a->weight->dims[0], n = a->weight->dims[1],
            n_groups = (k + a->group - 1) / a->group;
    struct block b = {.group = a->group, .transposed = !tensor_is_dense(a->weight)};
    int64_t step = least(n, BLOCK / k / 16 * 16 + (b.transposed ? 16 : 128));
    const float *x = tensor_floats(op, a->x), *bias = a->bias ? tensor_floats(op, a->bias) : NULL;
    float *scales = op_scratch(op, (size_t)(2 * n_groups * step) * sizeof(float));
    float *y = op_scratch(op, (size_t)(m * step) * sizeof(float));
    b.values = op_scratch(op, (size_t)(k * step) * sizeof(float));
    for (int64_t column = 0; column < n; column += step) {
        int64_t width = least(step, n - column);
        read_columns(a->weight, k, n, column, width, b.transposed, b.values);
        b.scales = read_columns(a->scale, n_groups, n, column, width, b.transposed, scales);
        b.offsets =
            read_columns(a->offset, n_groups, n, column, width, b.transposed, scales + n_groups * step);
        b.height = b.transposed ? width : k;
        b.width = b.transposed ? k : width;
        dequantise(&b);
        values_round(a->x->type, b.values, k * width);
        matrix_product(x, b.values, b.transposed ? 1 : width, b.transposed ? k : 1, y, m, width, k);
        for (int64_t i = 0; bias && i < m * width; i++)
            y[i] += bias[column + i % width];
        struct tensor place = tensor_narrow(a->y, 1, column, width);
        tensor_write(&place, y);
    }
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
    const struct tensor *all[] = {a->x, a->weight, a->scale, a->offset};
    bool transposed = !tensor_is_dense(a->weight), is_950 = standin_chip() == CHIP_950;
    for (size_t i = 0; i < COUNT(all) && all[i]; i++) {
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
    bool by_group = (a->group == 64 || a->group == 128) && a->group < k && k % a->group == 0 && n % 64 == 0 &&
                    a->weight->type == I4 && !transposed && tensor_is_dense(a->x);
    op_require(op, !tensor_is_nz(a->weight) || by_column || by_group,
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
