/* RecurrentKda: a few tokens of each sequence, on a pool of states. */
#include "kda.h"

#include <math.h>

enum { MOST_TOKENS_BEFORE_950 = 8 };

struct recurrent_kda {
    struct kda kda;
    const struct tensor *pool, *final, *starts, *slots, *n_accepted;
    int64_t n_sequences;
    bool in_place, returns_final, normalises, squashes_beta, doubles_beta;
};

struct plan {
    int64_t *starts;
    int64_t *sources; /* each sequence's first slot */
    int64_t *targets; /* the slot that takes the state after each token */
};

static bool plan_sequence(struct op *op, const struct recurrent_kda *a, struct plan *plan, int64_t s,
                          const int64_t *slots, int64_t *owners)
{
    int64_t first = plan->starts[s], n = plan->starts[s + 1] - first, n_slots = a->pool->dims[0];
    bool by_sequence = slots && a->slots->rank == 2;
    if (n > MOST_TOKENS_BEFORE_950 && standin_chip() != CHIP_950)
        return op_fault(op, "sequence %" PRId64 " has %" PRId64 " tokens, but this chip takes %d", s, n,
                        MOST_TOKENS_BEFORE_950);
    if (by_sequence && n > a->slots->dims[1])
        return op_fault(op, "sequence %" PRId64 " is longer than a row of ssmStateIndices", s);
    for (int64_t i = 0; i < n; i++) {
        int64_t slot = slots ? slots[(by_sequence ? s * a->slots->dims[1] : first) + i] : s;
        if (slot < 0 || slot >= n_slots)
            return op_fault(op, "ssmStateIndices has %" PRId64 ", but there are %" PRId64 " slots", slot,
                            n_slots);
        if (owners[slot] && owners[slot] != s + 1)
            return op_fault(op, "ssmStateIndices gives slot %" PRId64 " to two sequences", slot);
        owners[slot] = s + 1;
        plan->targets[first + i] = slot;
    }
    return true;
}

static bool make_plan(struct op *op, const struct recurrent_kda *a, struct plan *plan)
{
    int64_t n = a->n_sequences;
    plan->starts = a->starts ? tensor_ints(op, a->starts) : scratch_zeros(op, n + 1);
    plan->sources = scratch_zeros(op, n);
    plan->targets = scratch_zeros(op, a->kda.n_tokens);
    for (int64_t s = 1; !a->starts && s <= n; s++)
        plan->starts[s] = s * a->kda.n_tokens / n;
    if (plan->starts[0] != 0 || !are_running_sums(plan->starts, n + 1, a->kda.n_tokens))
        return op_fault(op, "cuSeqlens does not run from 0 to at most %" PRId64, a->kda.n_tokens);
    const int64_t *slots = a->slots ? tensor_ints(op, a->slots) : NULL;
    const int64_t *n_accepted = a->n_accepted ? tensor_ints(op, a->n_accepted) : NULL;
    int64_t *owners = scratch_zeros(op, a->pool->dims[0]);
    for (int64_t s = 0; s < n; s++) {
        int64_t length = plan->starts[s + 1] - plan->starts[s], accepted = n_accepted ? n_accepted[s] : 1;
        if (length == 0)
            continue;
        if (!plan_sequence(op, a, plan, s, slots, owners))
            return false;
        if (accepted < 1 || accepted > length)
            return op_fault(op, "numAcceptedTokens has %" PRId64 " for a sequence of %" PRId64, accepted,
                            length);
        plan->sources[s] = plan->targets[plan->starts[s] + accepted - 1];
    }
    return true;
}

static void normalise(float *x, int64_t n, int64_t width)
{
    for (int64_t first = 0; first < n; first += width) {
        float factor = inverse_norm(x + first, width, 1, 1e-6);
        for (int64_t i = first; i < first + width; i++)
            x[i] *= factor;
    }
}

static void advance(const struct recurrent_kda *a, const struct plan *plan, const struct kda_values *x,
                    int64_t s, float *state)
{
    int64_t end = plan->starts[s + 1];
    for (int64_t head = 0; head < a->kda.heads && plan->starts[s] < end; head++) {
        struct tensor matrix = kda_state(&a->kda, a->pool, plan->sources[s], head);
        tensor_read(&matrix, state);
        for (int64_t t = plan->starts[s]; t < end; t++) {
            kda_step(&a->kda, x, t, head, state);
            bool overwritten = t + 1 < end && plan->targets[t + 1] == plan->targets[t];
            if (overwritten || (!a->in_place && !a->returns_final))
                continue;
            matrix = kda_state(&a->kda, a->in_place ? a->pool : a->final, plan->targets[t], head);
            tensor_write(&matrix, state);
        }
    }
}

static bool run(struct op *op, const void *arguments)
{
    const struct recurrent_kda *a = arguments;
    const struct kda *kda = &a->kda;
    struct plan plan;
    if (!make_plan(op, a, &plan))
        return false;
    struct kda_values x = kda_read(op, kda);
    if (a->normalises) {
        normalise(x.q, tensor_count(kda->q), kda->key_width);
        normalise(x.k, tensor_count(kda->k), kda->key_width);
    }
    for (int64_t i = 0; a->squashes_beta && i < kda->n_tokens * kda->heads; i++)
        x.beta[i] = (a->doubles_beta ? 2 : 1) * sigmoid(x.beta[i]);
    bool separate = !is_same_view(a->final, a->pool);
    if (separate)
        tensor_fill(a->final, NAN);
    float *state = scratch_floats(op, kda->key_width * kda->value_width);
    for (int64_t s = 0; s < a->n_sequences; s++)
        advance(a, &plan, &x, s, state);
    if (separate && a->in_place && a->returns_final)
        tensor_copy(a->final, a->pool);
    tensor_write(kda->out, x.out);
    return true;
}

static void check_sequences(struct op *op, struct recurrent_kda *a)
{
    a->n_sequences = a->starts ? tensor_dim(a->starts, 0) - 1 : a->kda.batch;
    op_rank(op, a->starts, 1, 1);
    require_range(op, ERR_INVALID, "the number of sequences in cuSeqlens", a->n_sequences, 1, INT32_MAX);
    kda_check_states(op, &a->kda, a->pool, a->slots ? -1 : a->n_sequences);
    op_same_shape(op, a->final, a->pool);
    op_require(op, is_dense_from(a->pool, 2), "the matrices of initialStateRef are not dense");
    op_require(op, is_dense_from(a->final, 2), "the matrices of finalState are not dense");
    op_require(op, a->in_place || !is_same_view(a->final, a->pool),
               "finalState is initialStateRef, but inplaceFinalState is false");
    op_require(op, a->slots || !a->n_accepted, "numAcceptedTokens needs ssmStateIndices");
    op_shape(op, a->n_accepted, DIMS(a->n_sequences));
    if (a->slots && a->slots->rank == 1)
        require_range(op, ERR_INVALID, "the length of ssmStateIndices", a->slots->dims[0], a->kda.n_tokens,
                      INT32_MAX);
    else
        op_shape(op, a->slots, DIMS(a->n_sequences, -1));
}

EXPORT int aclnnRecurrentKdaGetWorkspaceSize(
    const struct tensor *q, const struct tensor *k, const struct tensor *v, const struct tensor *g,
    const struct tensor *beta, const struct tensor *pool, const struct tensor *starts,
    const struct tensor *slots, const struct tensor *a_log, const struct tensor *dt_bias,
    const struct tensor *n_accepted, const char *layout, double scale, bool returns_final, bool in_place,
    bool normalises, bool raw_gate, bool squashes_beta, bool doubles_beta, bool safe_gate, double lower_bound,
    bool value_first, const struct tensor *out, const struct tensor *final, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnRecurrentKda", run, sizeof(struct recurrent_kda));
    struct recurrent_kda *a = op_arguments(op);
    struct kda *kda = &a->kda;
    op_since(op, 9, 2);
    *a = (struct recurrent_kda){.in_place = in_place,
                                .returns_final = returns_final,
                                .normalises = normalises,
                                .squashes_beta = squashes_beta,
                                .doubles_beta = doubles_beta};
    *kda = (struct kda){.scale = scale,
                        .lower_bound = lower_bound,
                        .raw_gate = raw_gate,
                        .safe_gate = safe_gate,
                        .value_first = value_first};
    kda->batched = require_word(op, ERR_INVALID, "layout", layout, "TND BSND");
    kda->q = op_tensor(op, "query", q, ONLY(BF16), INPUT | NOT_EMPTY);
    kda->k = op_input(op, "key", k, ONLY(BF16));
    kda->v = op_tensor(op, "value", v, ONLY(BF16), INPUT | NOT_EMPTY);
    kda->g = op_input(op, "gate", g, FLOATS);
    kda->beta = op_input(op, "beta", beta, FLOATS);
    a->pool = op_tensor(op, "initialStateRef", pool, ONLY(F32) | ONLY(BF16),
                        IN_PLACE | NO_COPY | NOT_EMPTY | MAY_ALIAS);
    a->starts = op_optional(op, "cuSeqlens", starts, INDICES);
    a->slots = op_tensor(op, "ssmStateIndices", slots, INDICES, INPUT | OPTIONAL | NOT_EMPTY);
    kda->a_log = op_optional(op, "aLog", a_log, ONLY(F32));
    kda->dt_bias = op_optional(op, "dtBias", dt_bias, ONLY(F32));
    a->n_accepted = op_optional(op, "numAcceptedTokens", n_accepted, INDICES);
    kda->out = op_output(op, "attnOut", out, ONLY(BF16));
    a->final = op_tensor(op, "finalState", final, ONLY(a->pool->type), OUTPUT | NO_COPY | MAY_ALIAS);
    op_require(op, !raw_gate || a_log, "aLog is NULL, but useGateInKernel is true");
    op_require(op, raw_gate || !(a_log || dt_bias || safe_gate),
               "aLog, dtBias and safeGate need useGateInKernel");
    kda_check(op, kda);
    require_one_of(op, ERR_INVALID, "the width of query", kda->key_width, DIMS(128));
    require_one_of(op, ERR_INVALID, "the width of value", kda->value_width, DIMS(128, 256));
    check_sequences(op, a);
    op_workspace(op, 2 * tensor_bytes(kda->v));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnRecurrentKda)
