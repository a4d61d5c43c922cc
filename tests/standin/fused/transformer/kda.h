/* The gated delta rule, token by token, which both ChunkKdaFwd and RecurrentKda compute. */
#ifndef STANDIN_FUSED_KDA_H
#define STANDIN_FUSED_KDA_H

#include "common.h"

struct kda {
    const struct tensor *q, *k, *v, *g, *beta, *a_log, *dt_bias, *out;
    int64_t batch, n_tokens, key_heads, heads, key_width, value_width; /* n_tokens: of the whole batch */
    float scale, lower_bound;
    bool batched, head_major, raw_gate, safe_gate, value_first;
};

/* Finds the sizes, and checks the shapes of the inputs and of `out`, the gate's settings, and the heads. */
void kda_check(struct op *op, struct kda *a);
void kda_check_states(struct op *op, const struct kda *a, const struct tensor *states, int64_t n_slots);

/* The inputs, each [tokens, heads, ...], and room for the output. */
struct kda_values {
    float *q, *k, *v, *decay, *beta, *out;
};
struct kda_values kda_read(struct op *op, const struct kda *a); /* `out` starts as NaN */
/* One head's matrix in a slot, as [V, K]. */
struct tensor kda_state(const struct kda *a, const struct tensor *states, int64_t slot, int64_t head);
void kda_step(const struct kda *a, const struct kda_values *x, int64_t token, int64_t head, float *state);

#endif
