/* SparseFlashAttention: absorbed MLA over the keys that each query has chosen. */
#include "sequences.h"

#include <math.h>
#include <string.h>

enum { LATENT = 512, EXTRA = 64, WIDTH = LATENT + EXTRA, KEPT_KEYS = 16384 };

struct attention {
    struct sequences sequences;
    const struct tensor *indices, *query_extra, *key_extra, *out, *max, *sum;
    int64_t count;
    float scale;
};

struct work {
    const int64_t *indices;
    float *keys;       /* those that were read last, each in the row of its position mod KEPT_KEYS */
    int64_t *read_for; /* for each of those rows, 1 + a number for the key that it holds */
    float *chosen, *query, *scores, *out, *max, *sum;
};

/* Copies a query's keys to w->chosen and returns how many they are, or -1 after a fault. */
static int64_t gather(struct op *op, const struct attention *a, const struct work *w,
                      const struct sequence *sequence, int64_t row, int64_t visible)
{
    const struct sequences *s = &a->sequences;
    const int64_t *indices = w->indices + row * a->count;
    int64_t n = 0;
    /* The chips read no more entries than there are visible keys. */
    for (int64_t i = 0; i < a->count && i < visible; i++) {
        int64_t position = indices[i];
        if (position == -1)
            continue;
        if (n < i) {
            op_fault(op, "row %" PRId64 " of sparseIndices has -1 before a valid index", row);
            return -1;
        }
        if (position < 0 || position >= visible) {
            op_fault(op, "row %" PRId64 " of sparseIndices has %" PRId64 ", but sees %" PRId64 " keys", row,
                     position, visible);
            return -1;
        }
        int64_t place = position % KEPT_KEYS, number = position * s->n + sequence->index + 1;
        float *key = w->keys + place * WIDTH;
        if (w->read_for[place] != number &&
            !(sequence_read_key(op, s, sequence, s->key, position, key) &&
              sequence_read_key(op, s, sequence, a->key_extra, position, key + LATENT)))
            return -1;
        w->read_for[place] = number;
        memcpy(w->chosen + n++ * WIDTH, key, WIDTH * sizeof *key);
    }
    for (int64_t i = visible; n < visible && i < a->count; i++)
        if (indices[i] != -1) {
            op_fault(op, "row %" PRId64 " of sparseIndices has -1 before a valid index", row);
            return -1;
        }
    return n;
}

static void attend(const struct attention *a, const struct work *w, int64_t row, int64_t n)
{
    const struct sequences *s = &a->sequences;
    for (int64_t h = 0; h < s->heads; h++) {
        tensor_read_run(s->query, (row * s->heads + h) * LATENT, 1, LATENT, w->query + h * WIDTH);
        tensor_read_run(a->query_extra, (row * s->heads + h) * EXTRA, 1, EXTRA,
                        w->query + h * WIDTH + LATENT);
    }
    matrix_product(w->query, w->chosen, 1, WIDTH, w->scores, s->heads, n, WIDTH);
    for (int64_t i = 0; i < s->heads * n; i++)
        w->scores[i] *= a->scale;
    for (int64_t h = 0; h < s->heads; h++)
        w->sum[h] = exponentiate(w->scores + h * n, n, &w->max[h]);
    values_round(s->query->type, w->scores, s->heads * n);
    matrix_product(w->scores, w->chosen, WIDTH, 1, w->out, s->heads, LATENT, n);
    for (int64_t h = 0; h < s->heads; h++)
        for (int64_t i = 0; i < LATENT; i++)
            w->out[h * LATENT + i] /= w->sum[h];
}

static void write_row(const struct attention *a, const struct work *w, int64_t row)
{
    int64_t heads = a->sequences.heads;
    tensor_write_run(a->out, row * heads * LATENT, 1, heads * LATENT, w->out);
    if (a->max) {
        tensor_write_run(a->max, row * heads, 1, heads, w->max);
        tensor_write_run(a->sum, row * heads, 1, heads, w->sum);
    }
}

static bool run_query(struct op *op, const struct attention *a, const struct work *w,
                      const struct sequence *sequence, int64_t i)
{
    int64_t row = sequence->first_row + i, visible = sequence_visible(&a->sequences, sequence, i);
    int64_t n = gather(op, a, w, sequence, row, visible), heads = a->sequences.heads;
    if (n > 0) {
        attend(a, w, row, n);
        write_row(a, w, row);
    } else if (visible == 0) {
        /* Zeros are promised only here. A query that sees keys and chooses none keeps its NaN. */
        memset(w->out, 0, heads * LATENT * sizeof *w->out);
        memset(w->max, 0, heads * sizeof *w->max);
        memset(w->sum, 0, heads * sizeof *w->sum);
        write_row(a, w, row);
    }
    return n >= 0;
}

static bool run(struct op *op, const void *arguments)
{
    const struct attention *a = arguments;
    const struct sequences *s = &a->sequences;
    int64_t most_keys;
    const struct sequence *all = sequences_read(op, s, &most_keys);
    if (!all)
        return false;
    int64_t most_chosen = a->count < most_keys ? a->count : most_keys;
    int64_t n_kept = most_keys < KEPT_KEYS ? most_keys : KEPT_KEYS;
    struct work w = {
        .indices = tensor_ints(op, a->indices),
        .keys = scratch_floats(op, n_kept * WIDTH),
        .read_for = scratch_zeros(op, n_kept),
        .chosen = scratch_floats(op, most_chosen * WIDTH),
        .query = scratch_floats(op, s->heads * WIDTH),
        .scores = scratch_floats(op, s->heads * most_chosen),
        .out = scratch_floats(op, s->heads * LATENT),
        .max = scratch_floats(op, s->heads),
        .sum = scratch_floats(op, s->heads),
    };
    tensor_fill(a->out, NAN);
    if (a->max) {
        tensor_fill(a->max, NAN);
        tensor_fill(a->sum, NAN);
    }
    for (const struct sequence *sequence = all; sequence < all + s->n; sequence++)
        for (int64_t i = 0; i < sequence->n_queries; i++)
            if (!run_query(op, a, &w, sequence, i))
                return false;
    return true;
}

static void check_statistics(struct op *op, const struct attention *a)
{
    const struct sequences *s = &a->sequences;
    bool packed = s->query_layout == TND;
    int64_t dims[] = {s->n, 1, tensor_dim(s->query, -3), s->heads};
    REQUIRE(op, ERR_TILING, s->key_layout != PA_BSND, "returnSoftmaxLse does not work with PA_BSND");
    require_shape(op, ERR_TILING, a->max, 4 - packed, dims + packed);
    require_shape(op, ERR_TILING, a->sum, 4 - packed, dims + packed);
}

static void check_keys(struct op *op, const struct attention *a, const struct tensor *value)
{
    const struct sequences *s = &a->sequences;
    sequences_check_keys(op, s, a->key_extra, EXTRA);
    REQUIRE(op, ERR_TILING, !value || is_same_view(value, s->key),
            "value is not key, which the chips would use in its place");
    if (s->key_layout == PA_BSND && tensor_dim(s->key, 0) > 1)
        REQUIRE(op, ERR_TILING,
                s->key->strides[0] % LATENT == 0 &&
                    s->key->strides[0] / LATENT * EXTRA == a->key_extra->strides[0],
                "the pages of key and of keyRope are not the same whole number of rows apart");
}

EXPORT int aclnnSparseFlashAttentionGetWorkspaceSize(
    const struct tensor *query, const struct tensor *key, const struct tensor *value,
    const struct tensor *indices, const struct tensor *table, const struct tensor *query_lengths,
    const struct tensor *key_lengths, const struct tensor *query_extra, const struct tensor *key_extra,
    double scale, int64_t block_size, const char *query_layout, const char *key_layout, int64_t sparse_mode,
    int64_t pre_tokens, int64_t next_tokens, int64_t attention_mode, bool returns_statistics,
    const struct tensor *out, const struct tensor *max, const struct tensor *sum, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnSparseFlashAttention", run, sizeof(struct attention));
    struct attention *a = op_arguments(op);
    struct sequences *s = &a->sequences;
    unsigned required = INPUT | DENSE | NOT_EMPTY, cache = INPUT | NO_COPY | NOT_EMPTY;
    op_since(op, 9, 0);
    s->query = op_tensor(op, "query", query, HALVES, required);
    uint64_t same = ONLY(s->query->type);
    s->key = op_tensor(op, "key", key, same, cache);
    value = op_tensor(op, "value", value, same, cache | OPTIONAL);
    a->indices = op_tensor(op, "sparseIndices", indices, ONLY(I32), required);
    s->table = op_tensor(op, "blockTable", table, ONLY(I32), required | OPTIONAL);
    s->query_lengths = op_tensor(op, "actualSeqLengthsQuery", query_lengths, ONLY(I32), required | OPTIONAL);
    s->key_lengths = op_tensor(op, "actualSeqLengthsKv", key_lengths, ONLY(I32), required | OPTIONAL);
    a->query_extra = op_tensor(op, "queryRope", query_extra, same, required);
    a->key_extra = op_tensor(op, "keyRope", key_extra, same, cache);
    a->out = op_tensor(op, "attentionOut", out, same, OUTPUT | DENSE);
    unsigned statistic = OUTPUT | DENSE | (returns_statistics || max || sum ? 0 : OPTIONAL);
    a->max = op_tensor(op, "softmaxMaxOut", max, ONLY(F32), statistic);
    a->sum = op_tensor(op, "softmaxSumOut", sum, ONLY(F32), statistic);
    a->scale = scale;
    a->count = tensor_dim(a->indices, -1);
    sequences_check(op, s, query_layout, key_layout, LATENT, sparse_mode, pre_tokens, next_tokens);
    require_range(op, ERR_TILING, "attentionMode", attention_mode, 2, 2);
    if (standin_chip() == CHIP_950) {
        require_range(op, ERR_TILING, "the number of heads in query", s->heads, 1, 128);
        require_range(op, ERR_TILING, "sparseBlockSize", block_size, 1, 1);
    } else {
        require_one_of(op, ERR_TILING, "the number of heads in query", s->heads,
                       DIMS(1, 2, 4, 8, 16, 32, 64, 128));
        require_one_of(op, ERR_TILING, "sparseBlockSize", block_size, DIMS(1, 2, 4, 8, 16, 32, 64, 128));
        unimplemented(op, block_size != 1, "a sparseBlockSize other than 1");
    }
    check_keys(op, a, value);
    sequences_check_rows(op, s, a->indices, 1, a->count);
    sequences_check_rows(op, s, a->query_extra, s->heads, EXTRA);
    sequences_check_rows(op, s, a->out, s->heads, LATENT);
    if (returns_statistics)
        check_statistics(op, a);
    else
        a->max = a->sum = NULL;
    op_workspace(op, tensor_bytes(a->out));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnSparseFlashAttention)
