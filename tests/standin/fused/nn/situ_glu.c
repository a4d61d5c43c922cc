/* SituGlu: one half of x, squashed, gates the other. */
#include "standin.h"

#include <math.h>

struct situ_glu {
    const struct tensor *x, *out;
    int dim;
    float beta, linear_beta;
    bool gate_first;
};

static bool run(struct op *op, const void *arguments)
{
    const struct situ_glu *a = arguments;
    int64_t half = tensor_dim(a->out, a->dim), n = tensor_count(a->out);
    if (n == 0)
        return true;
    struct tensor gates = tensor_narrow(a->x, a->dim, a->gate_first ? 0 : half, half);
    struct tensor ups = tensor_narrow(a->x, a->dim, a->gate_first ? half : 0, half);
    float *gate = tensor_floats_copy(op, &gates);
    const float *up = tensor_floats(op, &ups);
    for (int64_t i = 0; i < n; i++) {
        float linear = a->linear_beta > 0 ? a->linear_beta * tanhf(up[i] / a->linear_beta) : up[i];
        gate[i] = a->beta * tanhf(gate[i] / a->beta) / (1 + expf(-gate[i])) * linear;
    }
    tensor_write(a->out, gate);
    return true;
}

EXPORT int aclnnSituGluGetWorkspaceSize(const struct tensor *x, int64_t dim, double beta, double linear_beta,
                                        bool activate_left, const struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnSituGlu", run, sizeof(struct situ_glu));
    struct situ_glu *a = op_arguments(op);
    op_since(op, 9, 2);
    a->x = op_input(op, "x", x, FLOATS);
    a->out = op_tensor(op, "out", out, ONLY(a->x->type), OUTPUT | DENSE);
    op_rank(op, a->x, 1, MAX_RANK);
    if (op_require(op, dim >= -a->x->rank && dim < a->x->rank, "dim is %lld, but x has rank %d",
                   (long long)dim, a->x->rank)) {
        a->dim = dim < 0 ? dim + a->x->rank : dim;
        struct tensor half = *a->x;
        op_require(op, half.dims[a->dim] % 2 == 0, "x has an odd size along dim");
        half.dims[a->dim] /= 2;
        op_shape(op, a->out, half.rank, half.dims);
    }
    a->beta = beta;
    a->linear_beta = linear_beta;
    a->gate_first = activate_left;
    op_workspace(op, tensor_bytes(a->out));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnSituGlu)
