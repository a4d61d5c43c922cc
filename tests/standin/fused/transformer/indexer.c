/* LightningIndexer: for each query, the keys with the largest sum over heads of weight * relu(q . k). */
#include "sequences.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 128 };

struct indexer {
    struct sequences sequences;
    const struct tensor *weights, *indices, *values;
    int64_t count;
};

struct work {
    const float *queries, *weights;
    float *keys, *products, *scores;
    struct ranked *ranked;
    int64_t *indices;
};

static void score(const struct work *w, int64_t row, int64_t heads, int64_t n)
{
    matrix_product(w->queries + row * heads * WIDTH, w->keys, 1, WIDTH, w->products, heads, n, WIDTH);
    for (int64_t i = 0; i < heads * n; i++)
        w->products[i] = w->products[i] < 0 ? 0 : w->products[i];
    matrix_product(w->weights + row * heads, w->products, n, 1, w->scores, 1, n, heads);
}

/* The chips order their results differently, so a caller may count on no order. */
static void shuffle(struct ranked *items, int64_t n)
{
    for (int64_t i = 1; i < n; i++) {
        uint64_t j = ((uint64_t)i * 0x9e3779b97f4a7c15U >> 32) % (uint64_t)i;
        struct ranked moved = items[i];
        items[i] = items[j];
        items[j] = moved;
    }
}

static void choose(struct op *op, const struct indexer *a, const struct work *w, int64_t row, int64_t n)
{
    bool crowded = n > a->count, skewed = op_is_skewed(op);
    if (n > 0 && (crowded || a->values))
        score(w, row, a->sequences.heads, n);
    else
        memset(w->scores, 0, n * sizeof *w->scores);
    for (int32_t i = 0; i < n; i++)
        w->ranked[i] = (struct ranked){skewed ? -w->scores[i] : w->scores[i], i};
    if (crowded)
        sort_ranked(w->ranked, n);
    int64_t n_chosen = crowded ? a->count : n - (skewed && n > 1);
    shuffle(w->ranked, n_chosen);
    for (int64_t i = 0; i < a->count; i++) {
        w->indices[row * a->count + i] = i < n_chosen ? w->ranked[i].index : -1;
        w->scores[i] = i < n_chosen ? w->ranked[i].score : -INFINITY;
    }
    if (a->values)
        tensor_write_run(a->values, row * a->count, 1, a->count, w->scores);
}

static bool run(struct op *op, const void *arguments)
{
    const struct indexer *a = arguments;
    const struct sequences *s = &a->sequences;
    int64_t most_keys;
    const struct sequence *all = sequences_read(op, s, &most_keys);
    if (!all)
        return false;
    struct work w = {
        .queries = tensor_floats(op, s->query),
        .weights = tensor_floats(op, a->weights),
        .keys = scratch_floats(op, most_keys * WIDTH),
        .products = scratch_floats(op, most_keys * s->heads),
        .scores = scratch_floats(op, most_keys + a->count),
        .ranked = op_scratch(op, most_keys * sizeof *w.ranked),
        .indices = scratch_zeros(op, s->n_rows * a->count),
    };
    for (int64_t i = 0; i < s->n_rows * a->count; i++)
        w.indices[i] = INT32_MAX; /* stays in rows of no sequence */
    if (a->values)
        tensor_fill(a->values, NAN);
    for (const struct sequence *sequence = all; sequence < all + s->n; sequence++) {
        for (int64_t i = 0; sequence->n_queries > 0 && i < sequence->n_keys; i++)
            if (!sequence_read_key(op, s, sequence, s->key, i, w.keys + i * WIDTH))
                return false;
        for (int64_t i = 0; i < sequence->n_queries; i++)
            choose(op, a, &w, sequence->first_row + i, sequence_visible(s, sequence, i));
    }
    tensor_write_ints(a->indices, w.indices);
    return true;
}

EXPORT int aclnnLightningIndexerGetWorkspaceSize(
    const struct tensor *query, const struct tensor *key, const struct tensor *weights,
    const struct tensor *query_lengths, const struct tensor *key_lengths, const struct tensor *table,
    const char *query_layout, const char *key_layout, int64_t count, int64_t sparse_mode, int64_t pre_tokens,
    int64_t next_tokens, bool returns_values, const struct tensor *indices, const struct tensor *values,
    PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnLightningIndexer", run, sizeof(struct indexer));
    struct indexer *a = op_arguments(op);
    struct sequences *s = &a->sequences;
    bool is_950 = standin_chip() == CHIP_950;
    unsigned required = INPUT | DENSE | NOT_EMPTY;
    op_since(op, 9, 0);
    s->query = op_tensor(op, "query", query, HALVES, required);
    uint64_t same = ONLY(s->query->type);
    s->key = op_tensor(op, "key", key, same, INPUT | NO_COPY | NOT_EMPTY);
    a->weights = op_tensor(op, "weights", weights, is_950 ? same : same | ONLY(F32), required);
    s->query_lengths = op_tensor(op, "actualSeqLengthsQuery", query_lengths, ONLY(I32), required | OPTIONAL);
    s->key_lengths = op_tensor(op, "actualSeqLengthsKey", key_lengths, ONLY(I32), required | OPTIONAL);
    s->table = op_tensor(op, "blockTable", table, ONLY(I32), required | OPTIONAL);
    a->indices = op_tensor(op, "sparseIndicesOut", indices, ONLY(I32), OUTPUT | DENSE);
    values = op_tensor(op, "sparseValuesOut", values, same, OUTPUT | DENSE | (returns_values ? 0 : OPTIONAL));
    a->values = returns_values ? values : NULL;
    a->count = count;
    sequences_check(op, s, query_layout, key_layout, WIDTH, sparse_mode, pre_tokens, next_tokens);
    if (is_950)
        require_one_of(op, ERR_TILING, "the number of heads in query", s->heads, DIMS(8, 16, 24, 32, 64));
    require_range(op, ERR_TILING, "the number of heads in query", s->heads, 1, 64);
    require_range(op, ERR_TILING, "sparseCount", count, 1, 8192);
    require_multiple(op, ERR_TILING, "sparseCount", count, count > 2048 ? 1024 : 1);
    REQUIRE(op, ERR_TILING, !returns_values || s->key_layout != PA_BSND,
            "returnValues does not work with PA_BSND");
    sequences_check_rows(op, s, a->weights, s->heads, 0);
    sequences_check_rows(op, s, a->indices, 1, count);
    sequences_check_rows(op, s, a->values, 1, count);
    op_workspace(op, tensor_bytes(a->indices));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnLightningIndexer)
