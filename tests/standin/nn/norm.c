/* libopapi_nn.so: RmsNorm and LayerNorm. */
#include "core/basic.h"

#include <math.h>

struct norm {
    const struct tensor *x, *weight, *bias, *y, *mean, *rstd;
    int64_t width;
    float epsilon;
    bool centres;
};

WIDE static void normalise(const struct norm *a, const float *x, const float *weight, const float *bias,
                           float *y, float *mean, float *rstd)
{
    int64_t n = a->width;
    float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < (a->centres ? n : 0); i++)
        sum += x[i];
    float centre = *mean = sum / (float)n;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < n; i++)
        squares += (x[i] - centre) * (x[i] - centre);
    float scale = *rstd = 1 / sqrtf(squares / (float)n + a->epsilon);
    EACH(y[i] = (x[i] - centre) * scale);
    if (weight)
        EACH(y[i] *= weight[i]);
    if (bias)
        EACH(y[i] += bias[i]);
}

static bool run_norm(struct op *op, const void *arguments)
{
    const struct norm *a = arguments;
    if (!a->width)
        return true;
    int64_t n_rows = tensor_count(a->x) / a->width;
    const float *x = tensor_floats(op, a->x), *weight = a->weight ? tensor_floats(op, a->weight) : NULL;
    const float *bias = a->bias ? tensor_floats(op, a->bias) : NULL;
    float *y = result_begin(op, a->y), *mean = op_scratch(op, 2 * (size_t)n_rows * sizeof *mean),
          *rstd = mean + n_rows;
    for (int64_t row = 0; row < n_rows; row++)
        normalise(a, x + row * a->width, weight, bias, y + row * a->width, mean + row, rstd + row);
    result_end(a->y, y, a->y->type);
    if (a->mean)
        tensor_write(a->mean, mean);
    if (a->rstd)
        tensor_write(a->rstd, rstd);
    return true;
}

/* The last `rank` dims are normalised. */
static int finish_norm(struct op *op, size_t rank, const int64_t *dims, double epsilon, PHASE_ONE_RESULTS)
{
    struct norm *a = op_arguments(op);
    a->epsilon = (float)epsilon;
    a->width = 1;
    if (op_require(op, rank >= 1 && rank <= (size_t)a->x->rank, "it must normalise 1 to %d dims",
                   a->x->rank)) {
        struct tensor whole = *a->x, statistics = *a->x;
        for (size_t i = 0, at = (size_t)a->x->rank - rank; i < rank; i++, at++) {
            op_require(op, dims[i] >= 0, "a normalised dim is negative");
            a->width *= whole.dims[at];
            whole.dims[at] = dims[i];
            statistics.dims[at] = 1;
        }
        op_same_shape(op, a->x, &whole);
        op_shape(op, a->weight, (int)rank, dims);
        op_shape(op, a->bias, (int)rank, dims);
        op_same_shape(op, a->y, a->x);
        op_same_shape(op, a->mean, &statistics);
        op_same_shape(op, a->rstd, &statistics);
    }
    op_workspace(op, tensor_bytes(a->x) / 4 + 1);
    return op_finish(op, workspace_size, executor);
}

EXPORT int aclnnRmsNormGetWorkspaceSize(const struct tensor *x, const struct tensor *gamma, double epsilon,
                                        const struct tensor *y, const struct tensor *rstd, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnRmsNorm", run_norm, sizeof(struct norm));
    struct norm *a = op_arguments(op);
    a->x = op_input(op, "x", x, FLOATS);
    a->weight = op_tensor(op, "gamma", gamma, ONLY(a->x->type) | ONLY(F32), INPUT | NOT_EMPTY);
    a->y = op_output(op, "yOut", y, ONLY(a->x->type));
    a->rstd = op_output(op, "rstdOut", rstd, ONLY(F32));
    return finish_norm(op, (size_t)a->weight->rank, a->weight->dims, epsilon, workspace_size, executor);
}
PHASE_TWO(aclnnRmsNorm)

EXPORT int aclnnLayerNormGetWorkspaceSize(const struct tensor *input, const struct int_array *shape,
                                          const struct tensor *weight, const struct tensor *bias,
                                          double epsilon, struct tensor *out, struct tensor *mean,
                                          struct tensor *rstd, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnLayerNorm", run_norm, sizeof(struct norm));
    struct norm *a = op_arguments(op);
    a->centres = true;
    a->x = op_input(op, "input", input, FLOATS);
    uint64_t own = ONLY(a->x->type);
    a->weight = op_optional(op, "weightOptional", weight, own | ONLY(F32));
    a->bias = op_optional(op, "biasOptional", bias, a->weight ? ONLY(a->weight->type) : own | ONLY(F32));
    a->y = op_output(op, "out", out, own);
    a->mean = op_tensor(op, "meanOutOptional", mean, own, OUTPUT | OPTIONAL);
    a->rstd = op_tensor(op, "rstdOutOptional", rstd, own, OUTPUT | OPTIONAL);
    struct int_array dims = op_ints(op, "normalizedShape", shape, INPUT);
    return finish_norm(op, dims.n, dims.items, epsilon, workspace_size, executor);
}
PHASE_TWO(aclnnLayerNorm)
