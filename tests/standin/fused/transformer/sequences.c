#include "sequences.h"

void sequences_check_rows(struct op *op, const struct sequences *s, const struct tensor *t, int64_t heads,
                          int64_t width)
{
    bool packed = s->query_layout == TND;
    int64_t dims[] = {tensor_dim(s->query, -4), tensor_dim(s->query, -3), heads, width};
    require_shape(op, ERR_TILING, t, 3 - packed + (width > 0), dims + packed);
}

void sequences_check_keys(struct op *op, const struct sequences *s, const struct tensor *t, int64_t width)
{
    bool packed = s->key_layout == TND;
    int64_t dims[] = {s->key_layout == BSND ? s->n : tensor_dim(s->key, -4), tensor_dim(s->key, -3), 1,
                      width};
    require_shape(op, ERR_TILING, t, 4 - packed, dims + packed);
    if (s->key_layout == PA_BSND && standin_chip() == CHIP_950)
        REQUIRE(op, ERR_TILING, is_dense_from(t, 1), "%s may be strided in its first dim only", t->name);
    else
        REQUIRE(op, ERR_TILING, tensor_is_dense(t), "%s is not contiguous", t->name);
}

void sequences_check(struct op *op, struct sequences *s, const char *query_layout, const char *key_layout,
                     int64_t width, int64_t sparse_mode, int64_t pre_tokens, int64_t next_tokens)
{
    s->query_layout = require_word(op, ERR_TILING, "layoutQuery", query_layout, "BSND TND");
    s->key_layout = require_word(op, ERR_TILING, "the layout of key", key_layout, "BSND TND PA_BSND");
    bool paged = s->key_layout == PA_BSND;
    REQUIRE(op, ERR_TILING, paged || s->key_layout == s->query_layout,
            "the layout of key is neither paged nor layoutQuery");
    require_one_of(op, ERR_TILING, "sparseMode", sparse_mode, DIMS(0, 3));
    require_range(op, ERR_TILING, "preTokens", pre_tokens, INT64_MAX, INT64_MAX);
    require_range(op, ERR_TILING, "nextTokens", next_tokens, INT64_MAX, INT64_MAX);
    REQUIRE(op, ERR_TILING, s->query_lengths || s->query_layout == BSND, "TND needs actualSeqLengthsQuery");
    REQUIRE(op, ERR_TILING, s->key_lengths || s->key_layout == BSND,
            "this layout of key needs its actualSeqLengths");
    REQUIRE(op, ERR_TILING, !s->table != paged, "blockTable has to be given with PA_BSND, and only then");
    s->causal = sparse_mode == 3;
    s->n = tensor_dim(s->query_layout == TND && s->query_lengths ? s->query_lengths : s->query, 0);
    s->n_rows = tensor_dim(s->query, -4) * tensor_dim(s->query, -3);
    s->heads = tensor_dim(s->query, -2);
    sequences_check_rows(op, s, s->query, s->heads, width);
    sequences_check_keys(op, s, s->key, width);
    require_shape(op, ERR_TILING, s->query_lengths, DIMS(s->n));
    require_shape(op, ERR_TILING, s->key_lengths, DIMS(s->n));
    require_shape(op, ERR_TILING, s->table, DIMS(s->n, -1));
    if (paged) {
        require_range(op, ERR_TILING, "the page size of key", tensor_dim(s->key, 1), 16, 1024);
        require_multiple(op, ERR_TILING, "the page size of key", tensor_dim(s->key, 1), 16);
    }
}

/* Where each of n sequences ends, if `packed`, or else its length, which is at most `room`. */
static const int64_t *read_lengths(struct op *op, const struct tensor *t, int64_t n, bool packed,
                                   int64_t room)
{
    int64_t *lengths = t ? tensor_ints(op, t) : scratch_zeros(op, n);
    if (!t) {
        for (int64_t i = 0; i < n; i++)
            lengths[i] = room;
        return lengths;
    }
    if (!check_range(op, t, lengths, 0, room))
        return NULL;
    if (packed && !are_running_sums(lengths, n, room)) {
        op_fault(op, "%s has to hold running sums, but falls", t->name);
        return NULL;
    }
    return lengths;
}

const struct sequence *sequences_read(struct op *op, const struct sequences *s, int64_t *most_keys)
{
    int64_t query_room = tensor_dim(s->query, -3), n_pages = s->table ? s->table->dims[1] : 1;
    bool packed_queries = s->query_layout == TND, packed_keys = s->key_layout == TND;
    const int64_t *queries = read_lengths(op, s->query_lengths, s->n, packed_queries, query_room);
    const int64_t *keys =
        queries ? read_lengths(op, s->key_lengths, s->n, packed_keys, n_pages * tensor_dim(s->key, -3))
                : NULL;
    if (!keys)
        return NULL;
    const int64_t *table = s->table ? tensor_ints(op, s->table) : NULL;
    struct sequence *all = op_scratch(op, s->n * sizeof *all);
    *most_keys = 0;
    for (int64_t i = 0; i < s->n; i++) {
        int64_t queries_before = packed_queries && i ? queries[i - 1] : 0,
                keys_before = packed_keys && i ? keys[i - 1] : 0;
        all[i] = (struct sequence){
            .index = i,
            .first_row = packed_queries ? queries_before : i * query_room,
            .n_queries = queries[i] - queries_before,
            .first_key = keys_before,
            .n_keys = keys[i] - keys_before,
            .pages = table ? table + i * n_pages : NULL,
        };
        if (all[i].n_keys > *most_keys)
            *most_keys = all[i].n_keys;
    }
    return all;
}

int64_t sequence_visible(const struct sequences *s, const struct sequence *sequence, int64_t i)
{
    int64_t n = s->causal ? sequence->n_keys - sequence->n_queries + i + 1 : sequence->n_keys;
    return n > 0 ? n : 0;
}

bool sequence_read_key(struct op *op, const struct sequences *s, const struct sequence *sequence,
                       const struct tensor *t, int64_t position, float *out)
{
    int64_t width = tensor_dim(t, -1), outer = sequence->index;
    if (s->key_layout == TND) {
        outer = sequence->first_key + position;
        position = 0;
    } else if (s->key_layout == PA_BSND) {
        outer = sequence->pages[position / t->dims[1]];
        position %= t->dims[1];
        if (outer < 0 || outer >= t->dims[0])
            return op_fault(
                op, "blockTable has %" PRId64 " for sequence %" PRId64 ", but there are %" PRId64 " pages",
                outer, sequence->index, t->dims[0]);
    }
    tensor_read_run(t, outer * t->strides[0] + position * width, 1, width, out);
    return true;
}
