/* AttentionUpdate: merges attention over parts of the keys, by each part's log-sum-exp. */
#include "common.h"

#include <math.h>
#include <string.h>

struct update {
    struct tensor_list lses, parts;
    const struct tensor *out, *lse;
};

static bool run(struct op *op, const void *arguments)
{
    const struct update *a = arguments;
    int64_t n = (int64_t)a->parts.n, width = a->out->dims[1];
    float *shares = scratch_floats(op, n), *part = scratch_floats(op, width),
          *out = scratch_floats(op, width);
    for (int64_t row = 0; row < a->out->dims[0]; row++) {
        for (int64_t i = 0; i < n; i++)
            tensor_read_run(a->lses.items[i], row, 1, 1, &shares[i]);
        float max, sum = exponentiate(shares, n, &max), lse = max + logf(sum);
        memset(out, 0, width * sizeof *out);
        for (int64_t i = 0; i < n; i++) {
            tensor_read_run(a->parts.items[i], row * width, 1, width, part);
            add_scaled(out, part, shares[i] / sum, width);
        }
        tensor_write_run(a->out, row * width, 1, width, out);
        if (a->lse)
            tensor_write_run(a->lse, row, 1, 1, &lse);
    }
    return true;
}

EXPORT int aclnnAttentionUpdateGetWorkspaceSize(const struct tensor_list *lses,
                                                const struct tensor_list *parts, int64_t update_type,
                                                const struct tensor *out, const struct tensor *lse,
                                                PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnAttentionUpdate", run, sizeof(struct update));
    struct update *a = op_arguments(op);
    a->lses = op_list(op, "lse", lses, ONLY(F32), INPUT | DENSE);
    a->parts = op_list(op, "localOut", parts, FLOATS, INPUT | DENSE);
    a->out = op_tensor(op, "out", out, FLOATS, OUTPUT | DENSE);
    a->lse = op_tensor(op, "lseOut", lse, ONLY(F32), OUTPUT | OPTIONAL | DENSE);
    int64_t n_rows = tensor_dim(a->out, 0), width = tensor_dim(a->out, 1);
    require_range(op, ERR_INVALID, "updateType", update_type, 0, 1);
    op_require(op, !lse == !update_type, "lseOut has to be given with updateType 1, and only then");
    require_range(op, ERR_INVALID, "the length of lse", (int64_t)a->lses.n, 1,
                  standin_chip() == CHIP_950 ? 16 : 128);
    op_require(op, a->parts.n == a->lses.n, "localOut and lse differ in length");
    op_rank(op, a->out, 2, 2);
    require_range(op, ERR_INVALID, "the width of out", width, 8, 512);
    require_multiple(op, ERR_INVALID, "the width of out", width, 8);
    op_shape(op, a->lse, DIMS(n_rows));
    for (size_t i = 0; op_ok(op) && i < a->parts.n; i++) {
        op_shape(op, a->lses.items[i], DIMS(n_rows));
        op_same_shape(op, a->parts.items[i], a->out);
        op_require(op, a->parts.items[i]->type == a->out->type, "localOut and out differ in type");
    }
    op_workspace(op, tensor_bytes(a->out));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnAttentionUpdate)
