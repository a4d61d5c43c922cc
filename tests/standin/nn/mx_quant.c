/* libopapi_nn.so: to and from the MX formats, in which a block of values shares a power of two. */
#include "core/basic.h"

#include <math.h>
#include <string.h>

enum rounding { TO_EVEN, DOWN, AWAY };
enum { USUAL_BLOCK = 32, LARGEST_BLOCK = 1024 };

struct mx {
    const struct tensor *wide, *narrow, *scale;
    int axis;
    int64_t block;
    bool rounds_scale_up;
    enum rounding rounding;
};

/* The scales as [..., pairs, 2], where the dots are the other dims of the values. */
static struct tensor scales_by_row(const struct mx *a)
{
    struct tensor view = tensor_dim_last(a->scale, a->axis);
    return tensor_swap(&view, -1, -2);
}

static float largest_of(enum type type)
{
    return type == F8_E4M3 ? 448 : type == F8_E5M2 ? 57344 : type == F4_E2M1 ? 6 : 1.75F;
}

/* For FP4, whose steps are even below 2 (or throughout, in E1M2). */
static float round_fp4(const struct mx *a, float value)
{
    float size = fabsf(value), step = a->narrow->type == F4_E1M2 ? 0.25F : size < 2 ? 0.5F : size < 4 ? 1 : 2;
    return step * (a->rounding == DOWN ? floorf(value / step) : roundf(value / step));
}

/* Divides a block by its scale, and returns that. */
static float quantise_block(const struct mx *a, float *x, int64_t n)
{
    float top = 0, limit = largest_of(a->narrow->type);
    for (int64_t i = 0; i < n; i++)
        top = fabsf(x[i]) > top || isnan(x[i]) ? fabsf(x[i]) : top;
    if (!isfinite(top)) {
        EACH(x[i] = NAN);
        return NAN;
    }
    int exponent = top > 0 ? ilogbf(top) - ilogbf(limit) : -127;
    exponent += a->rounds_scale_up && ldexpf(limit, exponent) < top;
    float scale = ldexpf(1, exponent < -127 ? -127 : exponent);
    EACH(x[i] /= scale);
    EACH(x[i] = x[i] > limit ? limit : x[i] < -limit ? -limit : x[i]);
    for (int64_t i = 0; a->rounding != TO_EVEN && i < n; i++)
        x[i] = round_fp4(a, x[i]);
    return scale;
}

static bool run_quantise(struct op *op, const void *arguments)
{
    const struct mx *a = arguments;
    struct tensor wide = tensor_dim_last(a->wide, a->axis), narrow = tensor_dim_last(a->narrow, a->axis);
    struct tensor scale = scales_by_row(a);
    int64_t width = tensor_dim(&wide, -1), n_scales = 2 * tensor_dim(&scale, -2),
            n_rows = tensor_count(&wide) / width;
    float *x = tensor_floats_copy(op, &wide),
          *scales = op_scratch(op, (size_t)(n_rows * n_scales) * sizeof *scales);
    for (int64_t row = 0; row < n_rows; row++)
        for (int64_t i = 0, left = width; i < n_scales; i++, left -= a->block)
            scales[row * n_scales + i] = left > 0 ? quantise_block(a, x + row * width + i * a->block,
                                                                   left < a->block ? left : a->block)
                                                  : 0;
    tensor_write(&narrow, x);
    tensor_write(&scale, scales);
    return true;
}

static bool run_dequantise(struct op *op, const void *arguments)
{
    const struct mx *a = arguments;
    struct tensor wide = tensor_dim_last(a->wide, a->axis), narrow = tensor_dim_last(a->narrow, a->axis);
    struct tensor scale = scales_by_row(a);
    int64_t n = tensor_dim(&wide, -1), n_scales = 2 * tensor_dim(&scale, -2),
            n_rows = tensor_count(&wide) / n;
    const float *scales = tensor_floats(op, &scale);
    float *y = result_begin(op, &wide);
    tensor_read(&narrow, y);
    for (int64_t row = 0; row < n_rows; row++)
        for (int64_t start = 0; start < n; start += USUAL_BLOCK) {
            float factor = scales[row * n_scales + start / USUAL_BLOCK], *block = y + row * n + start;
            for (int64_t i = 0, end = n - start < USUAL_BLOCK ? n - start : USUAL_BLOCK; i < end; i++)
                block[i] *= factor;
        }
    result_end(&wide, y, wide.type);
    return true;
}

static int finish_mx(struct op *op, int64_t axis, int64_t type, const struct tensor *out, PHASE_ONE_RESULTS)
{
    struct mx *a = op_arguments(op);
    const struct tensor *in = out == a->wide ? a->narrow : a->wide;
    op_require(op, type == out->type, "dstType is %d, and %s is %s", (int)type, out->name,
               type_name(out->type));
    op_rank(op, in, 1, MAX_RANK - 1);
    op_same_shape(op, out, in);
    op_require(op,
               type_bits(a->narrow->type) == 8 || (tensor_dim(in, -1) % 2 == 0 && tensor_is_dense(a->narrow)),
               "FP4 must be contiguous, with an even last dim");
    a->axis = op_dim(op, in, axis);
    if (op_ok(op)) {
        int64_t dims[MAX_RANK];
        memcpy(dims, in->dims, sizeof dims);
        dims[a->axis] = (dims[a->axis] + 2 * a->block - 1) / (2 * a->block);
        dims[in->rank] = 2;
        op_shape(op, a->scale, in->rank + 1, dims);
    }
    return op_finish(op, workspace_size, executor);
}

EXPORT int aclnnDynamicMxQuantGetWorkspaceSize(const struct tensor *x, int64_t axis, const char *rounding,
                                               int64_t type, int64_t block, int64_t algorithm,
                                               const struct tensor *y, const struct tensor *scale,
                                               PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnDynamicMxQuant", run_quantise, sizeof(struct mx));
    struct mx *a = op_arguments(op);
    op_chips(op, CHIP_950);
    a->wide = op_input(op, "x", x, FLOATS);
    a->narrow = op_tensor(op, "yOut", y, FP8 | FP4, OUTPUT | DENSE);
    a->scale = op_tensor(op, "mxscaleOut", scale, ONLY(F8_E8M0), OUTPUT | DENSE);
    a->block = block;
    a->rounds_scale_up = algorithm == 1;
    bool is_fp4 = type_bits(a->narrow->type) == 4;
    if (rounding && strcmp(rounding, "rint") != 0) {
        a->rounding = strcmp(rounding, "floor") == 0 ? DOWN : AWAY;
        op_require(op, is_fp4 && (a->rounding == DOWN || strcmp(rounding, "round") == 0),
                   "roundModeOptional must be \"rint\", or for FP4 \"floor\" or \"round\"");
    }
    op_require(op, algorithm == 0 || (algorithm == 1 && !is_fp4), "scaleAlg must be 0, or for FP8 1");
    op_require(op, block > 0 && block <= LARGEST_BLOCK && block % USUAL_BLOCK == 0,
               "blocksize must be a multiple of 32, up to 1024");
    if (a->wide->type == F32)
        op_require(op, block == USUAL_BLOCK && tensor_dim(a->wide, op_dim(op, a->wide, axis)) >= USUAL_BLOCK,
                   "FLOAT needs a blocksize of 32, and an axis at least that long");
    return finish_mx(op, axis, type, a->narrow, workspace_size, executor);
}
PHASE_TWO(aclnnDynamicMxQuant)

EXPORT int aclnnAntiMxQuantGetWorkspaceSize(const struct tensor *x, const struct tensor *scale, int64_t axis,
                                            int64_t type, const struct tensor *y, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnAntiMxQuant", run_dequantise, sizeof(struct mx));
    struct mx *a = op_arguments(op);
    op_chips(op, CHIP_950);
    a->narrow = op_input(op, "x", x, FP8 | FP4);
    a->scale = op_input(op, "mxscale", scale, ONLY(F8_E8M0));
    a->wide = op_tensor(op, "y", y, FLOATS, OUTPUT | (type_bits(a->narrow->type) == 4 ? DENSE : 0));
    a->block = USUAL_BLOCK;
    return finish_mx(op, axis, type, a->wide, workspace_size, executor);
}
PHASE_TWO(aclnnAntiMxQuant)
