/* CausalConv1dFn and CausalConv1dUpdate: a short convolution over time, whose last inputs stay in a pool. */
#include "common.h"

#include <string.h>

struct convolution {
    const struct tensor *x, *weight, *states, *bias, *starts, *slots, *modes, *y;
    int64_t n_sequences, n_tokens, width, taps, skipped_slot;
    bool silu, always_resumes;
};

/* `window` holds the taps - 1 earlier rows, and then the n new ones. */
static void convolve(const struct convolution *a, const float *window, const float *weight, const float *bias,
                     int64_t n, float *y)
{
    for (int64_t t = 0; t < n; t++, y += a->width) {
        for (int64_t i = 0; i < a->width; i++)
            y[i] = bias ? bias[i] : 0;
        for (int64_t tap = 0; tap < a->taps; tap++)
            for (int64_t i = 0; i < a->width; i++)
                y[i] += weight[tap * a->width + i] * window[(t + tap) * a->width + i];
        for (int64_t i = 0; a->silu && i < a->width; i++)
            y[i] *= sigmoid(y[i]);
    }
}

static const int64_t *read_starts(struct op *op, const struct convolution *a)
{
    int64_t n = a->n_sequences, *starts = a->starts ? tensor_ints(op, a->starts) : scratch_zeros(op, n + 1);
    bool even = true;
    for (int64_t s = 0; a->x->rank == 3 && s <= n; s++) {
        even = even && (!a->starts || starts[s] == s * a->x->dims[1]);
        starts[s] = s * a->x->dims[1];
    }
    if (even && starts[0] == 0 && starts[n] == a->n_tokens && are_running_sums(starts, n + 1, a->n_tokens))
        return starts;
    op_fault(op, "queryStartLoc does not run from 0 to the %" PRId64 " tokens of x", a->n_tokens);
    return NULL;
}

static bool check_slots(struct op *op, const struct convolution *a, const int64_t *slots)
{
    int64_t n_slots = a->states->dims[0], *uses = scratch_zeros(op, n_slots);
    for (int64_t s = 0; s < a->n_sequences; s++) {
        if (slots[s] == a->skipped_slot)
            continue;
        if (slots[s] < 0 || slots[s] >= n_slots)
            return op_fault(op, "cacheIndices has %" PRId64 ", but there are %" PRId64 " slots", slots[s],
                            n_slots);
        if (uses[slots[s]]++)
            return op_fault(op, "cacheIndices has slot %" PRId64 " twice", slots[s]);
    }
    return true;
}

static bool run(struct op *op, const void *arguments)
{
    const struct convolution *a = arguments;
    const int64_t *starts = read_starts(op, a);
    const int64_t *slots = a->slots ? tensor_ints(op, a->slots) : NULL;
    const int64_t *modes = a->modes ? tensor_ints(op, a->modes) : NULL;
    if (!starts || (slots && !check_slots(op, a, slots)) ||
        (modes && !check_range(op, a->modes, modes, 0, 1)))
        return false;
    const float *x = tensor_floats(op, a->x), *weight = tensor_floats(op, a->weight);
    const float *bias = a->bias ? tensor_floats(op, a->bias) : NULL;
    int64_t kept = (a->taps - 1) * a->width;
    float *window = scratch_floats(op, kept + a->n_tokens * a->width);
    float *y = scratch_floats(op, a->n_tokens * a->width);
    for (int64_t s = 0; s < a->n_sequences; s++) {
        int64_t first = starts[s] * a->width, n = starts[s + 1] - starts[s];
        if (slots && slots[s] == a->skipped_slot) {
            memset(y + first, 0, n * a->width * sizeof *y);
            continue;
        }
        int64_t state = (slots ? slots[s] : s) * a->states->strides[0];
        if (a->always_resumes || (modes && modes[s]))
            tensor_read_run(a->states, state, 1, kept, window);
        else
            memset(window, 0, kept * sizeof *window);
        memcpy(window + kept, x + first, n * a->width * sizeof *x);
        convolve(a, window, weight, bias, n, y + first);
        tensor_write_run(a->states, state, 1, kept, window + n * a->width);
    }
    tensor_write(a->y, y);
    return true;
}

static struct op *begin(const char *name, const struct tensor *x, const struct tensor *weight,
                        const struct tensor *states, const struct tensor *bias, const struct tensor *starts,
                        const struct tensor *slots)
{
    struct op *op = op_begin(name, run, sizeof(struct convolution));
    struct convolution *a = op_arguments(op);
    op_chips(op, CHIP_950);
    op_since(op, 9, 2);
    a->x = op_tensor(op, "x", x, HALVES, INPUT | NOT_EMPTY);
    uint64_t same = ONLY(a->x->type);
    a->weight = op_tensor(op, "weight", weight, same, INPUT | DENSE);
    /* The document allows a strided pool, but the vendor's code updates a copy of it and drops the copy. */
    a->states = op_tensor(op, "convStatesRef", states, same, IN_PLACE | DENSE);
    a->bias = op_tensor(op, "bias", bias, same, INPUT | OPTIONAL | DENSE);
    a->starts = op_tensor(op, "queryStartLoc", starts, ONLY(I32), INPUT | OPTIONAL | DENSE);
    a->slots = op_tensor(op, "cacheIndices", slots, ONLY(I32), INPUT | OPTIONAL | DENSE);
    return op;
}

static void check(struct op *op, const char *activation, int64_t null_block, const struct tensor *y)
{
    struct convolution *a = op_arguments(op);
    a->y = op_tensor(op, "y", y, ONLY(a->x->type), OUTPUT | DENSE);
    a->silu = require_word(op, ERR_INVALID, "activation", activation, "none silu");
    a->skipped_slot = null_block;
    op_rank(op, a->x, 2, 3);
    op_same_shape(op, a->y, a->x);
    a->width = tensor_dim(a->x, -1);
    a->taps = tensor_dim(a->weight, 0);
    a->n_sequences = tensor_dim(a->x, 0);
    a->n_tokens = tensor_dim(a->x, -2) * tensor_dim(a->x, -3);
    if (a->x->rank == 2 && a->starts)
        a->n_sequences = tensor_dim(a->starts, 0) - 1;
    REQUIRE(op, ERR_TILING, a->x->rank != 2 || a->starts, "queryStartLoc is NULL, but x has rank 2");
    require_range(op, ERR_TILING, "the width of x", a->width, 64, 16384);
    require_multiple(op, ERR_TILING, "the width of x", a->width, 16);
    require_range(op, ERR_TILING, "the number of rows in weight", a->taps, 2, 4);
    require_range(op, ERR_TILING, "the number of sequences in x", a->n_sequences, 1, 1024);
    require_range(op, ERR_TILING, "the number of tokens in x", a->n_tokens, a->n_sequences, 1 << 20);
    require_shape(op, ERR_TILING, a->weight, DIMS(-1, a->width));
    require_shape(op, ERR_TILING, a->states, DIMS(-1, -1, a->width));
    require_range(op, ERR_TILING, "the number of slots in convStatesRef", tensor_dim(a->states, 0),
                  a->n_sequences, INT32_MAX);
    require_range(op, ERR_TILING, "the number of rows in a slot of convStatesRef", tensor_dim(a->states, 1),
                  a->taps - 1, INT32_MAX);
    require_shape(op, ERR_TILING, a->bias, DIMS(a->width));
    require_shape(op, ERR_TILING, a->starts, DIMS(a->n_sequences + 1));
    require_shape(op, ERR_TILING, a->slots, DIMS(a->n_sequences));
    require_shape(op, ERR_TILING, a->modes, DIMS(a->n_sequences));
    op_workspace(op, a->n_sequences * tensor_bytes(a->weight));
}

EXPORT int aclnnCausalConv1dFnGetWorkspaceSize(
    const struct tensor *x, const struct tensor *weight, const struct tensor *states,
    const struct tensor *bias, const struct tensor *starts, const struct tensor *slots,
    const struct tensor *modes, const struct tensor *first_block, const struct tensor *last_block,
    const struct tensor *initial_block, const struct tensor *n_computed, const char *activation,
    int64_t null_block, int64_t block_size, const struct tensor *y, PHASE_ONE_RESULTS)
{
    struct op *op = begin("aclnnCausalConv1dFn", x, weight, states, bias, starts, slots);
    struct convolution *a = op_arguments(op);
    a->modes = op_tensor(op, "initialStateMode", modes, ONLY(I32), INPUT | OPTIONAL | DENSE);
    /* The vendor's code ignores these five, so a caller who passes them does not get what was meant. */
    require_absent(op, "blockIdxFirstScheduledToken", first_block, INPUT);
    require_absent(op, "blockIdxLastScheduledToken", last_block, INPUT);
    require_absent(op, "initialStateIdx", initial_block, INPUT);
    require_absent(op, "numComputedTokens", n_computed, INPUT);
    unimplemented(op, block_size > 0, "blockSizeToAlign");
    check(op, activation, null_block, y);
    unimplemented(op, tensor_dim(a->states, 1) >= a->taps, "spare rows in the slots of convStatesRef");
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnCausalConv1dFn)

EXPORT int aclnnCausalConv1dUpdateGetWorkspaceSize(const struct tensor *x, const struct tensor *weight,
                                                   const struct tensor *states, const struct tensor *bias,
                                                   const struct tensor *starts, const struct tensor *slots,
                                                   const struct tensor *n_accepted,
                                                   const struct tensor *last_block,
                                                   const struct tensor *initial_block, const char *activation,
                                                   int64_t null_block, int64_t longest_query,
                                                   const struct tensor *y, PHASE_ONE_RESULTS)
{
    struct op *op = begin("aclnnCausalConv1dUpdate", x, weight, states, bias, starts, slots);
    struct convolution *a = op_arguments(op);
    a->always_resumes = true;
    unimplemented(op, op_optional(op, "numAcceptedTokens", n_accepted, ONLY(I32)), "numAcceptedTokens");
    require_absent(op, "blockIdxLastScheduledToken", last_block, INPUT);
    require_absent(op, "initialStateIdx", initial_block, INPUT);
    require_shape(op, ERR_TILING, a->x, DIMS(-1, 1, -1));
    REQUIRE(op, ERR_TILING, longest_query == -1 || longest_query > 0,
            "maxQueryLen is neither -1 nor a length");
    check(op, activation, null_block, y);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnCausalConv1dUpdate)
