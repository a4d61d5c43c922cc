/* RotaryPositionEmbedding: x * cos + turned(x) * sin, where the tables are as wide as x. */
#include "common.h"

enum { HALVES_MODE, PAIRS_MODE };

struct rotary {
    const struct tensor *x, *cosines, *sines, *out;
    int64_t mode;
};

static bool run(struct op *op, const void *arguments)
{
    const struct rotary *a = arguments;
    struct tensor cosines = tensor_broadcast(a->cosines, a->x->rank, a->x->dims);
    struct tensor sines = tensor_broadcast(a->sines, a->x->rank, a->x->dims);
    const float *x = tensor_floats(op, a->x), *sine = tensor_floats(op, &sines);
    float *out = tensor_floats_copy(op, &cosines);
    int64_t half = tensor_dim(a->x, -1) / 2, apart = a->mode == PAIRS_MODE ? 1 : half;
    for (int64_t row = 0, n = tensor_count(a->x); row < n; row += 2 * half)
        for (int64_t pair = 0; pair < half; pair++) {
            int64_t i = row + (a->mode == PAIRS_MODE ? 2 * pair : pair), j = i + apart;
            out[i] = x[i] * out[i] - x[j] * sine[i];
            out[j] = x[j] * out[j] + x[i] * sine[j];
        }
    tensor_write(a->out, out);
    return true;
}

/* Whether the tables have x's size in the leading dims that are marked 'x', and 1 in the others. */
static bool follows(const struct rotary *a, const char *pattern)
{
    bool same = true;
    for (int d = 0; pattern[d]; d++)
        same = same && a->cosines->dims[d] == (pattern[d] == 'x' ? a->x->dims[d] : 1);
    return same;
}

static bool fits_before_950(const struct rotary *a)
{
    const int64_t *dims = a->x->dims;
    bool halves = a->mode == HALVES_MODE;
    if (a->x->rank == 3)
        return dims[1] < 1000 && (follows(a, "x1") || (halves && follows(a, "xx")));
    if (!halves)
        return (follows(a, "11x") && dims[0] * dims[1] < 1000) ||
               (follows(a, "1x1") && dims[0] * dims[2] < 1000) ||
               (follows(a, "x11") && dims[1] * dims[2] < 1000);
    if (follows(a, "xxx") || follows(a, "1x1") || follows(a, "x11") || follows(a, "xx1"))
        return true;
    return (follows(a, "11x") || follows(a, "x1x")) && dims[0] < 1000 && dims[1] < 1000 &&
           dims[0] * dims[1] <= 8 * dims[2];
}

EXPORT int aclnnRotaryPositionEmbeddingGetWorkspaceSize(const struct tensor *x, const struct tensor *cosines,
                                                        const struct tensor *sines, int64_t mode,
                                                        const struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnRotaryPositionEmbedding", run, sizeof(struct rotary));
    struct rotary *a = op_arguments(op);
    bool is_950 = standin_chip() == CHIP_950;
    a->x = op_input(op, "x", x, FLOATS);
    a->cosines = op_input(op, "cos", cosines, ONLY(a->x->type));
    a->sines = op_input(op, "sin", sines, ONLY(a->x->type));
    a->out = op_tensor(op, "out", out, ONLY(a->x->type), OUTPUT | DENSE);
    a->mode = mode;
    int64_t width = tensor_dim(a->x, -1);
    require_range(op, ERR_TILING, "mode", mode, 0, is_950 ? 3 : 1);
    unimplemented(op, mode > PAIRS_MODE, "modes 2 and 3");
    op_rank(op, a->x, 3, 4);
    op_rank(op, a->cosines, a->x->rank, a->x->rank);
    op_same_shape(op, a->sines, a->cosines);
    op_same_shape(op, a->out, a->x);
    require_range(op, ERR_TILING, "the width of x", width, 2, is_950 ? 1024 : 895);
    require_multiple(op, ERR_TILING, "the width of x", width, 2);
    require_range(op, ERR_TILING, "the width of cos", tensor_dim(a->cosines, -1), width, width);
    for (int d = 0; d < a->x->rank; d++)
        REQUIRE(op, ERR_TILING,
                tensor_dim(a->cosines, d) == a->x->dims[d] ||
                    (tensor_dim(a->cosines, d) == 1 && (d > 0 || a->x->rank == 4)),
                "cos does not broadcast to x in dim %d", d);
    if (op_ok(op) && !is_950)
        REQUIRE(op, ERR_TILING, fits_before_950(a),
                "this chip does not take these shapes of x and cos in this mode");
    op_workspace(op, tensor_bytes(a->cosines));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnRotaryPositionEmbedding)
