/* MoeInitRoutingV3 and MoeFinalizeRoutingV2: rows sorted by expert, and their weighted sums back. */
#include "common.h"

#include <math.h>
#include <string.h>

struct routing {
    const struct tensor *x, *experts, *x_scales, *rows, *places, *counts, *scales;
    int64_t n_experts, first, end;
    bool quantises, returns_counts, running_sums, lists_sources;
};

static void copy_rows(struct op *op, const struct routing *a, float *x, const int64_t *sources, int64_t n)
{
    int64_t n_tokens = a->x->dims[0], width = a->x->dims[1], k = a->experts->dims[1];
    int64_t n_scales = a->quantises ? scales_per_row(a->rows->type, width) : 0;
    float *scales = scratch_floats(op, n_tokens * n_scales);
    for (int64_t t = 0; a->quantises && t < n_tokens; t++)
        quantise_row(a->rows->type, x + t * width, width, scales + t * n_scales);
    if (a->x_scales) {
        scales = tensor_floats_copy(op, a->x_scales);
        n_scales = tensor_count(a->x_scales) / n_tokens;
    }
    tensor_fill(a->rows, a->rows->type == I8 ? -128 : NAN);
    tensor_fill(a->scales, NAN);
    for (int64_t i = 0; i < n; i++) {
        struct tensor row = tensor_select(a->rows, 0, i);
        tensor_write(&row, x + sources[i] / k * width);
        if (n_scales) {
            row = tensor_narrow(a->scales, 0, i, 1);
            tensor_write(&row, scales + sources[i] / k * n_scales);
        }
    }
}

static bool run_routing(struct op *op, const void *arguments)
{
    const struct routing *a = arguments;
    int64_t n = tensor_count(a->experts);
    const int64_t *experts = tensor_ints(op, a->experts);
    float *x = tensor_floats_copy(op, a->x);
    if (!check_range(op, a->experts, experts, 0, a->n_experts - 1) || !check_finite(op, a->x, x))
        return false;
    int64_t *counts = scratch_zeros(op, a->n_experts), *next = scratch_zeros(op, a->n_experts), n_rows = 0;
    for (int64_t i = 0; i < n; i++)
        counts[experts[i]]++;
    for (int64_t e = a->first; e < a->end; n_rows += counts[e++])
        next[e] = n_rows;
    int64_t *places = scratch_zeros(op, n), *sources = scratch_zeros(op, n);
    for (int64_t i = n_rows; i < n; i++)
        sources[i] = INT32_MAX;
    for (int64_t i = 0; i < n; i++) {
        places[i] = experts[i] >= a->first && experts[i] < a->end ? next[experts[i]]++ : -1;
        if (places[i] >= 0)
            sources[places[i]] = i;
    }
    if (n > 0)
        copy_rows(op, a, x, sources, n_rows);
    tensor_write_ints(a->places, a->lists_sources ? sources : places);
    if (a->returns_counts)
        tensor_write_ints(a->counts, (a->running_sums ? next : counts) + a->first);
    else
        tensor_fill(a->counts, INT32_MAX);
    return true;
}

/* The type of the sorted rows. */
static enum type check_quant_mode(struct op *op, int64_t mode, enum type plain)
{
    require_range(op, ERR_TILING, "quantMode", mode, -1, standin_chip() == CHIP_950 ? 17 : 1);
    unimplemented(op, mode == 0 || mode > 3, "this quantMode");
    op_require(op, mode == -1 || (ONLY(plain) & (mode == 1 ? FLOATS : HALVES)),
               "this quantMode does not take x as %s", type_name(plain));
    if (mode == 2 || mode == 3)
        return mode == 2 ? F8_E5M2 : F8_E4M3;
    return mode == 1 ? I8 : plain;
}

static void check_scales(struct op *op, const struct routing *a, int64_t n_rows)
{
    int64_t n_tokens = tensor_dim(a->x, 0), width = tensor_dim(a->x, 1);
    bool is_fp8 = ONLY(a->rows->type) & FP8;
    unimplemented(op, a->quantises && a->x_scales, "scale together with a quantMode");
    if (!a->quantises && !a->x_scales)
        return;
    op_require(op, a->scales->type == (is_fp8 ? F8_E8M0 : F32), "expandedScaleOut cannot be %s here",
               type_name(a->scales->type));
    if (!is_fp8) {
        require_shape(op, ERR_TILING, a->x_scales, DIMS(n_tokens));
        require_shape(op, ERR_TILING, a->scales, DIMS(n_rows));
    } else if (a->quantises) {
        require_shape(op, ERR_TILING, a->scales, DIMS(n_rows, scales_per_row(a->rows->type, width)));
    } else {
        require_shape(op, ERR_TILING, a->x_scales, DIMS(n_tokens, (width + 63) / 64, 2));
        require_shape(op, ERR_TILING, a->scales, DIMS(n_rows, (width + 63) / 64, 2));
    }
}

static void check_experts(struct op *op, struct routing *a, struct int_array range)
{
    require_range(op, ERR_TILING, "expertNum", a->n_experts, 1, 10240);
    REQUIRE(op, ERR_TILING, range.n == 0 || range.n == 2, "activeExpertRange has %zu entries, not 2",
            range.n);
    a->first = range.n == 2 ? range.items[0] : 0;
    a->end = range.n == 2 ? range.items[1] : a->n_experts;
    require_range(op, ERR_TILING, "the end of activeExpertRange", a->end, 1, a->n_experts);
    if (op_ok(op) &&
        require_range(op, ERR_TILING, "the start of activeExpertRange", a->first, 0, a->end - 1) &&
        a->returns_counts)
        require_shape(op, ERR_TILING, a->counts, DIMS(a->end - a->first));
}

EXPORT int aclnnMoeInitRoutingV3GetWorkspaceSize(const struct tensor *x, const struct tensor *experts,
                                                 const struct tensor *x_scales, const struct tensor *offset,
                                                 int64_t n_active, int64_t capacity, int64_t n_experts,
                                                 int64_t drop_mode, int64_t counts_type, bool returns_counts,
                                                 int64_t quant_mode, const struct int_array *range,
                                                 int64_t index_type, const struct tensor *rows,
                                                 const struct tensor *places, const struct tensor *counts,
                                                 const struct tensor *scales, PHASE_ONE_RESULTS)
{
    (void)capacity; /* for dropPadMode 1 */
    struct op *op = op_begin("aclnnMoeInitRoutingV3", run_routing, sizeof(struct routing));
    struct routing *a = op_arguments(op);
    bool is_950 = standin_chip() == CHIP_950;
    *a = (struct routing){.n_experts = n_experts,
                          .quantises = quant_mode != -1,
                          .returns_counts = returns_counts,
                          .running_sums = counts_type == 0,
                          .lists_sources = index_type == 1};
    a->x = op_input(op, "x", x, FLOATS | ONLY(I8) | (is_950 ? FP8 : 0));
    enum type type = check_quant_mode(op, quant_mode, a->x->type);
    a->experts = op_input(op, "expertIdx", experts, ONLY(I32));
    a->x_scales = op_optional(op, "scale", x_scales, ONLY(a->x->type) & FP8 ? ONLY(F8_E8M0) : ONLY(F32));
    require_absent(op, "offset", offset, INPUT);
    struct int_array active = op_ints(op, "activeExpertRange", range, INPUT | OPTIONAL);
    a->rows = op_output(op, "expandedXOut", rows, ONLY(type));
    a->places = op_output(op, "expandedRowIdxOut", places, ONLY(I32));
    a->counts = op_output(op, "expertTokensCountOrCumsumOut", counts, ONLY(I64));
    a->scales = op_output(op, "expandedScaleOut", scales,
                          ONLY(F32) | (is_950 ? ONLY(F8_E8M0) : 0)); /* even if unused */
    int64_t n_rows = tensor_count(a->experts);
    require_shape(op, ERR_TILING, a->x, DIMS(-1, -1));
    require_shape(op, ERR_TILING, a->experts, DIMS(tensor_dim(a->x, 0), -1));
    require_range(op, ERR_TILING, "dropPadMode", drop_mode, 0, 1);
    unimplemented(op, drop_mode == 1, "dropPadMode 1");
    require_range(op, ERR_TILING, "expertTokensNumType", counts_type, 0, 2);
    unimplemented(op, counts_type == 2, "expertTokensNumType 2");
    require_range(op, ERR_TILING, "rowIdxType", index_type, 0, 1);
    require_range(op, ERR_TILING, "activeNum", n_active, is_950 ? n_rows : 0, is_950 ? n_rows : INT64_MAX);
    unimplemented(op, n_active > 0 && n_active < n_rows, "an activeNum that drops rows");
    REQUIRE(op, ERR_TILING, returns_counts || !is_950, "expertTokensNumFlag has to be true on this chip");
    check_experts(op, a, active);
    require_shape(op, ERR_TILING, a->rows, DIMS(n_rows, tensor_dim(a->x, 1)));
    require_shape(op, ERR_TILING, a->places, DIMS(n_rows));
    check_scales(op, a, n_rows);
    op_workspace(op, 8 * tensor_bytes(a->experts));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnMoeInitRoutingV3)

struct finalize {
    const struct tensor *rows, *places, *addends[2], *bias, *weights, *experts, *out;
    int64_t k;
    bool by_token, allows_gaps;
};

static bool run_finalize(struct op *op, const void *arguments)
{
    const struct finalize *a = arguments;
    int64_t n_tokens = a->out->dims[0], width = a->out->dims[1];
    const int64_t *places = tensor_ints(op, a->places),
                  *experts = a->bias ? tensor_ints(op, a->experts) : NULL;
    if (!check_range(op, a->places, places, a->allows_gaps ? -1 : 0, tensor_count(a->rows) / width - 1) ||
        (experts && !check_range(op, a->experts, experts, 0, a->bias->dims[0] - 1)))
        return false;
    const float *rows = tensor_floats(op, a->rows),
                *weights = a->weights ? tensor_floats(op, a->weights) : NULL;
    const float *bias = a->bias ? tensor_floats(op, a->bias) : NULL;
    float *out = memset(scratch_floats(op, n_tokens * width), 0, n_tokens * width * sizeof *out);
    for (int i = 0; i < 2; i++)
        if (a->addends[i])
            add_scaled(out, tensor_floats(op, a->addends[i]), 1, n_tokens * width);
    for (int64_t i = 0; i < n_tokens * a->k; i++) {
        int64_t t = i / a->k, place = places[a->by_token ? i : i % a->k * n_tokens + t];
        float weight = weights ? weights[i] : 1;
        if (place < 0)
            continue;
        add_scaled(out + t * width, rows + place * width, weight, width);
        if (experts)
            add_scaled(out + t * width, bias + experts[i] * width, weight, width);
    }
    tensor_write(a->out, out);
    return true;
}

EXPORT int aclnnMoeFinalizeRoutingV2GetWorkspaceSize(const struct tensor *rows, const struct tensor *places,
                                                     const struct tensor *x1, const struct tensor *x2,
                                                     const struct tensor *bias, const struct tensor *weights,
                                                     const struct tensor *experts, int64_t mode,
                                                     const struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnMoeFinalizeRoutingV2", run_finalize, sizeof(struct finalize));
    struct finalize *a = op_arguments(op);
    a->rows = op_tensor(op, "expandedX", rows, FLOATS, INPUT | NOT_EMPTY);
    uint64_t same = ONLY(a->rows->type), weight_types = a->rows->type == BF16 ? same | ONLY(F32) : same;
    a->places = op_tensor(op, "expandedRowIdx", places, ONLY(I32), INPUT | NOT_EMPTY);
    a->addends[0] = op_optional(op, "x1", x1, same);
    a->addends[1] = op_optional(op, "x2", x2, same);
    a->bias = op_optional(op, "bias", bias, same);
    a->weights = op_optional(op, "scales", weights, standin_chip() == CHIP_950 ? FLOATS : weight_types);
    a->experts = op_optional(op, "expertIdx", experts, ONLY(I32));
    a->out = op_tensor(op, "out", out, same, OUTPUT | DENSE);
    a->k = a->weights ? tensor_dim(a->weights, 1) : 1;
    a->by_token = mode >= 2;
    a->allows_gaps = mode % 2;
    int64_t n_tokens = tensor_dim(a->out, 0), width = tensor_dim(a->out, 1);
    require_range(op, ERR_INVALID, "dropPadMode", mode, 0, 3);
    op_require(op, x1 || !x2, "x2 needs x1");
    op_require(op, experts || !bias, "bias needs expertIdx");
    op_rank(op, a->out, 2, 2);
    op_rank(op, a->rows, 2 + a->allows_gaps, 2 + a->allows_gaps);
    if (a->allows_gaps) {
        require_shape(op, ERR_INNER_NULL, a->rows, DIMS(-1, -1, width));
        require_range(op, ERR_INNER_NULL, "the number of experts in expandedX", tensor_dim(a->rows, 0), a->k,
                      INT32_MAX);
    } else {
        require_shape(op, ERR_INNER_NULL, a->rows, DIMS(n_tokens * a->k, width));
    }
    require_shape(op, ERR_INNER_NULL, a->places, DIMS(n_tokens * a->k));
    require_shape(op, ERR_INNER_NULL, a->addends[0], DIMS(n_tokens, width));
    require_shape(op, ERR_INNER_NULL, a->addends[1], DIMS(n_tokens, width));
    require_shape(op, ERR_INNER_NULL, a->bias, DIMS(-1, width));
    require_shape(op, ERR_INNER_NULL, a->weights, DIMS(n_tokens, a->k));
    require_shape(op, ERR_INNER_NULL, a->experts, DIMS(n_tokens, a->k));
    op_workspace(op, tensor_bytes(a->out));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnMoeFinalizeRoutingV2)
