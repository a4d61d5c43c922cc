/* The indexer, sparse and dense attention, and the merging of parts. */
#include "harness.h"

OPERATOR(aclnnLightningIndexer, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, const char *, const char *,
         i64, i64, i64, i64, bool, Tensor, Tensor);
OPERATOR(aclnnSparseFlashAttention, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         double, i64, const char *, const char *, i64, i64, i64, i64, bool, Tensor, Tensor, Tensor);
OPERATOR(aclnnAttentionUpdate, List, List, i64, Tensor, Tensor);
OPERATOR(aclnnFlashAttentionVarLenScore, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Ints, Ints,
         Ints, double, double, i64, i64, i64, const char *, i64, i64, Tensor, Tensor, Tensor, Tensor);

/* Two sequences: 3 queries at the end of 2 keys, and 2 at the end of 20. Paged, the first has page 1 of 3,
 * and the second pages 2 and 0. */
static const i64 N = 5, HEADS = 8, COUNT = 6, ROWS = 48, VISIBLE[] = {0, 1, 2, 19, 20};

struct sparse {
    Tensor query, key, query_lengths, key_lengths, table, indices;
    const char *key_layout;
    i64 count, mode;
    Tensor weights, values;                              /* of the indexer */
    Tensor value, query_extra, key_extra, out, max, sum; /* of attention */
};

static Tensor keys(bool paged, i64 width)
{
    return noise(BFLOAT16, paged ? S(3, 16, 1, width) : S(ROWS, 1, width));
}

static struct sparse make_sparse(bool paged, i64 width)
{
    return (struct sparse){
        .query = noise(BFLOAT16, S(N, HEADS, width)),
        .key = keys(paged, width),
        .query_lengths = tensor(INT32, S(2), VALUES(3, 5)),
        .key_lengths = tensor(INT32, S(2), VALUES(2, paged ? 20 : 22)),
        .table = paged ? tensor(INT32, S(2, 2), VALUES(1, -7, 2, 0)) : NULL,
        .key_layout = paged ? "PA_BSND" : "TND",
        .count = COUNT,
        .mode = 3,
    };
}

static i64 row_of(bool paged, i64 query, i64 position)
{
    if (query < 3)
        return paged ? 16 + position : position;
    return paged ? (32 + position) % ROWS : 2 + position;
}

static int indexer(struct sparse c)
{
    return CALL(aclnnLightningIndexer, c.query, c.key, c.weights, c.query_lengths, c.key_lengths, c.table,
                "TND", c.key_layout, c.count, c.mode, INT64_MAX, INT64_MAX, c.values, c.indices, c.values);
}

static struct sparse make_indexer(bool paged)
{
    struct sparse c = make_sparse(paged, 128);
    c.weights = noise(BFLOAT16, S(N, HEADS));
    c.indices = blank(INT32, S(N, 1, COUNT));
    c.values = paged ? NULL : blank(BFLOAT16, S(N, 1, COUNT));
    return c;
}

/* Whether a query's choice is its best keys, each once, and then -1. */
static bool chose_best(struct sparse c, i64 t)
{
    double *q = read_all(c.query), *k = read_all(c.key), *w = read_all(c.weights),
           *chosen = read_all(c.indices) + t * COUNT;
    double *scores = zeros(ROWS), *values = zeros(COUNT);
    for (i64 i = 0; i < VISIBLE[t]; i++)
        for (i64 h = t * HEADS; h < (t + 1) * HEADS; h++)
            scores[i] += w[h] * fmax(0, dot(q + h * 128, k + row_of(c.table, t, i) * 128, 128));
    int ranks_seen = 0, n = VISIBLE[t] < COUNT ? VISIBLE[t] : COUNT;
    for (i64 j = 0; j < COUNT; j++) {
        if (j < n ? chosen[j] < 0 || chosen[j] >= VISIBLE[t] : chosen[j] != -1)
            return false;
        values[j] = j < n ? scores[(i64)chosen[j]] : -INFINITY;
        int rank = 0;
        for (i64 i = 0; i < VISIBLE[t]; i++)
            rank += scores[i] > values[j];
        ranks_seen |= (j < n) << rank;
    }
    if (c.values)
        CLOSE(read_all(c.values) + t * COUNT, values, COUNT, BF16_ERROR);
    return ranks_seen == (1 << n) - 1;
}

DEFINE_TEST(indexer_chooses_the_best)
{
    for (int paged = 0; paged < 2; paged++) {
        struct sparse c = make_indexer(paged);
        OK(indexer(c));
        for (i64 t = 0; t < N; t++)
            assert_true(chose_best(c, t));
    }
    start_chip(0, "ASCEND_STANDIN_SKEW=aclnnLightningIndexer");
    struct sparse c = make_indexer(true);
    OK(indexer(c));
    assert_false(chose_best(c, 2));
    assert_false(chose_best(c, 4));
}

DEFINE_TEST(indexer_refusals)
{
    struct sparse c = make_indexer(true), spaced = c, few_heads = c;
    FAILS_WITH(indexer, c, values = blank(BFLOAT16, S(N, 1, COUNT)), TILING, "returnValues");
    FAILS_WITH(indexer, c, count = 2049, TILING, "sparseCount");
    FAILS_WITH(indexer, c, key = noise(BFLOAT16, S(6, 8, 1, 128)), TILING, "page size");
    FAILS_WITH(indexer, c, table = NULL, TILING, "blockTable");
    FAILS_WITH(indexer, c, key_lengths = tensor(INT32, S(2), VALUES(17, 20)), BAD_INDEX, "blockTable has -7");
    FAILS_WITH(indexer, c, key_lengths = tensor(INT32, S(2), VALUES(2, 33)), BAD_INDEX,
               "actualSeqLengthsKey");
    FAILS_WITH(indexer, c, query_lengths = tensor(INT32, S(2), VALUES(3, 2)), BAD_INDEX, "running sums");
    spaced.key = view(noise(BFLOAT16, S(3, 4096)), S(3, 16, 1, 128), S(4096, 128, 128, 1), 0);
    few_heads.query = noise(BFLOAT16, S(N, 4, 128));
    few_heads.weights = noise(BFLOAT16, S(N, 4));
    if (chip == CHIP_950) {
        OK(indexer(spaced));
        FAILS(indexer(few_heads), TILING, "heads");
        FAILS_WITH(indexer, c, weights = noise(FLOAT, S(N, HEADS)), INVALID, "weights");
    } else {
        FAILS(indexer(spaced), TILING, "key is not contiguous");
        OK(indexer(few_heads));
    }
}

static int attention(struct sparse c)
{
    return CALL(aclnnSparseFlashAttention, c.query, c.key, c.value, c.indices, c.table, c.query_lengths,
                c.key_lengths, c.query_extra, c.key_extra, 0.2, 1, "TND", c.key_layout, c.mode, INT64_MAX,
                INT64_MAX, 2, c.max, c.out, c.max, c.sum);
}

/* The last query's row is the caller's. The second has an entry beyond what it reads. */
static Tensor choices(struct shape last)
{
    double values[] = {-1, -1, -1, 0, 9, -1, 1, 0, -1, 18, 1, 16, last.dims[0], last.dims[1], last.dims[2]};
    return tensor(INT32, S(N, 1, 3), values);
}

static struct sparse make_attention(bool paged, i64 heads)
{
    struct sparse c = make_sparse(paged, 512);
    c.value = c.key;
    c.query = noise(BFLOAT16, S(N, heads, 512));
    c.query_extra = noise(BFLOAT16, S(N, heads, 64));
    c.key_extra = keys(paged, 64);
    c.indices = choices(S(19, 4, -1));
    c.out = blank(BFLOAT16, S(N, heads, 512));
    c.max = paged ? NULL : blank(FLOAT, S(1, N, heads));
    c.sum = paged ? NULL : blank(FLOAT, S(1, N, heads));
    return c;
}

static void check_attention(struct sparse c)
{
    double *q = read_all(c.query), *qe = read_all(c.query_extra), *k = read_all(c.key),
           *ke = read_all(c.key_extra);
    double *indices = read_all(c.indices), *out = zeros(N * HEADS * 512), *max = zeros(N * HEADS),
           *sum = zeros(N * HEADS);
    for (i64 h = HEADS; h < N * HEADS; h++) {
        i64 t = h / HEADS, n = 0, rows[3];
        double scores[3];
        for (; n < 3 && n < VISIBLE[t] && indices[t * 3 + n] >= 0; n++) {
            rows[n] = row_of(c.table, t, (i64)indices[t * 3 + n]);
            scores[n] =
                0.2 * (dot(q + h * 512, k + rows[n] * 512, 512) + dot(qe + h * 64, ke + rows[n] * 64, 64));
            max[h] = n ? fmax(max[h], scores[n]) : scores[n];
        }
        for (i64 j = 0; j < n; j++)
            sum[h] += exp(scores[j] - max[h]);
        for (i64 j = 0; j < n; j++)
            for (i64 i = 0; i < 512; i++)
                out[h * 512 + i] += exp(scores[j] - max[h]) / sum[h] * k[rows[j] * 512 + i];
    }
    HOLDS(c.out, out, 2 * BF16_ERROR);
    if (c.max) {
        HOLDS(c.max, max, F32_ERROR);
        HOLDS(c.sum, sum, F32_ERROR);
    }
}

DEFINE_TEST(sparse_attention)
{
    for (int paged = 0; paged < 2; paged++) {
        struct sparse c = make_attention(paged, HEADS);
        OK(attention(c));
        check_attention(c);
        c.indices = choices(S(-1, -1, -1));
        OK(attention(c));
        assert_true(isnan(read_all(c.out)[4 * HEADS * 512]));
    }
}

DEFINE_TEST(sparse_attention_refusals)
{
    struct sparse c = make_attention(true, HEADS), with_statistics = c, joined = c;
    FAILS_WITH(attention, c, indices = choices(S(3, -1, 4)), BAD_INDEX, "-1 before");
    FAILS_WITH(attention, c, indices = choices(S(3, 20, 4)), BAD_INDEX, "sees 20 keys");
    FAILS_WITH(attention, c, value = keys(true, 512), TILING, "value");
    FAILS_WITH(attention, c, key_extra = NULL, NULL_POINTER, "keyRope");
    FAILS_WITH(attention, c, mode = 1, TILING, "sparseMode");
    with_statistics.max = blank(FLOAT, S(1, N, HEADS));
    with_statistics.sum = blank(FLOAT, S(1, N, HEADS));
    FAILS(attention(with_statistics), TILING, "returnSoftmaxLse");
    joined.key = joined.value = view(keys(true, 576), S(3, 16, 1, 512), S(9216, 576, 576, 1), 0);
    FAILS(attention(joined), TILING, "key");
    joined.key = joined.value = view(joined.key, S(3, 16, 1, 512), S(9216, 512, 512, 1), 0);
    FAILS(attention(joined), TILING, chip == CHIP_950 ? "rows apart" : "not contiguous");
    if (chip == CHIP_950)
        OK(attention(make_attention(true, 3)));
    else
        FAILS(attention(make_attention(true, 3)), TILING, "heads");
}

DEFINE_TEST(attention_update)
{
    Tensor lses[] = {tensor(FLOAT, S(2), VALUES(100, -INFINITY)), tensor(FLOAT, S(2), VALUES(101, 3))};
    Tensor parts[] = {noise(FLOAT, S(2, 8)), noise(FLOAT, S(2, 8))}, out = blank(FLOAT, S(2, 8)),
           lse = blank(FLOAT, S(2));
    double *first = read_all(parts[0]), *wanted = read_all(parts[1]);
    for (int i = 0; i < 8; i++)
        wanted[i] = (first[i] + exp(1) * wanted[i]) / (1 + exp(1));
    List lse_list = list_of(2, lses), part_list = list_of(2, parts);
    OK(CALL(aclnnAttentionUpdate, lse_list, part_list, 1, out, lse));
    HOLDS(out, wanted, F32_ERROR);
    HOLDS(lse, VALUES(100 + log(1 + exp(1)), 3), F32_ERROR);
    FAILS(CALL(aclnnAttentionUpdate, lse_list, part_list, 0, out, lse), INVALID, "lseOut");
    FAILS(CALL(aclnnAttentionUpdate, lse_list, part_list, 0, blank(BFLOAT16, S(2, 8)), NULL), INVALID,
          "type");
    Tensor many_lses[17], many_parts[17];
    for (int i = 0; i < 17; i++) {
        many_lses[i] = noise(FLOAT, S(2));
        many_parts[i] = noise(FLOAT, S(2, 8));
    }
    FAILS(CALL(aclnnAttentionUpdate, list_of(17, many_lses), list_of(17, many_parts), 0, out, NULL),
          chip == CHIP_950 ? INVALID : 0, "");
}

struct dense {
    Tensor q, k, v, max, out;
    Ints ends;
    i64 heads;
};

static int dense_attention(struct dense c)
{
    return CALL(aclnnFlashAttentionVarLenScore, c.q, c.k, c.v, NULL, NULL, NULL, NULL, NULL, c.ends, c.ends,
                0.7, 1, 0, 0, c.heads, "TND", 0, 0, c.max, blank(FLOAT, S(75, 4, 8)), NULL, c.out);
}

DEFINE_TEST(dense_attention_with_shared_keys)
{
    const i64 n = 75, d = 12;
    struct dense c = {noise(FLOAT, S(n, 4, d)),
                      noise(FLOAT, S(n, 2, d)),
                      noise(FLOAT, S(n, 2, d)),
                      blank(FLOAT, S(n, 4, 8)),
                      blank(FLOAT, S(n, 4, d)),
                      ints(S(5, 5, n)),
                      4};
    double *q = read_all(c.q), *k = read_all(c.k), *v = read_all(c.v), *out = zeros(n * 4 * d);
    for (i64 row = 0; row < n * 4; row++) {
        double sum = 0;
        for (i64 t = row < 20 ? 0 : 5; t < (row < 20 ? 5 : n); t++) {
            i64 key = (t * 2 + row % 4 / 2) * d;
            double share = exp(0.7 * dot(q + row * d, k + key, d));
            sum += share;
            for (i64 i = 0; i < d; i++)
                out[row * d + i] += share * v[key + i];
        }
        for (i64 i = 0; i < d; i++)
            out[row * d + i] /= sum;
    }
    OK(dense_attention(c));
    HOLDS(c.out, out, F32_ERROR);
    FAILS_WITH(dense_attention, c, ends = ints(S(5, 70)), INVALID, "actualSeqQLen");
    FAILS_WITH(dense_attention, c, heads = 2, INVALID, "query");
    FAILS_WITH(dense_attention, c, max = NULL, NULL_POINTER, "softmaxMaxOut");
}

ON_EACH_CHIP(CASE(indexer_chooses_the_best), CASE(indexer_refusals), CASE(sparse_attention),
             CASE(sparse_attention_refusals), CASE(attention_update), CASE(dense_attention_with_shared_keys))
