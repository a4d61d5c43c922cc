/* BlockAttnResPrepare and BlockAttnResUpdate: a softmax over depth, begun on the finished blocks and ended on
 * the running one. */
#include "common.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MOST_WIDTH = 8192 };

static float logit(const float *query, const float *x, int64_t width, float epsilon)
{
    float product;
    matrix_product(query, x, 1, width, &product, 1, 1, width);
    return product * inverse_norm(x, width, width, epsilon);
}

struct prepare {
    const struct tensor *blocks, *n_valid, *queries, *numerator, *max, *sum;
    float epsilon;
};

static bool run_prepare(struct op *op, const void *arguments)
{
    const struct prepare *a = arguments;
    int64_t n_tokens = a->blocks->dims[0], room = a->blocks->dims[1], width = a->blocks->dims[2];
    int64_t n = *tensor_ints(op, a->n_valid);
    if (n < 0 || n > room) /* it is unsigned */
        n = room;
    const float *queries = tensor_floats(op, a->queries);
    float *blocks = scratch_floats(op, n * width), *shares = scratch_floats(op, n),
          *mix = scratch_floats(op, width);
    for (int64_t t = 0; t < n_tokens; t++) {
        tensor_read_run(a->blocks, t * room * width, 1, n * width, blocks);
        for (int64_t s = 0; s < a->queries->dims[0]; s++) {
            for (int64_t b = 0; b < n; b++)
                shares[b] = logit(queries + s * width, blocks + b * width, width, a->epsilon);
            float max = -FLT_MAX, sum = n ? exponentiate(shares, n, &max) : 0;
            memset(mix, 0, width * sizeof *mix);
            for (int64_t b = 0; b < n; b++)
                add_scaled(mix, blocks + b * width, shares[b], width);
            tensor_write_run(a->numerator, (s * n_tokens + t) * width, 1, width, mix);
            tensor_write_run(a->max, s * n_tokens + t, 1, 1, &max);
            tensor_write_run(a->sum, s * n_tokens + t, 1, 1, &sum);
        }
    }
    return true;
}

EXPORT int aclnnBlockAttnResPrepareGetWorkspaceSize(const struct tensor *blocks, const struct tensor *n_valid,
                                                    const struct tensor *queries,
                                                    const struct tensor *numerator, const struct tensor *max,
                                                    const struct tensor *sum, double epsilon,
                                                    PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnBlockAttnResPrepare", run_prepare, sizeof(struct prepare));
    struct prepare *a = op_arguments(op);
    op_chips(op, CHIP_950);
    op_since(op, 9, 2);
    a->blocks = op_tensor(op, "blockRes", blocks, ONLY(F32) | ONLY(BF16), INPUT | DENSE);
    a->n_valid = op_tensor(op, "validBlocks", n_valid, ONLY(U64), INPUT | DENSE);
    a->queries = op_tensor(op, "pseudoQuery", queries, ONLY(F32), INPUT | DENSE);
    a->numerator = op_tensor(op, "numerator", numerator, ONLY(F32), OUTPUT | DENSE);
    a->max = op_tensor(op, "logitMax", max, ONLY(F32), OUTPUT | DENSE);
    a->sum = op_tensor(op, "expSum", sum, ONLY(F32), OUTPUT | DENSE);
    a->epsilon = epsilon;
    int64_t n_tokens = tensor_dim(a->blocks, 0), width = tensor_dim(a->blocks, 2),
            n = tensor_dim(a->queries, 0);
    op_require(op, epsilon >= FLT_MIN && epsilon <= FLT_MAX, "eps is %g, not a positive normal float",
               epsilon);
    op_rank(op, a->blocks, 3, 3);
    require_range(op, ERR_INVALID, "the number of blocks in blockRes", tensor_dim(a->blocks, 1), 1, 64);
    require_range(op, ERR_INVALID, "the width of blockRes", width, 1, MOST_WIDTH);
    op_shape(op, a->n_valid, DIMS(1));
    op_shape(op, a->queries, DIMS(n, width));
    op_shape(op, a->numerator, DIMS(n, n_tokens, width));
    op_shape(op, a->max, DIMS(n, n_tokens));
    op_shape(op, a->sum, DIMS(n, n_tokens));
    op_workspace(op, tensor_bytes(a->queries));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnBlockAttnResPrepare)

struct update {
    const struct tensor *partial, *delta, *query, *numerator, *max, *sum, *h;
    float epsilon;
};

static bool run_update(struct op *op, const void *arguments)
{
    const struct update *a = arguments;
    int64_t n_tokens = a->partial->dims[0], width = a->partial->dims[1];
    if (n_tokens * width == 0)
        return true;
    float *partial = tensor_floats_copy(op, a->partial), *h = tensor_floats_copy(op, a->numerator);
    const float *query = tensor_floats(op, a->query), *max = tensor_floats(op, a->max),
                *sum = tensor_floats(op, a->sum);
    if (!check_finite(op, a->numerator, h) || !check_finite(op, a->max, max) ||
        !check_finite(op, a->sum, sum))
        return false;
    add_scaled(partial, tensor_floats(op, a->delta), 1, n_tokens * width);
    for (int64_t t = 0; t < n_tokens; t++) {
        if (sum[t] <= 0)
            return op_fault(op, "expSum is %g for token %" PRId64 ": there has to be an earlier block",
                            sum[t], t);
        float shares[] = {max[t], logit(query, partial + t * width, width, a->epsilon)}, top;
        exponentiate(shares, 2, &top);
        for (int64_t i = t * width; i < (t + 1) * width; i++)
            h[i] = (shares[0] * h[i] + shares[1] * partial[i]) / (shares[0] * sum[t] + shares[1]);
    }
    tensor_write(a->partial, partial);
    tensor_write(a->h, h);
    return true;
}

EXPORT int aclnnBlockAttnResUpdateGetWorkspaceSize(const struct tensor *partial, const struct tensor *delta,
                                                   const struct tensor *query, const struct tensor *numerator,
                                                   const struct tensor *max, const struct tensor *sum,
                                                   double epsilon, const struct tensor *h, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnBlockAttnResUpdate", run_update, sizeof(struct update));
    struct update *a = op_arguments(op);
    op_chips(op, CHIP_950);
    op_since(op, 9, 2);
    a->partial = op_tensor(op, "partialBlockRef", partial, ONLY(F32), IN_PLACE | DENSE);
    a->delta = op_tensor(op, "delta", delta, ONLY(BF16), INPUT | DENSE);
    a->query = op_tensor(op, "pseudoQuery", query, ONLY(F32), INPUT | DENSE);
    a->numerator = op_tensor(op, "numerator", numerator, ONLY(F32), INPUT | DENSE);
    a->max = op_tensor(op, "logitMax", max, ONLY(F32), INPUT | DENSE);
    a->sum = op_tensor(op, "expSum", sum, ONLY(F32), INPUT | DENSE);
    a->h = op_tensor(op, "h", h, ONLY(BF16), OUTPUT | DENSE);
    a->epsilon = epsilon;
    int64_t n_tokens = tensor_dim(a->partial, 0), width = tensor_dim(a->partial, 1);
    op_require(op, a->epsilon > 0 && isfinite(a->epsilon), "eps is %g, not a positive float", epsilon);
    op_rank(op, a->partial, 2, 2);
    require_range(op, ERR_INVALID, "the width of partialBlockRef", width, 0, MOST_WIDTH);
    op_same_shape(op, a->delta, a->partial);
    op_same_shape(op, a->numerator, a->partial);
    op_same_shape(op, a->h, a->partial);
    op_shape(op, a->query, DIMS(width));
    op_shape(op, a->max, DIMS(n_tokens));
    op_shape(op, a->sum, DIMS(n_tokens));
    op_workspace(op, tensor_bytes(a->query));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnBlockAttnResUpdate)
