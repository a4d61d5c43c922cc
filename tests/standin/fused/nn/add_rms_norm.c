/* AddRmsNorm: x = x1 + x2, and y = RmsNorm(x). */
#include "standin.h"

#include <math.h>

struct add_rms_norm {
    const struct tensor *x1, *x2, *gamma, *y, *rstd, *x;
    double epsilon;
};

static bool run(struct op *op, const void *arguments)
{
    const struct add_rms_norm *a = arguments;
    int64_t n = tensor_count(a->x1), width = tensor_count(a->gamma);
    if (n == 0)
        return true;
    float *sum = tensor_floats_copy(op, a->x1), *y = tensor_floats_copy(op, a->x2);
    float *rstd = op_scratch(op, n / width * sizeof *rstd);
    const float *gamma = tensor_floats(op, a->gamma);
    for (int64_t row = 0; row < n / width; row++) {
        float *s = sum + row * width, *out = y + row * width;
        double squares = 0;
        for (int64_t i = 0; i < width; i++) {
            s[i] += out[i];
            squares += (double)s[i] * s[i];
        }
        rstd[row] = 1 / sqrt(squares / width + a->epsilon);
        for (int64_t i = 0; i < width; i++)
            out[i] = s[i] * rstd[row] * gamma[i];
    }
    tensor_write(a->y, y);
    if (a->rstd)
        tensor_write(a->rstd, rstd);
    if (a->x)
        tensor_write(a->x, sum);
    return true;
}

static void check_with_rstd(struct op *op, const struct add_rms_norm *a)
{
    if (!a->x)
        op_refuse(op, ERR_NULL, "xOut is NULL, but rstdOut is not");
    if (!op_rank(op, a->gamma, 1, a->x1->rank))
        return;
    int kept = a->x1->rank - a->gamma->rank;
    int64_t dims[MAX_RANK] = {0};
    for (int d = 0; d < a->x1->rank; d++)
        dims[d] = d < kept ? a->x1->dims[d] : 1;
    op_shape(op, a->gamma, a->gamma->rank, a->x1->dims + kept);
    op_shape(op, a->rstd, a->x1->rank, dims);
}

EXPORT int aclnnAddRmsNormGetWorkspaceSize(const struct tensor *x1, const struct tensor *x2,
                                           const struct tensor *gamma, double epsilon, const struct tensor *y,
                                           const struct tensor *rstd, const struct tensor *x,
                                           PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnAddRmsNorm", run, sizeof(struct add_rms_norm));
    struct add_rms_norm *a = op_arguments(op);
    a->x1 = op_input(op, "x1", x1, FLOATS);
    uint64_t same = ONLY(a->x1->type);
    a->x2 = op_input(op, "x2", x2, same);
    a->gamma = op_input(op, "gamma", gamma, same);
    a->y = op_tensor(op, "yOut", y, same, OUTPUT | MAY_ALIAS);
    a->rstd = op_tensor(op, "rstdOut", rstd, ONLY(F32), OUTPUT | OPTIONAL);
    a->x = op_tensor(op, "xOut", x, same, OUTPUT | OPTIONAL | MAY_ALIAS);
    a->epsilon = epsilon;
    op_require(op, epsilon >= 0, "epsilon is %g, below 0", epsilon);
    op_rank(op, a->x1, 1, MAX_RANK);
    op_same_shape(op, a->x2, a->x1);
    op_same_shape(op, a->y, a->x1);
    op_same_shape(op, a->x, a->x1);
    op_require(op,
               !a->x || a->x->address != a->y->address || a->x->offset != a->y->offset || !tensor_count(a->x),
               "xOut and yOut are the same memory");
    if (a->rstd) {
        check_with_rstd(op, a);
    } else {
        op_require(op, a->x1->type != F32, "rstdOut is NULL, which needs a 16-bit x1");
        op_shape(op, a->gamma, DIMS(1, tensor_dim(a->x1, -1)));
    }
    op_workspace(op, tensor_bytes(a->x1));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnAddRmsNorm)
