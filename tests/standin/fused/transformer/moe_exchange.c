#include "moe_exchange.h"

#include <stdio.h>
#include <string.h>

static void check_a2(struct op *op, const struct exchange *e, const struct exchange_call *call)
{
    if (call->algorithm && *call->algorithm)
        unimplemented(op, require_word(op, ERR_TILING, "commAlg", call->algorithm, "fullmesh hierarchy"),
                      "commAlg \"hierarchy\"");
    require_one_of(op, ERR_TILING, "epWorldSize", e->n_ranks,
                   DIMS(2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128, 192, 256, 384));
    require_range(op, ERR_TILING, "the hidden size", e->width, 32, 10240);
    require_multiple(op, ERR_TILING, "the hidden size", e->width, 32);
    require_range(op, ERR_TILING, "sharedExpertNum", call->n_shared, 0, 0);
    require_shape(op, ERR_TILING, e->mask, DIMS(e->batch));
}

static void check_later_chips(struct op *op, const struct exchange *e, const struct exchange_call *call)
{
    REQUIRE(op, ERR_TILING, !call->algorithm || !*call->algorithm, "commAlg has to be NULL on this chip");
    require_range(op, ERR_TILING, "epWorldSize", e->n_ranks, 2, standin_chip() == CHIP_A3 ? 768 : 1024);
    require_range(op, ERR_TILING, "the hidden size", e->width, 1024, 8192);
    require_range(op, ERR_TILING, "sharedExpertNum", call->n_shared, 0, 1);
    if (e->mask && e->mask->rank == 2)
        require_shape(op, ERR_TILING, e->mask, DIMS(e->batch, e->k));
    else
        require_shape(op, ERR_TILING, e->mask, DIMS(e->batch));
}

static void check_room(struct op *op, const struct exchange *e, int64_t n_shared)
{
    int64_t all_tokens = e->most_batch * e->n_ranks,
            most_rows = all_tokens * (e->n_local < e->k ? e->n_local : e->k);
    int64_t row_bytes = 2 * e->width, n_counts = e->n_experts;
    int64_t buffer = 2 * (e->n_local * all_tokens * round_up(round_up(row_bytes, 32) + 64, 512) +
                          (e->k + n_shared) * e->most_batch * round_up(row_bytes, 512));
    if (standin_chip() == CHIP_A2) {
        buffer = 2 * (most_rows * row_bytes + (2 << 20));
        n_counts += 2 * all_tokens * e->k * ((e->n_ranks + 7) / 8);
    }
    require_shape(op, ERR_TILING, e->rows, DIMS(-1, e->width));
    require_shape(op, ERR_TILING, e->notes, DIMS(-1));
    require_shape(op, ERR_TILING, e->counts, DIMS(standin_chip() == CHIP_A2 ? -1 : n_counts));
    const struct tensor *sized[] = {e->rows, e->notes, e->counts};
    const int64_t least[] = {most_rows, most_rows * NOTE_SIZE, n_counts};
    for (size_t i = 0; i < COUNT(least); i++)
        REQUIRE(op, ERR_TILING, tensor_dim(sized[i], 0) >= least[i],
                "%s has a length of %" PRId64 ", but needs %" PRId64, sized[i]->name, tensor_dim(sized[i], 0),
                least[i]);
    REQUIRE(op, ERR_TILING, comm_buffer_bytes(e->comm) >= buffer,
            "HCCL_BUFFSIZE is %" PRId64 ", but these shapes need %" PRId64, comm_buffer_bytes(e->comm) >> 20,
            round_up(buffer, 1 << 20) >> 20);
}

void exchange_check(struct op *op, struct exchange *e, const struct exchange_call *call)
{
    e->n_ranks = call->n_ranks;
    e->rank = call->rank;
    e->n_experts = call->n_experts;
    e->batch = tensor_dim(e->tokens, 0);
    e->width = tensor_dim(e->tokens, 1);
    e->k = tensor_dim(e->experts, 1);
    require_shape(op, ERR_TILING, e->tokens, DIMS(-1, -1));
    require_shape(op, ERR_TILING, e->experts, DIMS(e->batch, -1));
    bool is_a2 = standin_chip() == CHIP_A2;
    (is_a2 ? check_a2 : check_later_chips)(op, e, call);
    require_range(op, ERR_TILING, "the batch size", e->batch, 1, is_a2 ? 256 : 512);
    require_range(op, ERR_TILING, "moeExpertNum", e->n_experts, 1, 1024);
    require_range(op, ERR_TILING, "the width of expertIds", e->k, 1, e->n_experts < 16 ? e->n_experts : 16);
    require_range(op, ERR_TILING, "tpWorldSize", call->tp_size, 0, 1);
    require_range(op, ERR_TILING, "tpRankId", call->tp_rank, 0, 0);
    require_range(op, ERR_TILING, "expertShardType", call->shard_type, 0, 0);
    unimplemented(op, call->n_shared_ranks != 0, "sharedExpertRankNum");
    require_multiple(op, ERR_TILING, "moeExpertNum", e->n_experts, e->n_ranks);
    require_multiple(op, ERR_TILING, "globalBS", call->global_batch, e->n_ranks);
    REQUIRE(op, ERR_NULL, call->group && *call->group, "groupEp is empty");
    if (!op_ok(op))
        return;
    e->n_local = e->n_experts / e->n_ranks;
    e->most_batch = call->global_batch ? call->global_batch / e->n_ranks : e->batch;
    require_range(op, ERR_TILING, "globalBS / epWorldSize", e->most_batch, e->batch, is_a2 ? 256 : 512);
    REQUIRE(op, ERR_TILING, !call->tp_group || !*call->tp_group, "groupTp has to be empty");
    if (!op_ok(op) || !(e->comm = op_comm(op, call->group)))
        return;
    require_range(op, ERR_TILING, "epWorldSize", e->n_ranks, comm_size(e->comm), comm_size(e->comm));
    require_range(op, ERR_TILING, "epRankId", e->rank, comm_rank(e->comm), comm_rank(e->comm));
    check_room(op, e, call->n_shared);
    op_workspace(op, tensor_bytes(e->tokens));
}

struct mail mail_new(struct op *op, const struct exchange *e, int64_t room)
{
    size_t size = sizeof(struct letter) + e->width * sizeof(float);
    return (struct mail){.letters = op_scratch(op, room * size), .letter_size = size};
}

struct letter *mail_at(const struct mail *mail, int64_t i)
{
    return (struct letter *)(mail->letters + i * mail->letter_size);
}

bool mail_exchange(struct op *op, const struct exchange *e, struct mail *mail, int64_t quant_mode)
{
    struct parcel *sent = op_scratch(op, 2 * e->n_ranks * sizeof *sent), *received = sent + e->n_ranks;
    struct mail sorted = mail_new(op, e, mail->n);
    for (int64_t rank = 0; rank < e->n_ranks; rank++) {
        int64_t first = sorted.n;
        for (int64_t i = 0; i < mail->n; i++)
            if (mail_at(mail, i)->rank == rank)
                memcpy(mail_at(&sorted, sorted.n++), mail_at(mail, i), mail->letter_size);
        sent[rank] = (struct parcel){mail_at(&sorted, first), (sorted.n - first) * mail->letter_size};
    }
    char terms[160];
    snprintf(terms, sizeof terms,
             "batch %" PRId64 ", %" PRId64 " x %s, %" PRId64 " of %" PRId64 " experts, quantMode %" PRId64,
             e->most_batch, e->width, type_name(e->tokens->type), e->k, e->n_experts, quant_mode);
    if (!op_exchange(op, e->comm, terms, sent, received))
        return false;
    size_t size = 0;
    for (int64_t rank = 0; rank < e->n_ranks; rank++)
        size += received[rank].size;
    *mail = mail_new(op, e, (int64_t)(size / mail->letter_size));
    for (int32_t rank = 0; rank < e->n_ranks; rank++)
        for (size_t at = 0; at < received[rank].size; at += mail->letter_size) {
            struct letter *letter = mail_at(mail, mail->n++);
            memcpy(letter, (const char *)received[rank].data + at, mail->letter_size);
            letter->rank = rank;
        }
    return true;
}

static bool check_mask(struct op *op, const struct exchange *e, const int64_t *mask)
{
    for (int64_t i = 0, n = tensor_count(e->mask); i < n; i++) {
        if (!mask[i] && e->batch != e->most_batch)
            return op_fault(op, "xActiveMask has a false, which needs equal batches on all ranks");
        if (e->mask->rank == 1 && i > 0 && mask[i] && !mask[i - 1])
            return op_fault(op, "xActiveMask has a true after a false");
    }
    return true;
}

static bool check_choice(struct op *op, const struct exchange *e, const int64_t *experts, int64_t i)
{
    if (experts[i] < 0 || experts[i] >= e->n_experts)
        return op_fault(op, "expertIds has %" PRId64 ", but there are %" PRId64 " experts", experts[i],
                        e->n_experts);
    for (int64_t j = i - i % e->k; j < i; j++)
        if (experts[j] == experts[i])
            return op_fault(op, "expertIds has %" PRId64 " twice for token %" PRId64, experts[i], i / e->k);
    return true;
}

const int64_t *exchange_choices(struct op *op, const struct exchange *e)
{
    int64_t *experts = tensor_ints(op, e->experts);
    const int64_t *mask = e->mask ? tensor_ints(op, e->mask) : NULL;
    if (mask && !check_mask(op, e, mask))
        return NULL;
    for (int64_t i = 0; i < e->batch * e->k; i++) {
        if (mask && !mask[e->mask->rank == 1 ? i / e->k : i])
            experts[i] = -1;
        else if (!check_choice(op, e, experts, i))
            return NULL;
    }
    return experts;
}

int64_t exchange_seal(const struct exchange *e, const int64_t *note, int64_t row, int64_t n_rows)
{
    const int64_t parts[] = {
        note[NOTE_RANK], note[NOTE_CHOICE], note[NOTE_EXPERT], row, n_rows, e->most_batch, e->k, e->n_experts,
        e->rank};
    uint64_t digest = 1;
    for (size_t i = 0; i < COUNT(parts); i++)
        digest = (digest ^ (uint64_t)parts[i]) * 0x9e3779b97f4a7c15U;
    return (int64_t)(digest >> 33);
}
