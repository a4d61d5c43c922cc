/* GroupedMatmulV5 and GroupedMatmulWeightNz in the form that MoE uses: one x, whose rows come in groups, and
 * one stack of weights. A weight's dims are always [groups, K, N]; "transposed" speaks of its strides. */
#include "common.h"

#include <math.h>
#include <string.h>

enum { PANEL = 64, MX_BLOCK = 32 };

/* The arguments as they come. */
struct call {
    const struct tensor_list *x, *weight, *bias, *scale, *offset, *weight_scale, *weight_offset, *x_scale;
    const struct tensor *groups;
    const struct tensor_list *activation_input, *activation_scale, *activation_offset;
    int64_t split, group_type, list_type, activation;
    const struct int_array *tuning;
    const struct tensor_list *out, *activation_out, *scale_out;
};

struct product {
    const struct tensor *x, *weight, *bias, *weight_scale, *weight_offset, *x_scale, *groups, *out;
    int64_t n_groups, m, k, n, span; /* span: how many weights along K share a scale */
    bool transposed, counts;
};

struct work {
    float *scales, *offsets; /* of one group, in the order of its weights in memory */
    float *panel, *inputs, *partial;
};

static void read_scales(const struct product *a, const struct tensor *t, int64_t group, float *out)
{
    struct tensor view = tensor_select(t, 0, group);
    if (a->transposed && view.rank > 1)
        view = tensor_swap(&view, 0, 1);
    tensor_read(&view, out);
}

/* A line is a row of a weight, or a column if it is transposed: what lies together in memory. */
static void read_line(const struct product *a, const struct work *w, int64_t group, int64_t line,
                      float *restrict out)
{
    const int64_t *strides = a->weight->strides;
    if (!a->transposed) {
        int64_t at = line / a->span * a->n;
        tensor_read_run(a->weight, group * strides[0] + line * strides[1], strides[2], a->n, out);
        for (int64_t j = 0; j < a->n; j++)
            out[j] = (out[j] + w->offsets[at + j]) * w->scales[at + j];
        return;
    }
    tensor_read_run(a->weight, group * strides[0] + line * strides[2], strides[1], a->k, out);
    for (int64_t first = 0, at = line * (a->k / a->span); first < a->k; first += a->span, at++)
        for (int64_t i = first; i < first + a->span; i++)
            out[i] = (out[i] + w->offsets[at]) * w->scales[at];
}

/* Widens a few lines at a time, since a whole expert as floats would not fit in the processor's caches. */
static void quantised_product(const struct product *a, const struct work *w, int64_t group, const float *x,
                              int64_t m, float *out)
{
    int64_t n_lines = a->transposed ? a->n : a->k, length = a->transposed ? a->k : a->n;
    read_scales(a, a->weight_scale, group, w->scales);
    if (a->weight_offset)
        read_scales(a, a->weight_offset, group, w->offsets);
    memset(out, 0, m * a->n * sizeof *out);
    for (int64_t first = 0; first < n_lines; first += PANEL) {
        int64_t size = n_lines - first < PANEL ? n_lines - first : PANEL;
        for (int64_t i = 0; i < size; i++)
            read_line(a, w, group, first + i, w->panel + i * length);
        if (a->transposed) {
            matrix_product(x, w->panel, 1, a->k, w->partial, m, size, a->k);
            for (int64_t row = 0; row < m; row++)
                memcpy(out + row * a->n + first, w->partial + row * size, size * sizeof *out);
        } else {
            for (int64_t row = 0; row < m; row++)
                memcpy(w->inputs + row * size, x + row * a->k + first, size * sizeof *x);
            matrix_product(w->inputs, w->panel, a->n, 1, w->partial, m, a->n, size);
            add_scaled(out, w->partial, 1, m * a->n);
        }
    }
}

/* Where each group ends, or NULL after a fault. */
static const int64_t *read_ends(struct op *op, const struct product *a)
{
    int64_t *ends = tensor_ints(op, a->groups);
    if (!check_range(op, a->groups, ends, 0, a->m))
        return NULL;
    for (int64_t g = 1; a->counts && g < a->n_groups; g++)
        ends[g] += ends[g - 1];
    if (are_running_sums(ends, a->n_groups, a->m))
        return ends;
    op_fault(op, "groupList, read as %s, does not fit the %" PRId64 " rows of x",
             a->counts ? "counts" : "running sums", a->m);
    return NULL;
}

static const float *read_inputs(struct op *op, const struct product *a, int64_t m)
{
    struct tensor rows = tensor_narrow(a->x, 0, 0, m);
    float *x = tensor_floats_copy(op, &rows);
    if (a->x_scale) {
        const float *scales = tensor_floats(op, a->x_scale);
        for (int64_t i = 0; i < m * a->k; i++)
            x[i] *= scales[i / MX_BLOCK];
    }
    return x;
}

/* A2 and A3 are documented to take offsets for whole channels only. */
static bool check_offsets(struct op *op, const struct product *a, const float *offsets, int64_t n)
{
    if (!a->weight_offset || a->weight_offset->rank == 2 || standin_chip() == CHIP_950)
        return true;
    for (int64_t i = 0; i < n; i++)
        if (offsets[i] != 0)
            return op_fault(
                op, "antiquantOffset is not zero, which this chip allows only without groups along K");
    return true;
}

static bool run(struct op *op, const void *arguments)
{
    const struct product *a = arguments;
    const int64_t *ends = read_ends(op, a);
    if (!ends)
        return false;
    int64_t n_rows = ends[a->n_groups - 1], n_scales = a->weight_scale ? a->k / a->span * a->n : 0;
    const float *x = read_inputs(op, a, n_rows), *bias = a->bias ? tensor_floats(op, a->bias) : NULL;
    float *out = scratch_floats(op, n_rows * a->n);
    struct work w = {
        .scales = scratch_floats(op, n_scales),
        .offsets = memset(scratch_floats(op, n_scales), 0, n_scales * sizeof(float)),
        .panel = scratch_floats(op, PANEL * (a->k + a->n)),
        .inputs = scratch_floats(op, n_rows * PANEL),
        .partial = scratch_floats(op, n_rows * a->n),
    };
    tensor_fill(a->out, NAN); /* stays in the rows of no group */
    for (int64_t g = 0, first = 0; g < a->n_groups; first = ends[g++]) {
        int64_t m = ends[g] - first;
        if (m == 0)
            continue;
        if (a->weight_scale) {
            quantised_product(a, &w, g, x + first * a->k, m, out);
        } else {
            struct tensor weight = tensor_select(a->weight, 0, g);
            tensor_product(x + first * a->k, &weight, out, m);
        }
        if (!check_offsets(op, a, w.offsets, n_scales))
            return false;
        for (int64_t row = 0; bias && row < m; row++)
            add_scaled(out + row * a->n, bias + g * a->n, 1, a->n);
        tensor_write_run(a->out, first * a->n, 1, m * a->n, out);
    }
    return true;
}

static const struct tensor *single(struct op *op, const char *name, const struct tensor_list *list,
                                   uint64_t types, unsigned role)
{
    struct tensor_list declared = op_list(op, name, list, types, role);
    REQUIRE(op, ERR_INNER, declared.n <= 1, "the stand-in does not implement several tensors in %s", name);
    return declared.n || !(role & OPTIONAL) ? declared.items[0] : NULL;
}

static void absent(struct op *op, const char *name, const struct tensor_list *list, unsigned role)
{
    op_require(op, !op_list(op, name, list, UINT64_MAX, role | OPTIONAL).n, "%s has to be NULL here", name);
}

static void declare(struct op *op, struct product *a, const struct call *c, unsigned weight_role)
{
    bool is_950 = standin_chip() == CHIP_950;
    uint64_t integers = ONLY(I8) | ONLY(I4), e8m0 = is_950 ? ONLY(F8_E8M0) : 0;
    a->x = single(op, "x", c->x, FLOATS | integers | (is_950 ? FP8 | FP4 : 0), INPUT | NOT_EMPTY);
    unimplemented(op, ONLY(a->x->type) & (integers | FP4), "an x of integers or FP4");
    a->weight = single(op, "weight", c->weight, FLOATS | integers | (is_950 ? FP8 | FP4 : 0),
                       INPUT | NOT_EMPTY | NO_COPY | weight_role);
    unimplemented(op, ONLY(a->weight->type) & FP8, "an FP8 weight");
    a->bias = single(op, "bias", c->bias, FLOATS, INPUT | OPTIONAL);
    absent(op, "scale", c->scale, INPUT);
    absent(op, "offset", c->offset, INPUT);
    a->weight_scale =
        single(op, "antiquantScale", c->weight_scale, HALVES | e8m0, INPUT | OPTIONAL | NO_COPY);
    a->weight_offset = single(op, "antiquantOffset", c->weight_offset, HALVES, INPUT | OPTIONAL);
    a->x_scale = single(op, "perTokenScale", c->x_scale, e8m0, INPUT | OPTIONAL);
    a->groups = op_input(op, "groupList", c->groups, ONLY(I64));
    absent(op, "activationInput", c->activation_input, INPUT);
    absent(op, "activationQuantScale", c->activation_scale, INPUT);
    absent(op, "activationQuantOffset", c->activation_offset, INPUT);
    struct int_array tuning = op_ints(op, "tuningConfig", c->tuning, INPUT | OPTIONAL);
    if (tuning.n)
        require_range(op, ERR_INVALID, "the first entry of tuningConfig", tuning.items[0], 0,
                      tensor_dim(a->x, 0));
    a->out = single(op, "out", c->out, ONLY(a->x->type) & FP8 ? HALVES : ONLY(a->x->type), OUTPUT | DENSE);
    absent(op, "activationFeatureOut", c->activation_out, OUTPUT);
    absent(op, "dynQuantScaleOut", c->scale_out, OUTPUT);
}

static bool check_shapes(struct op *op, struct product *a)
{
    a->m = tensor_dim(a->x, 0);
    a->k = tensor_dim(a->x, 1);
    a->n_groups = tensor_dim(a->weight, 0);
    a->n = tensor_dim(a->weight, 2);
    op_rank(op, a->x, 2, 2);
    op_shape(op, a->weight, DIMS(-1, a->k, -1));
    op_shape(op, a->out, DIMS(a->m, a->n));
    op_shape(op, a->bias, DIMS(a->n_groups, a->n));
    op_shape(op, a->groups, DIMS(a->n_groups));
    if (!require_range(op, ERR_INVALID, "the length of groupList", a->n_groups, 1, 1024))
        return false;
    a->transposed = !tensor_is_dense(a->weight) && tensor_is_transposed(a->weight);
    op_require(op, tensor_is_dense(a->x) || !tensor_is_transposed(a->x), "x is transposed");
    if (!a->transposed && !tensor_is_dense(a->weight)) {
        op_require(op, !tensor_is_nz(a->weight) && type_bits(a->weight->type) >= 8,
                   "weight is neither contiguous nor transposed");
        op_workspace(op, tensor_bytes(a->weight)); /* the vendor copies all of it */
    }
    bool is_950 = standin_chip() == CHIP_950;
    if (!is_950) {
        require_range(op, ERR_INVALID, "the last dim of x", a->k, 1, 65535);
        require_range(op, ERR_INVALID, "the last dim of weight", a->transposed ? a->k : a->n, 1, 65535);
    }
    uint64_t bias_types = a->out->type == BF16 ? ONLY(F32) | (is_950 ? ONLY(BF16) : 0) : ONLY(a->out->type);
    return op_require(op, !a->bias || (ONLY(a->bias->type) & bias_types),
                      "bias has a type that does not go with out");
}

static void check_plain(struct op *op, const struct product *a)
{
    op_require(op, a->weight->type == a->x->type, "weight is %s, but x is %s", type_name(a->weight->type),
               type_name(a->x->type));
    op_require(op, !a->weight_scale && !a->weight_offset && !a->x_scale,
               "antiquantScale, antiquantOffset and perTokenScale have to be NULL with a weight of floats");
    if (tensor_is_nz(a->weight)) {
        op_require(op, a->weight->format == NZ && a->x->type != F32,
                   "an NZ weight needs 16-bit floats in format %d", NZ);
        op_require(op, a->k % 16 == 0 && a->n % 16 == 0,
                   "K and N of an NZ weight have to be multiples of 16");
    }
}

static void check_integers(struct op *op, struct product *a)
{
    bool is_950 = standin_chip() == CHIP_950, is_int4 = a->weight->type == I4;
    const struct tensor *scale = a->weight_scale;
    op_require(op, ONLY(a->x->type) & HALVES, "a weight of integers needs a 16-bit x");
    op_require(op, !tensor_is_nz(a->weight), "a weight of integers has to be ND");
    op_require(op, !a->x_scale, "perTokenScale has to be NULL here");
    op_require(op, scale->type == a->x->type, "antiquantScale does not have the type of x");
    op_require(op, a->weight_offset || is_int4 || is_950,
               "antiquantOffset is NULL, but this chip needs it with INT8");
    op_require(op, !a->weight_offset || a->weight_offset->type == a->x->type,
               "antiquantOffset does not have the type of x");
    op_same_shape(op, a->weight_offset, scale);
    require_multiple(op, ERR_INVALID, "the last dim of weight", a->transposed ? a->k : a->n, is_int4 ? 2 : 1);
    a->span = a->k;
    if (scale->rank != 3) {
        op_shape(op, scale, DIMS(a->n_groups, a->n));
        return;
    }
    op_require(op, is_int4,
               "antiquantScale has groups along K, but an INT8 weight takes one scale for each channel");
    op_shape(op, scale, DIMS(a->n_groups, -1, a->n));
    op_require(op, tensor_is_dense(scale), "antiquantScale is not contiguous");
    if (!require_multiple(op, ERR_INVALID, "K, which antiquantScale divides into groups,", a->k,
                          scale->dims[1]))
        return;
    a->span = a->k / scale->dims[1];
    require_multiple(op, ERR_INVALID, "the size of a group of antiquantScale", a->span,
                     a->transposed ? 2 : 1);
    if (is_950)
        require_one_of(op, ERR_INVALID, "the size of a group of antiquantScale", a->span,
                       DIMS(32, 64, 128, 256));
}

static void check_fp4(struct op *op, struct product *a)
{
    const struct tensor *scale = a->weight_scale;
    bool fp8_x = a->x->type == F8_E4M3;
    int64_t c0 = fp8_x ? 32 : 16;
    a->span = MX_BLOCK;
    op_require(op, tensor_is_nz(a->weight), "an FP4 weight needs GroupedMatmulWeightNz");
    op_require(op, fp8_x || ((ONLY(a->x->type) & HALVES) && a->weight->type == F4_E2M1),
               "x is %s, which does not go with this weight", type_name(a->x->type));
    op_require(op, scale->type == F8_E8M0, "antiquantScale is not E8M0");
    op_require(op, !a->weight_offset, "antiquantOffset has to be NULL here");
    op_require(op, a->k % 64 == 0 && a->n % 64 == 0, "K and N of an FP4 weight have to be multiples of 64");
    op_require(op, a->transposed == fp8_x, "weight has to be transposed with an FP8 x, and only then");
    op_require(op, a->weight->nz_c0 == c0,
               "the tiles of weight are %" PRId64 " wide, but this x needs %" PRId64, a->weight->nz_c0, c0);
    op_require(op, !a->x_scale != fp8_x, "perTokenScale has to be given with an FP8 x, and only then");
    if (!fp8_x) {
        op_shape(op, scale, DIMS(a->n_groups, a->k / MX_BLOCK, a->n));
        op_require(op, tensor_is_dense(scale), "antiquantScale is not contiguous");
        return;
    }
    op_shape(op, a->x_scale, DIMS(a->m, a->k / 64, 2));
    if (op_shape(op, scale, DIMS(a->n_groups, a->k / 64, a->n, 2))) {
        struct tensor stored = tensor_swap(scale, 1, 2);
        op_require(op, tensor_is_dense(&stored), "antiquantScale is not transposed, as weight is");
    }
}

static void check(struct op *op, const struct call *c, unsigned weight_role)
{
    struct product *a = op_arguments(op);
    require_range(op, ERR_INVALID, "splitItem", c->split, 0, 3);
    require_range(op, ERR_INVALID, "groupListType", c->list_type, 0, 2);
    unimplemented(op, c->group_type == -1 || c->group_type == 2 || c->list_type == 2,
                  "this groupType or groupListType");
    require_range(op, ERR_INVALID, "groupType", c->group_type, 0, 0);
    op_require(op, c->split >= 2, "splitItem has to be 2 or 3 with groupType 0");
    require_range(op, ERR_INVALID, "actType", c->activation, 0, 0);
    a->counts = c->list_type == 1;
    declare(op, a, c, weight_role);
    op_workspace(op, tensor_bytes(a->out));
    if (!check_shapes(op, a))
        return;
    if (ONLY(a->weight->type) & FLOATS)
        check_plain(op, a);
    else if (!a->weight_scale)
        op_refuse(op, ERR_INVALID, "antiquantScale is NULL, but weight is %s", type_name(a->weight->type));
    else if (ONLY(a->weight->type) & FP4)
        check_fp4(op, a);
    else
        check_integers(op, a);
}

/* The two operators' parameters differ only in one that lies between these lists. */
#define INPUT_PARAMETERS                                                                                   \
    const struct tensor_list *x, const struct tensor_list *weight, const struct tensor_list *bias,         \
        const struct tensor_list *scale, const struct tensor_list *offset,                                 \
        const struct tensor_list *weight_scale, const struct tensor_list *weight_offset,                   \
        const struct tensor_list *x_scale, const struct tensor *groups,                                    \
        const struct tensor_list *activation_input, const struct tensor_list *activation_scale,            \
        const struct tensor_list *activation_offset, int64_t split, int64_t group_type, int64_t list_type, \
        int64_t activation, const struct int_array *tuning
#define OUTPUT_PARAMETERS                                                    \
    const struct tensor_list *out, const struct tensor_list *activation_out, \
        const struct tensor_list *scale_out
#define THE_CALL                       \
    (&(struct call){x,                 \
                    weight,            \
                    bias,              \
                    scale,             \
                    offset,            \
                    weight_scale,      \
                    weight_offset,     \
                    x_scale,           \
                    groups,            \
                    activation_input,  \
                    activation_scale,  \
                    activation_offset, \
                    split,             \
                    group_type,        \
                    list_type,         \
                    activation,        \
                    tuning,            \
                    out,               \
                    activation_out,    \
                    scale_out})

EXPORT int aclnnGroupedMatmulV5GetWorkspaceSize(INPUT_PARAMETERS, OUTPUT_PARAMETERS, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnGroupedMatmulV5", run, sizeof(struct product));
    check(op, THE_CALL, standin_chip() == CHIP_950 ? 0 : MAY_BE_NZ);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnGroupedMatmulV5)

EXPORT int aclnnGroupedMatmulWeightNzGetWorkspaceSize(INPUT_PARAMETERS, int64_t span, OUTPUT_PARAMETERS,
                                                      PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnGroupedMatmulWeightNz", run, sizeof(struct product));
    const struct product *a = op_arguments(op);
    check(op, THE_CALL, MUST_BE_NZ);
    op_require(op, span == 0 || span == a->span, "quantGroupSize is %" PRId64 ", which does not fit weight",
               span);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnGroupedMatmulWeightNz)
