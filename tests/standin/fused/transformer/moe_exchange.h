/* What MoeDistributeDispatchV2 and MoeDistributeCombineV2 have in common. Rank r holds the r-th run of
 * experts. */
#ifndef STANDIN_FUSED_MOE_EXCHANGE_H
#define STANDIN_FUSED_MOE_EXCHANGE_H

#include "common.h"

/* The attributes that both take, as they come. */
struct exchange_call {
    const char *group;
    int64_t n_ranks, rank, n_experts;
    const char *tp_group;
    int64_t tp_size, tp_rank, shard_type, n_shared, n_shared_ranks, global_batch;
    const char *algorithm;
};

struct exchange {
    const struct tensor *tokens, *experts, *mask; /* this rank's own [batch, width], and its choices */
    const struct tensor *rows, *notes,
        *counts; /* what its experts get, and the two tensors that describe that */
    struct comm *comm;
    int64_t n_ranks, rank, n_experts, n_local, batch, most_batch, k, width;
};

/* Phase one, once the tensors are declared. */
void exchange_check(struct op *op, struct exchange *e, const struct exchange_call *call);

/* What travels: one token's row for one of its experts. */
struct letter {
    int32_t rank;   /* where it goes; once received, where it came from */
    int32_t choice; /* token * k + j, on the token's own rank */
    int32_t expert;
    float row[];
};

struct mail {
    char *letters;
    size_t letter_size;
    int64_t n;
};

struct mail mail_new(struct op *op, const struct exchange *e, int64_t room);
struct letter *mail_at(const struct mail *mail, int64_t i);
/* Replaces the letters by those that came, in the order of their ranks and then as they were sent. */
bool mail_exchange(struct op *op, const struct exchange *e, struct mail *mail, int64_t quant_mode);

/* The expert of each choice, with -1 where the mask is false; or NULL after a fault. */
const int64_t *exchange_choices(struct op *op, const struct exchange *e);

/* Dispatch describes each row in 128 numbers, whose meaning is the vendor's secret. These are the stand-in's.
 */
enum { NOTE_RANK, NOTE_CHOICE, NOTE_EXPERT, NOTE_SEAL, NOTE_SIZE = 128 };
/* A digest of a note, its place, the number of rows and the settings, by which Combine knows its Dispatch. */
int64_t exchange_seal(const struct exchange *e, const int64_t *note, int64_t row, int64_t n_rows);

#endif
