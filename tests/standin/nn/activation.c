/* libopapi_nn.so: activations. */
#include "core/basic.h"

#include <math.h>

static int64_t positive_part(int64_t x)
{
    return x < 0 ? 0 : x;
}

static float softplus(float x, float beta, float threshold)
{
    return beta * x > threshold ? x : log1pf(expf(beta * x)) / beta;
}

static float gelu_by_tanh(float x)
{
    return 0.5F * x * (1 + tanhf((float)(M_2_SQRTPI * M_SQRT1_2) * (x + 0.044715F * x * x * x)));
}

UNARY(aclnnSigmoid, 1 / (1 + expf(-x[i])), .in = FLOATS, .out = FLOATS)
UNARY(aclnnSilu, x[i] / (1 + expf(-x[i])), .in = FLOATS)
UNARY(aclnnRelu, x[i] < 0 ? 0 : x[i], .in = FLOATS | ONLY(I8) | INDICES, .integer = positive_part)
UNARY_FUNCTION(softplus_floats, softplus(x[i], parameters[0], parameters[1]))
UNARY_FUNCTION(gelu_floats,
               parameters[0] != 0 ? gelu_by_tanh(x[i]) : 0.5F * x[i] * erfcf(-x[i] * (float)M_SQRT1_2))

EXPORT int aclnnSoftplusGetWorkspaceSize(const struct tensor *self, const struct scalar *beta,
                                         const struct scalar *threshold, struct tensor *out,
                                         PHASE_ONE_RESULTS)
{
    static const struct unary unary = {"aclnnSoftplus", softplus_floats, .in = FLOATS, .out = FLOATS,
                                       .not_on_950 = true};
    struct op *op = unary_begin(&unary, self, out);
    unary_parameters(op)[0] = (float)op_scalar(op, "beta", beta).real;
    unary_parameters(op)[1] = (float)op_scalar(op, "threshold", threshold).real;
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnSoftplus)

EXPORT int aclnnGeluV2GetWorkspaceSize(const struct tensor *x, int64_t approximate, struct tensor *y,
                                       PHASE_ONE_RESULTS)
{
    static const struct unary unary = {"aclnnGeluV2", gelu_floats, .in = FLOATS};
    struct op *op = unary_begin(&unary, x, y);
    op_require(op, approximate == 0 || approximate == 1, "approximate must be 0 or 1");
    unary_parameters(op)[0] = (float)approximate;
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnGeluV2)

struct softmax {
    const struct tensor *self, *out;
    int dim;
};

WIDE static void softmax_row(const float *x, float *y, int64_t n)
{
    float top = -INFINITY;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < n; i++)
        top = x[i] > top ? x[i] : top;
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += y[i] = expf(x[i] - top);
    float scale = (float)(1 / sum);
    EACH(y[i] *= scale);
}

static bool run_softmax(struct op *op, const void *arguments)
{
    const struct softmax *a = arguments;
    struct tensor self = tensor_dim_last(a->self, a->dim), out = tensor_dim_last(a->out, a->dim);
    const float *x = tensor_floats(op, &self);
    float *y = result_begin(op, &out);
    for (int64_t at = 0, n = tensor_count(&self), width = tensor_dim(&self, -1); at < n; at += width)
        softmax_row(x + at, y + at, width);
    result_end(&out, y, self.type);
    return true;
}

EXPORT int aclnnSoftmaxGetWorkspaceSize(const struct tensor *self, int64_t dim, struct tensor *out,
                                        PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnSoftmax", run_softmax, sizeof(struct softmax));
    struct softmax *a = op_arguments(op);
    a->self = op_input(op, "self", self, FLOATS);
    a->out = op_output(op, "out", out, FLOATS);
    a->dim = op_dim(op, a->self, dim);
    op_same_shape(op, a->out, a->self);
    op_workspace(op, tensor_bytes(a->self) / 4 + 1);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnSoftmax)
