#include "backend/check/families.h"
#include "base/alloc.h"

enum { N_HEADS = 2, HEAD_WIDTH = 128, WIDTH = N_HEADS * HEAD_WIDTH, N_SLOTS = 6, N_TAPS = 4 };

/* A state may be new, or stay in its slot, or move to another. */
static const struct batch_sequence prefill[] = {{.n_rows = 75, .source_slot = NO_SLOT, .target_slot = 3},
                                                {.n_rows = 2, .source_slot = 1, .target_slot = 1},
                                                {.n_rows = 1, .source_slot = 4, .target_slot = 4},
                                                {.n_rows = 17, .source_slot = 0, .target_slot = 5}};
static const struct batch_sequence decode[] = {{.n_rows = 1, .source_slot = 2, .target_slot = 2},
                                               {.n_rows = 1, .source_slot = NO_SLOT, .target_slot = 0},
                                               {.n_rows = 1, .source_slot = 1, .target_slot = 4}};

static void convolve(struct trial *t, const struct batch_sequence *sequences, int count)
{
    const struct batch batch = trial_batch(t, sequences, count, 2);
    struct short_conv_op op = {.y = trial_empty(t, batch.most_rows, WIDTH), .batch = &batch};
    op.history = trial_noise(t, N_SLOTS, (N_TAPS - 1) * WIDTH, 2);
    op.x = trial_noise(t, batch.most_rows, WIDTH, 2);
    op.taps = trial_vector(t, N_TAPS, WIDTH, 0, 1);
    stream_queue(t->stream, OP_SHORT_CONV, &op);
    trial_keep(t, op.y);
    trial_keep(t, op.history);
}

void case_conv_prefill(struct trial *t)
{
    convolve(t, prefill, COUNT_OF(prefill));
}

void case_conv_decode(struct trial *t)
{
    convolve(t, decode, COUNT_OF(decode));
}

/* A wide bias shuts some channels' gates for good, and opens others'. Keys have a common part, as real ones
 * do. */
static void scan(struct trial *t, const struct batch_sequence *sequences, int count, float lower_bound,
                 float bias_spread)
{
    const struct batch batch = trial_batch(t, sequences, count, 2);
    const int n_rows = batch.most_rows;
    struct kda_op op = {
        .y = trial_empty(t, n_rows, WIDTH), .lower_bound = lower_bound, .eps = 1e-6F, .batch = &batch};
    op.state = trial_noise(t, N_SLOTS, WIDTH * HEAD_WIDTH, 0.0625F);
    op.q = trial_noise(t, n_rows, WIDTH, 1);
    op.k = trial_noise(t, n_rows, WIDTH, 2);
    op.v = trial_noise(t, n_rows, WIDTH, 1);
    op.decay = trial_noise(t, n_rows, WIDTH, 2);
    op.beta = trial_noise(t, n_rows, N_HEADS, 4);
    op.decay_bias = trial_vector(t, 1, WIDTH, -3, bias_spread);
    op.rate = trial_vector(t, 1, N_HEADS, 1.5F, 0.5F);
    op_gelu(t->stream, .x = op.k);
    stream_queue(t->stream, OP_KDA, &op);
    trial_keep(t, op.y);
    for (int slot = 0; slot < N_SLOTS; slot++)
        trial_keep(t, tensor_rows(op.state, slot, 1));
}

void case_kda_prefill(struct trial *t)
{
    scan(t, prefill, COUNT_OF(prefill), -5, 2);
}

void case_kda_extremes(struct trial *t)
{
    scan(t, prefill, COUNT_OF(prefill), -5, 256);
}

void case_kda_softplus(struct trial *t)
{
    scan(t, prefill, COUNT_OF(prefill), 0, 2);
    scan(t, prefill, COUNT_OF(prefill), 0, 256);
}

void case_kda_decode(struct trial *t)
{
    scan(t, decode, COUNT_OF(decode), -5, 2);
}
