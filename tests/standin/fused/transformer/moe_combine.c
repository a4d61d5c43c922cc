/* MoeDistributeCombineV2: sends the experts' results back the way that Dispatch noted, and sums them. */
#include "moe_exchange.h"

#include <math.h>
#include <string.h>

struct combine {
    struct exchange exchange;
    const struct tensor *weights, *shared;
};

static bool address_letters(struct op *op, const struct exchange *e, struct mail *mail)
{
    const int64_t *ends = tensor_ints(op, e->counts), *notes = tensor_ints(op, e->notes);
    int64_t n = ends[e->n_experts - 1];
    if (!are_running_sums(ends, e->n_experts, e->rows->dims[0]) || n * NOTE_SIZE > tensor_count(e->notes))
        return op_fault(op, "epSendCounts is not what Dispatch wrote");
    *mail = mail_new(op, e, n);
    for (int64_t i = 0; i < n; i++) {
        const int64_t *note = notes + i * NOTE_SIZE;
        if (note[NOTE_SEAL] != exchange_seal(e, note, i, n))
            return op_fault(
                op, "assistInfoForCombine and epSendCounts are not from a Dispatch with these settings");
        struct letter *letter = mail_at(mail, mail->n++);
        *letter = (struct letter){
            .rank = note[NOTE_RANK], .choice = note[NOTE_CHOICE], .expert = note[NOTE_EXPERT]};
        struct tensor row = tensor_select(e->rows, 0, i);
        tensor_read(&row, letter->row);
    }
    return true;
}

/* For each choice, 1 + the letter that answers it; or NULL after a fault. */
static const int64_t *match(struct op *op, const struct exchange *e, const int64_t *experts,
                            const struct mail *mail)
{
    int64_t n = e->batch * e->k, *answers = scratch_zeros(op, n);
    bool fits = true;
    for (int64_t i = 0; fits && i < mail->n; i++) {
        const struct letter *letter = mail_at(mail, i);
        fits = letter->choice < n && experts[letter->choice] == letter->expert;
        if (fits)
            answers[letter->choice] = i + 1;
    }
    for (int64_t i = 0; i < n; i++)
        fits = fits && (answers[i] || experts[i] < 0);
    if (!fits)
        op_fault(op, "expertIds and xActiveMask are not those that Dispatch was given");
    return fits ? answers : NULL;
}

static bool run(struct op *op, const void *arguments)
{
    const struct combine *a = arguments;
    const struct exchange *e = &a->exchange;
    const int64_t *experts = exchange_choices(op, e), *answers;
    struct mail mail = {0};
    if (!experts || !address_letters(op, e, &mail) || !mail_exchange(op, e, &mail, 0) ||
        !(answers = match(op, e, experts, &mail)))
        return false;
    const float *weights = tensor_floats(op, a->weights),
                *shared = a->shared ? tensor_floats(op, a->shared) : NULL;
    float *sum = scratch_floats(op, e->width);
    tensor_fill(e->tokens, NAN); /* stays for inactive tokens */
    for (int64_t t = 0; t < e->batch; t++) {
        bool active = false;
        memset(sum, 0, e->width * sizeof *sum);
        for (int64_t i = t * e->k; i < (t + 1) * e->k; i++)
            if (answers[i]) {
                add_scaled(sum, mail_at(&mail, answers[i] - 1)->row, weights[i], e->width);
                active = true;
            }
        if (shared)
            add_scaled(sum, shared + t * e->width, 1, e->width);
        if (active)
            tensor_write_run(e->tokens, t * e->width, 1, e->width, sum);
    }
    return true;
}

EXPORT int aclnnMoeDistributeCombineV2GetWorkspaceSize(
    const struct tensor *rows, const struct tensor *experts, const struct tensor *notes,
    const struct tensor *counts, const struct tensor *weights, const struct tensor *tp_counts,
    const struct tensor *mask, const struct tensor *activation_scale, const struct tensor *weight_scale,
    const struct tensor *group_list, const struct tensor *row_weights, const struct tensor *shared,
    const char *group, int64_t n_ranks, int64_t rank, int64_t n_experts, const char *tp_group,
    int64_t tp_size, int64_t tp_rank, int64_t shard_type, int64_t n_shared, int64_t n_shared_ranks,
    int64_t global_batch, int64_t out_type, int64_t quant_mode, int64_t list_type, const char *algorithm,
    const struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnMoeDistributeCombineV2", run, sizeof(struct combine));
    struct combine *a = op_arguments(op);
    struct exchange *e = &a->exchange;
    bool is_a2 = standin_chip() == CHIP_A2;
    e->rows = op_input(op, "expandX", rows, HALVES);
    e->experts = op_input(op, "expertIds", experts, ONLY(I32));
    e->notes = op_input(op, "assistInfoForCombine", notes, ONLY(I32));
    e->counts = op_input(op, "epSendCounts", counts, ONLY(I32));
    a->weights = op_input(op, "expertScales", weights, ONLY(F32));
    require_absent(op, "tpSendCounts", tp_counts, INPUT);
    e->mask = op_optional(op, "xActiveMask", mask, ONLY(BOOL));
    require_absent(op, "activationScale", activation_scale, INPUT);
    require_absent(op, "weightScale", weight_scale, INPUT);
    require_absent(op, "groupList", group_list, INPUT);
    if (is_a2) {
        require_shape(op, ERR_TILING, op_input(op, "expandScales", row_weights, ONLY(F32)),
                      DIMS(tensor_dim(e->rows, 0)));
        require_absent(op, "sharedExpertX", shared, INPUT);
    } else {
        require_absent(op, "expandScales", row_weights, INPUT);
        a->shared = op_optional(op, "sharedExpertX", shared, ONLY(e->rows->type));
    }
    e->tokens = op_tensor(op, "xOut", out, ONLY(e->rows->type), OUTPUT | DENSE);
    require_range(op, ERR_TILING, "outDtype", out_type, 0, 0);
    require_range(op, ERR_TILING, "groupListType", list_type, 0, 0);
    unimplemented(op, quant_mode != 0, "commQuantMode");
    struct exchange_call call = {group,   n_ranks,    rank,     n_experts,      tp_group,     tp_size,
                                 tp_rank, shard_type, n_shared, n_shared_ranks, global_batch, algorithm};
    exchange_check(op, e, &call);
    require_shape(op, ERR_TILING, a->weights, DIMS(e->batch, e->k));
    require_shape(op, ERR_TILING, a->shared, DIMS(e->batch, e->width));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnMoeDistributeCombineV2)
