#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"
#include "backend/ascend/launch.h"

bool fused_add_norm(struct npu_call *c, struct view y, struct view sum, struct view x, struct view update,
                    struct view gain, double eps)
{
    if (!fuses(c, FUSE_ADD_NORM) || !update.address)
        return false;
    const struct view unused = F32(c, x.dims[0], 1);
    LAUNCH(c, AddRmsNorm, T(x), T(update), T(gain), REAL(eps), T(y), T(unused), T(sum));
    return true;
}

bool fused_situ(struct npu_call *c, struct view y, struct view both, struct activation activation)
{
    if (!fuses(c, FUSE_SITU) || activation.gate_cap <= 0 || !view_is_dense(y) || y.type != both.type)
        return false;
    LAUNCH(c, SituGlu, T(both), 0, REAL(activation.gate_cap), REAL(activation.up_cap), true,
           T(view_lift(y, 0)));
    return true;
}

/* The second operator could add the update too, but only after rounding it to BF16. */
bool fused_residual_mix(struct npu_call *c, const struct residual_mix_op *op)
{
    enum { MOST_WIDTH = 8192, MOST_BANKED = 64 };
    const int64_t n_rows = op->sum.n_rows;
    const int64_t width = op->sum.width;
    const int64_t n_banked = op->bank.width / width;
    if (!fuses(c, FUSE_RESIDUALS) || width > MOST_WIDTH || n_banked > MOST_BANKED || op->eps <= 0 ||
        !view_is_dense(view_of(c, op->sum)))
        return false;
    if (tensor_exists(op->update))
        add(c, view_of(c, op->sum), view_of(c, op->sum), view_of(c, op->update));
    const struct view query = vector_of(c, op->query);
    const struct view bank = view_split(dense_as(c, view_of(c, op->bank), ACL_FLOAT), 1, n_banked);
    const struct view count =
        view_retype(fill(c, take(c, ACL_INT64, SHAPE(1)), (double)n_banked), ACL_UINT64);
    const struct view weighted = F32(c, n_rows, width);
    const struct view largest = F32(c, n_rows);
    const struct view sum = F32(c, n_rows);
    LAUNCH(c, BlockAttnResPrepare, T(bank), T(count), T(view_lift(query, 0)), T(view_lift(weighted, 0)),
           T(view_lift(largest, 0)), T(view_lift(sum, 0)), REAL(op->eps));
    const struct view nothing = fill(c, BF16(c, n_rows, width), 0);
    const struct view mix = BF16(c, n_rows, width);
    LAUNCH(c, BlockAttnResUpdate, T(view_of(c, op->sum)), T(nothing), T(query), T(weighted), T(largest),
           T(sum), REAL(op->eps), T(mix));
    rms_norm(c, view_of(c, op->y), assign(c, weighted, mix), vector_of(c, op->gain), op->eps);
    return true;
}

bool fused_quantized(struct npu_call *c, struct view y, struct view x, const struct weight *w)
{
    enum { LONGEST = 65535 };
    const struct npu_weight own = stored(c, w);
    const enum weight_form form = own.packing.form;
    if (!fuses(c, FUSE_QUANTIZED) || form == FORM_FLOAT || w->n_inputs <= SCALE_INPUTS ||
        w->n_inputs > LONGEST || (form == FORM_FP4 && w->n_inputs % (2 * SCALE_INPUTS)))
        return false;
    const aclDataType type = form == FORM_INT8 ? ACL_INT8 : form == FORM_INT4 ? ACL_INT4 : ACL_FLOAT4_E2M1;
    const struct view values = view_dense(own.values, type, SHAPE(w->n_outputs, w->n_inputs));
    const struct view scales =
        view_retype(view_pick(stored_scales(own), 0, 0), form == FORM_FP4 ? ACL_FLOAT8_E8M0 : ACL_BF16);
    FOR_TILES (c, first, n, w->n_outputs, LONGEST + 1 - PACKED_ROWS) {
        const struct view result = BF16(c, x.dims[0], n);
        LAUNCH(c, WeightQuantBatchMatmulV2, T(x), T(view_transpose(view_rows(values, first, n))),
               T(view_transpose(view_rows(scales, first, n))), NULL, NULL, NULL, NULL, SCALE_INPUTS,
               T(result));
        assign(c, view_columns(y, first, n), result);
    }
    return true;
}
