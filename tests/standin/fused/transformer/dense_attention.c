/* FlashAttentionVarLenScore, without masks or dropout. The statistics, which serve a backward pass, are NaN.
 */
#include "common.h"

#include <math.h>

enum { QUERY_BLOCK = 64 };

struct attention {
    const struct tensor *query, *key, *value, *max, *sum, *out;
    struct int_array query_ends, key_ends;
    float scale;
};

struct work {
    float *queries, *keys, *values, *scores, *out;
};

static struct tensor rows_of(const struct tensor *t, int64_t head, int64_t first, int64_t n)
{
    struct tensor all = tensor_select(t, 1, head);
    return tensor_narrow(&all, 0, first, n);
}

static void attend(const struct attention *a, const struct work *w, int64_t head, int64_t first, int64_t n,
                   int64_t n_keys)
{
    int64_t width = a->query->dims[2], out_width = a->out->dims[2];
    struct tensor queries = rows_of(a->query, head, first, n), out = rows_of(a->out, head, first, n);
    float sums[QUERY_BLOCK], max;
    tensor_read(&queries, w->queries);
    matrix_product(w->queries, w->keys, 1, width, w->scores, n, n_keys, width);
    for (int64_t i = 0; i < n * n_keys; i++)
        w->scores[i] *= a->scale;
    for (int64_t t = 0; t < n; t++)
        sums[t] = exponentiate(w->scores + t * n_keys, n_keys, &max);
    values_round(a->query->type, w->scores, n * n_keys);
    matrix_product(w->scores, w->values, out_width, 1, w->out, n, out_width, n_keys);
    for (int64_t t = 0; t < n; t++)
        for (int64_t i = 0; i < out_width; i++)
            w->out[t * out_width + i] /= sums[t];
    tensor_write(&out, w->out);
}

static bool run(struct op *op, const void *arguments)
{
    const struct attention *a = arguments;
    int64_t all_keys = a->key->dims[0], width = a->query->dims[2],
            group = a->query->dims[1] / a->key->dims[1];
    struct work w = {
        .queries = scratch_floats(op, QUERY_BLOCK * width),
        .keys = scratch_floats(op, all_keys * width),
        .values = scratch_floats(op, all_keys * width),
        .scores = scratch_floats(op, QUERY_BLOCK * all_keys),
        .out = scratch_floats(op, QUERY_BLOCK * width),
    };
    tensor_fill(a->out, NAN);
    tensor_fill(a->max, NAN);
    tensor_fill(a->sum, NAN);
    for (size_t s = 0; s < a->query_ends.n; s++) {
        int64_t start = s ? a->query_ends.items[s - 1] : 0, end = a->query_ends.items[s];
        int64_t first_key = s ? a->key_ends.items[s - 1] : 0, n_keys = a->key_ends.items[s] - first_key;
        for (int64_t head = 0; n_keys > 0 && head < a->query->dims[1]; head++) {
            struct tensor keys = rows_of(a->key, head / group, first_key, n_keys);
            struct tensor values = rows_of(a->value, head / group, first_key, n_keys);
            tensor_read(&keys, w.keys);
            tensor_read(&values, w.values);
            for (int64_t t = start; t < end; t += QUERY_BLOCK)
                attend(a, &w, head, t, end - t < QUERY_BLOCK ? end - t : QUERY_BLOCK, n_keys);
        }
    }
    return true;
}

static void check_ends(struct op *op, const char *name, struct int_array ends, int64_t n_tokens)
{
    if (op_require(op, ends.n >= 1 && ends.n <= 2048, "%s has %zu entries, outside 1 to 2048", name, ends.n))
        op_require(
            op, are_running_sums(ends.items, (int64_t)ends.n, n_tokens) && ends.items[ends.n - 1] == n_tokens,
            "%s has to hold running sums that end at %" PRId64, name, n_tokens);
}

static void check_shapes(struct op *op, const struct attention *a, int64_t heads)
{
    int64_t n_queries = tensor_dim(a->query, 0), width = tensor_dim(a->query, 2);
    int64_t n_keys = tensor_dim(a->key, 0), key_heads = tensor_dim(a->key, 1);
    require_range(op, ERR_INVALID, "headNum", heads, 1, 256);
    op_shape(op, a->query, DIMS(-1, heads, -1));
    op_shape(op, a->key, DIMS(-1, -1, width));
    op_shape(op, a->value, DIMS(n_keys, key_heads, -1));
    op_shape(op, a->out, DIMS(n_queries, heads, tensor_dim(a->value, 2)));
    require_multiple(op, ERR_INVALID, "headNum", heads, key_heads);
    require_range(op, ERR_INVALID, "the number of tokens in query", n_queries, 1, 1 << 20);
    require_range(op, ERR_INVALID, "the number of tokens in key", n_keys, 1, 1 << 20);
    require_range(op, ERR_INVALID, "the width of query", width, 1, 768);
    require_range(op, ERR_INVALID, "the width of value", tensor_dim(a->value, 2), 1, width);
    /* The document's table puts the heads first, and its sample the tokens. */
    if (tensor_dim(a->max, 0) == heads)
        op_shape(op, a->max, DIMS(heads, n_queries, 8));
    else
        op_shape(op, a->max, DIMS(n_queries, heads, 8));
    op_same_shape(op, a->sum, a->max);
    check_ends(op, "actualSeqQLen", a->query_ends, n_queries);
    check_ends(op, "actualSeqKvLen", a->key_ends, n_keys);
    op_require(op, a->query_ends.n == a->key_ends.n, "actualSeqQLen and actualSeqKvLen differ in length");
}

EXPORT int aclnnFlashAttentionVarLenScoreGetWorkspaceSize(
    const struct tensor *query, const struct tensor *key, const struct tensor *value,
    const struct tensor *shift, const struct tensor *drop_mask, const struct tensor *padding_mask,
    const struct tensor *mask, const struct int_array *prefix, const struct int_array *query_ends,
    const struct int_array *key_ends, double scale, double keep_probability, int64_t pre_tokens,
    int64_t next_tokens, int64_t heads, const char *layout, int64_t precision, int64_t sparse_mode,
    const struct tensor *max, const struct tensor *sum, const struct tensor *softmax,
    const struct tensor *out, PHASE_ONE_RESULTS)
{
    (void)pre_tokens, (void)next_tokens; /* without a mask they do nothing, and neither does sparseMode */
    struct op *op = op_begin("aclnnFlashAttentionVarLenScore", run, sizeof(struct attention));
    struct attention *a = op_arguments(op);
    a->query = op_input(op, "query", query, FLOATS);
    uint64_t same = ONLY(a->query->type);
    a->key = op_input(op, "key", key, same);
    a->value = op_input(op, "value", value, same);
    unimplemented(op, op_optional(op, "realShift", shift, same), "realShift");
    unimplemented(op, op_optional(op, "dropMask", drop_mask, ONLY(U8)), "dropMask");
    require_absent(op, "paddingMask", padding_mask, INPUT);
    unimplemented(op, op_optional(op, "attenMask", mask, ONLY(U8) | ONLY(BOOL)), "attenMask");
    unimplemented(op, op_ints(op, "prefix", prefix, INPUT | OPTIONAL).n, "prefix");
    a->query_ends = op_ints(op, "actualSeqQLen", query_ends, INPUT);
    a->key_ends = op_ints(op, "actualSeqKvLen", key_ends, INPUT);
    a->max = op_output(op, "softmaxMaxOut", max, ONLY(F32));
    a->sum = op_output(op, "softmaxSumOut", sum, ONLY(F32));
    op_tensor(op, "softmaxOutOut", softmax, FLOATS, OUTPUT | OPTIONAL);
    a->out = op_output(op, "attentionOutOut", out, same);
    a->scale = scale;
    op_require(op, keep_probability > 0 && keep_probability <= 1, "keepProb is %g, outside (0, 1]",
               keep_probability);
    unimplemented(op, keep_probability < 1, "a keepProb below 1");
    require_word(op, ERR_INVALID, "inputLayout", layout, "TND");
    require_range(op, ERR_INVALID, "innerPrecise", precision, 0, 2);
    require_one_of(op, ERR_INVALID, "sparseMode", sparse_mode, DIMS(0, 1, 2, 3, 4, 6, 7, 8));
    check_shapes(op, a, heads);
    op_workspace(op, tensor_bytes(a->out));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnFlashAttentionVarLenScore)
