/* MoeDistributeDispatchV2: sends each token to the ranks of its experts. */
#include "moe_exchange.h"

#include <math.h>

struct dispatch {
    struct exchange exchange;
    const struct tensor *scales, *per_expert, *row_weights;
    int64_t quant_mode;
    bool running_sums;
};

static void write_row(const struct dispatch *a, int64_t i, float *values, float *scales)
{
    const struct exchange *e = &a->exchange;
    if (a->quant_mode) {
        quantise_row(e->rows->type, values, e->width, scales);
        struct tensor row_scales = tensor_narrow(a->scales, 0, i, 1);
        tensor_write(&row_scales, scales);
    }
    struct tensor row = tensor_select(e->rows, 0, i);
    tensor_write(&row, values);
}

/* Rows go in the order of their experts, and then of their ranks. */
static void deliver(struct op *op, const struct dispatch *a, const struct mail *mail)
{
    const struct exchange *e = &a->exchange;
    int64_t *ends = scratch_zeros(op, tensor_count(e->counts)), *next = scratch_zeros(op, e->n_experts);
    int64_t *notes = scratch_zeros(op, tensor_count(e->notes)), *per_expert = scratch_zeros(op, e->n_local);
    float *scales = scratch_floats(op, scales_per_row(e->rows->type, e->width));
    for (int64_t i = 0; i < mail->n; i++) {
        const struct letter *letter = mail_at(mail, i);
        ends[letter->expert % e->n_local * e->n_ranks + letter->rank]++;
        per_expert[letter->expert % e->n_local]++;
    }
    for (int64_t i = 1; i < e->n_experts; i++) {
        next[i] = ends[i - 1];
        ends[i] += ends[i - 1];
    }
    for (int64_t i = 1; a->running_sums && i < e->n_local; i++)
        per_expert[i] += per_expert[i - 1];
    for (int64_t i = 0; i < mail->n; i++) {
        struct letter *letter = mail_at(mail, i);
        int64_t row = next[letter->expert % e->n_local * e->n_ranks + letter->rank]++,
                *note = notes + row * NOTE_SIZE;
        note[NOTE_RANK] = letter->rank;
        note[NOTE_CHOICE] = letter->choice;
        note[NOTE_EXPERT] = letter->expert;
        note[NOTE_SEAL] = exchange_seal(e, note, row, mail->n);
        write_row(a, row, letter->row, scales);
    }
    tensor_write_ints(e->counts, ends);
    tensor_write_ints(e->notes, notes);
    tensor_write_ints(a->per_expert, per_expert);
}

static bool run(struct op *op, const void *arguments)
{
    const struct dispatch *a = arguments;
    const struct exchange *e = &a->exchange;
    const int64_t *experts = exchange_choices(op, e);
    if (!experts)
        return false;
    struct mail mail = mail_new(op, e, e->batch * e->k);
    for (int32_t i = 0; i < e->batch * e->k; i++) {
        if (experts[i] < 0)
            continue;
        struct letter *letter = mail_at(&mail, mail.n++);
        *letter = (struct letter){.rank = experts[i] / e->n_local, .choice = i, .expert = experts[i]};
        tensor_read_run(e->tokens, i / e->k * e->width, 1, e->width, letter->row);
    }
    if (!mail_exchange(op, e, &mail, a->quant_mode))
        return false;
    tensor_fill(e->rows, e->rows->type == I8 ? -128 : NAN);
    if (a->scales)
        tensor_fill(a->scales, NAN);
    if (a->row_weights)
        tensor_fill(a->row_weights, NAN);
    deliver(op, a, &mail);
    return true;
}

/* The types that the rows may have. */
static uint64_t check_quant_mode(struct op *op, int64_t mode, enum type plain)
{
    if (standin_chip() != CHIP_950) {
        require_one_of(op, ERR_TILING, "quantMode", mode, DIMS(0, 2));
    } else {
        require_range(op, ERR_TILING, "quantMode", mode, 0, 4);
        unimplemented(op, mode == 1 || mode == 3, "quantMode 1 and 3");
    }
    if (mode == 0)
        return ONLY(plain);
    return mode == 2 ? ONLY(I8) : FP8;
}

EXPORT int aclnnMoeDistributeDispatchV2GetWorkspaceSize(
    const struct tensor *x, const struct tensor *experts, const struct tensor *smoothing,
    const struct tensor *mask, const struct tensor *weights, const char *group, int64_t n_ranks, int64_t rank,
    int64_t n_experts, const char *tp_group, int64_t tp_size, int64_t tp_rank, int64_t shard_type,
    int64_t n_shared, int64_t n_shared_ranks, int64_t quant_mode, int64_t global_batch, int64_t counts_type,
    const char *algorithm, const struct tensor *rows, const struct tensor *scales, const struct tensor *notes,
    const struct tensor *per_expert, const struct tensor *counts, const struct tensor *tp_counts,
    const struct tensor *row_weights, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnMoeDistributeDispatchV2", run, sizeof(struct dispatch));
    struct dispatch *a = op_arguments(op);
    struct exchange *e = &a->exchange;
    unsigned unless_a2 = standin_chip() == CHIP_A2 ? 0 : OPTIONAL;
    a->quant_mode = quant_mode;
    a->running_sums = counts_type == 0;
    e->tokens = op_tensor(op, "x", x, HALVES, INPUT | DENSE);
    e->experts = op_tensor(op, "expertIds", experts, ONLY(I32), INPUT | DENSE);
    uint64_t row_types = check_quant_mode(op, quant_mode, e->tokens->type);
    unimplemented(op, smoothing && quant_mode == 2, "scales");
    require_absent(op, "scales", smoothing, INPUT);
    e->mask = op_optional(op, "xActiveMask", mask, ONLY(BOOL));
    weights = op_tensor(op, "expertScales", weights, ONLY(F32), INPUT | unless_a2);
    op_require(op, !weights || standin_chip() != CHIP_A3, "expertScales has to be NULL on this chip");
    e->rows = op_output(op, "expandXOut", rows, row_types);
    a->scales = op_tensor(op, "dynamicScalesOut", scales, ONLY(quant_mode == 4 ? F8_E8M0 : F32),
                          quant_mode ? OUTPUT : OUTPUT | OPTIONAL);
    e->notes = op_output(op, "assistInfoForCombineOut", notes, ONLY(I32));
    a->per_expert = op_output(op, "expertTokenNumsOut", per_expert, ONLY(I64));
    e->counts = op_output(op, "epRecvCountsOut", counts, ONLY(I32));
    op_tensor(op, "tpRecvCountsOut", tp_counts, ONLY(I32), OUTPUT | OPTIONAL);
    a->row_weights = op_tensor(op, "expandScalesOut", row_weights, ONLY(F32), OUTPUT | unless_a2);
    require_range(op, ERR_TILING, "expertTokenNumsType", counts_type, 0, 1);
    struct exchange_call call = {group,   n_ranks,    rank,     n_experts,      tp_group,     tp_size,
                                 tp_rank, shard_type, n_shared, n_shared_ranks, global_batch, algorithm};
    exchange_check(op, e, &call);
    int64_t n_rows = tensor_dim(e->rows, 0);
    require_shape(op, ERR_TILING, weights, DIMS(e->batch, e->k));
    require_shape(op, ERR_TILING, a->per_expert, DIMS(e->n_local));
    if (weights)
        require_shape(op, ERR_TILING, a->row_weights, DIMS(n_rows));
    if (quant_mode == 2)
        require_shape(op, ERR_TILING, a->scales, DIMS(n_rows));
    if (quant_mode == 4)
        require_shape(op, ERR_TILING, a->scales, DIMS(n_rows, scales_per_row(e->rows->type, e->width)));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnMoeDistributeDispatchV2)
