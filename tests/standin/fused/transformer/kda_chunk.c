/* ChunkKdaFwd. The results that only a backward pass would want are NaN. */
#include "kda.h"

#include <math.h>
#include <string.h>

enum { GK, AQK, AKK, W, U, QG, KG, V_NEW, H, N_INTERMEDIATES };

struct chunk_kda {
    struct kda kda;
    const struct tensor *initial, *final, *intermediates[N_INTERMEDIATES];
    struct int_array starts;
    int64_t n_sequences, chunk_size;
};

static int64_t start_of(const struct chunk_kda *a, int64_t sequence)
{
    return a->starts.n ? a->starts.items[sequence] : sequence * (a->kda.n_tokens / a->kda.batch);
}

static bool run(struct op *op, const void *arguments)
{
    const struct chunk_kda *a = arguments;
    const struct kda *kda = &a->kda;
    struct kda_values x = kda_read(op, kda);
    int64_t size = kda->key_width * kda->value_width;
    float *state = scratch_floats(op, size);
    for (int64_t s = 0; s < a->n_sequences; s++)
        for (int64_t head = 0; head < kda->heads; head++) {
            memset(state, 0, size * sizeof *state);
            if (a->initial) {
                struct tensor initial = kda_state(kda, a->initial, s, head);
                tensor_read(&initial, state);
            }
            for (int64_t t = start_of(a, s); t < start_of(a, s + 1); t++)
                kda_step(kda, &x, t, head, state);
            if (a->final) {
                struct tensor final = kda_state(kda, a->final, s, head);
                tensor_write(&final, state);
            }
        }
    tensor_write(kda->out, x.out);
    for (int i = 0; i < N_INTERMEDIATES; i++)
        if (a->intermediates[i])
            tensor_fill(a->intermediates[i], NAN);
    return true;
}

static bool check_sequences(struct op *op, struct chunk_kda *a)
{
    a->n_sequences = a->kda.batch;
    if (!a->starts.n)
        return op_ok(op);
    a->n_sequences = (int64_t)a->starts.n - 1;
    op_require(op, a->kda.batch == 1, "cuSeqlens needs a batch of 1");
    require_range(op, ERR_INVALID, "the number of sequences in cuSeqlens", a->n_sequences, 1, 1024);
    return op_require(op,
                      start_of(a, 0) == 0 && start_of(a, a->n_sequences) == a->kda.n_tokens &&
                          are_running_sums(a->starts.items, a->n_sequences + 1, a->kda.n_tokens),
                      "cuSeqlens does not run from 0 to the %" PRId64 " tokens of q", a->kda.n_tokens);
}

/* Returns how many chunks there are. */
static int64_t check_chunks(struct op *op, const struct chunk_kda *a, struct int_array pairs)
{
    size_t at = 0;
    bool listed = a->starts.n > 0;
    for (int64_t s = 0; s < a->n_sequences; s++)
        for (int64_t chunk = 0; chunk * a->chunk_size < start_of(a, s + 1) - start_of(a, s); chunk++, at += 2)
            listed = listed && at + 1 < pairs.n && pairs.items[at] == s && pairs.items[at + 1] == chunk;
    op_require(op, !pairs.n || (listed && at == pairs.n),
               "chunkIndices does not list the chunks of cuSeqlens in order");
    return (int64_t)at / 2;
}

static void check_intermediates(struct op *op, const struct chunk_kda *a, int64_t n_chunks)
{
    const struct kda *kda = &a->kda;
    int64_t k = kda->key_width, v = kda->value_width;
    const int64_t widths[H] = {
        [GK] = k,   [AQK] = a->chunk_size, [AKK] = a->chunk_size, [W] = k, [U] = v, [QG] = k, [KG] = k,
        [V_NEW] = v};
    for (int i = 0; i < H; i++) {
        int64_t dims[] = {kda->batch, kda->heads, kda->n_tokens / kda->batch, widths[i]};
        op_shape(op, a->intermediates[i], 3 + kda->batched, dims + !kda->batched);
    }
    int64_t dims[] = {kda->batch, n_chunks / kda->batch, kda->heads, kda->value_first ? v : k,
                      kda->value_first ? k : v};
    op_shape(op, a->intermediates[H], 4 + kda->batched, dims + !kda->batched);
}

EXPORT int aclnnChunkKdaFwdGetWorkspaceSize(
    const struct tensor *q, const struct tensor *k, const struct tensor *v, const struct tensor *g,
    const struct tensor *beta, const struct tensor *a_log, const struct tensor *dt_bias,
    const struct tensor *initial, const struct int_array *starts, const struct int_array *chunks,
    const char *layout, double scale, int64_t chunk_size, bool safe_gate, double lower_bound, bool raw_gate,
    bool value_first, const struct tensor *out, const struct tensor *final, const struct tensor *gk,
    const struct tensor *aqk, const struct tensor *akk, const struct tensor *w, const struct tensor *u,
    const struct tensor *qg, const struct tensor *kg, const struct tensor *v_new, const struct tensor *h,
    PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnChunkKdaFwd", run, sizeof(struct chunk_kda));
    struct chunk_kda *a = op_arguments(op);
    struct kda *kda = &a->kda;
    op_since(op, 9, 2);
    int order = require_word(op, ERR_INVALID, "layout", layout, "TND NTD BSND BNSD");
    *kda = (struct kda){.scale = scale,
                        .lower_bound = lower_bound,
                        .batched = order >= 2,
                        .head_major = order % 2,
                        .raw_gate = raw_gate,
                        .safe_gate = safe_gate,
                        .value_first = value_first};
    kda->q = op_tensor(op, "q", q, HALVES, INPUT | NOT_EMPTY);
    uint64_t same = ONLY(kda->q->type);
    kda->k = op_input(op, "k", k, same);
    kda->v = op_tensor(op, "v", v, same, INPUT | NOT_EMPTY);
    kda->g = op_input(op, "g", g, ONLY(F32) | ONLY(BF16));
    kda->beta = op_input(op, "beta", beta, ONLY(F32) | ONLY(BF16));
    kda->a_log = op_tensor(op, "aLog", a_log, ONLY(F32), raw_gate ? INPUT : INPUT | OPTIONAL);
    kda->dt_bias = op_optional(op, "dtBias", dt_bias, ONLY(F32));
    a->initial = op_optional(op, "initialState", initial, ONLY(F32));
    a->starts = op_ints(op, "cuSeqlens", starts, INPUT | OPTIONAL);
    struct int_array pairs = op_ints(op, "chunkIndices", chunks, INPUT | OPTIONAL);
    kda->out = op_tensor(op, "attnOut", out, same, OUTPUT | DENSE);
    a->final = op_tensor(op, "finalStateOut", final, ONLY(F32), OUTPUT | OPTIONAL | DENSE);
    static const char *const names[] = {"gkOut", "aqkOut", "akkOut",  "wOut", "uOut",
                                        "qgOut", "kgOut",  "vNewOut", "hOut"};
    const struct tensor *intermediates[] = {gk, aqk, akk, w, u, qg, kg, v_new, h};
    for (int i = 0; i < N_INTERMEDIATES; i++)
        a->intermediates[i] = op_tensor(op, names[i], intermediates[i], i == GK ? ONLY(F32) : same,
                                        OUTPUT | DENSE | (i == AQK || i == AKK ? 0 : OPTIONAL));
    a->chunk_size = chunk_size;
    require_one_of(op, ERR_INVALID, "chunkSize", chunk_size, DIMS(64, 128));
    op_rank(op, kda->dt_bias, 1, 1);
    kda_check(op, kda);
    require_range(op, ERR_INVALID, "the number of heads in v", kda->heads, 1, 128);
    require_range(op, ERR_INVALID, "the width of q", kda->key_width, 16, 256);
    require_multiple(op, ERR_INVALID, "the width of q", kda->key_width, 16);
    require_range(op, ERR_INVALID, "the width of v", kda->value_width, 16, 256);
    if (require_multiple(op, ERR_INVALID, "the width of v", kda->value_width, 16) && check_sequences(op, a)) {
        kda_check_states(op, kda, a->initial, a->n_sequences);
        kda_check_states(op, kda, a->final, a->n_sequences);
        check_intermediates(op, a, check_chunks(op, a, pairs));
    }
    op_workspace(op, 4 * tensor_bytes(kda->v));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnChunkKdaFwd)
