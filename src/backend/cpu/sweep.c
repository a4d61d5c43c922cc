#include "backend/cpu/sweep.h"

#include <math.h>

void attended_fold(const struct attention_setting *s, struct attended total, struct attended part)
{
    const struct vector_kernels *vector = s->device->vector;
    if (part.softmax->sum == 0)
        return;
    const float rise = part.softmax->level - total.softmax->level;
    const float factor = expf(-fabsf(rise));
    if (rise > 0) {
        vector->scale(total.values, total.values, factor, s->value_width);
        *total.softmax = (struct running_softmax){part.softmax->level, total.softmax->sum * factor};
    }
    vector->add_scaled(total.values, part.values, rise > 0 ? 1 : factor, s->value_width);
    total.softmax->sum += part.softmax->sum * (rise > 0 ? 1 : factor);
}

size_t sweep_floats(const struct attention_setting *s)
{
    const size_t padded = ROUND_UP((size_t)s->key_width, GROUP_INPUTS);
    return SWEEP_QUERIES * (padded + TILE_KEYS) + TILE_KEYS * MAX(padded, (size_t)s->padded_width);
}

static const int32_t *selection_of(const struct attention_setting *s, struct row_block block)
{
    return row_position(block.sequence, block.first_row) >= s->dense_end
               ? i32_row(s->op->selection, block.first_row)
               : NULL;
}

static int count_visible(const struct attention_setting *s, struct row_block block, int row)
{
    const struct attention_op *op = s->op;
    const int32_t *chosen = selection_of(s, block);
    if (chosen) {
        int n = op->selection.width;
        while (n && chosen[n - 1] < 0)
            n--;
        return n;
    }
    const size_t sequence = (size_t)(block.sequence - batch_sequence_at(op->batch, 0));
    return tensor_exists(op->lengths) ? *i32_row(op->lengths, sequence) : row_places(op->batch, block, row);
}

int count_keys(const struct attention_setting *s, struct row_block block)
{
    return count_visible(s, block, block.n_rows - 1);
}

static void set_query(const struct sweep *p, int index, const float *values)
{
    const struct attention_setting *s = p->setting;
    for (int at = 0; at < s->key_width; at += GROUP_INPUTS) {
        float *record = p->queries + (size_t)at * SWEEP_QUERIES + (size_t)index * GROUP_INPUTS;
        const int n = MIN(GROUP_INPUTS, s->key_width - at);
        s->device->vector->scale(record, values + at, s->op->scale, n);
        memset(record + n, 0, (GROUP_INPUTS - n) * sizeof *record);
    }
}

void sweep_begin(struct sweep *p, float *memory)
{
    const struct attention_setting *s = p->setting;
    const int n_rows = p->block.n_rows;
    for (int row = 0; row < n_rows; row++)
        p->n_visible[row] = count_visible(s, p->block, row);
    p->n_keys = p->n_visible[n_rows - 1];
    p->chosen = selection_of(s, p->block);
    const size_t padded = ROUND_UP((size_t)s->key_width, GROUP_INPUTS);
    p->queries = memory;
    p->scores = p->queries + SWEEP_QUERIES * padded;
    p->panels = p->scores + (size_t)SWEEP_QUERIES * TILE_KEYS;
    for (int head = 0; head < p->n_heads; head++)
        for (int row = 0; row < n_rows; row++)
            set_query(p, head * n_rows + row,
                      f32_row(s->op->q, p->block.first_row + row) +
                          (size_t)(p->first_head + head) * s->key_width);
}

/* One tile of keys, and the queries of the heads that read one key head of it. */
struct meeting {
    int first_key;
    bool accumulate;
    int kv_head, first_query, end_query;
    struct lookahead ahead;
};

static void gather(struct key_tile *tile, const struct sweep *p, struct tensor cache, int width,
                   const struct meeting *m)
{
    tile_gather(tile, tensor_columns(cache, m->kv_head * width, width), p->setting->op->batch,
                p->block.sequence, p->chosen, m->first_key, MIN(TILE_KEYS, p->n_keys - m->first_key));
}

/* Turns the scores into weights, and shrinks what was summed under a lower level. */
static void weigh(const struct sweep *p, const struct meeting *m, struct attended results)
{
    const struct vector_kernels *vector = p->setting->device->vector;
    const int width = p->setting->padded_width;
    for (int i = m->first_query, row = 0; i < m->end_query;
         i++, row = row + 1 < p->block.n_rows ? row + 1 : 0) {
        const int n_visible = MIN(TILE_KEYS, p->n_visible[row] - m->first_key);
        float *scores = p->scores + (size_t)i * TILE_KEYS;
        float *sums = results.values + (size_t)i * width;
        if (n_visible <= 0) {
            memset(scores, 0, TILE_KEYS * sizeof *scores);
            continue;
        }
        const float shrink = vector->softmax_tile(scores, n_visible, &results.softmax[i]);
        if (m->accumulate && shrink != 1)
            vector->scale(sums, sums, shrink, width);
    }
}

static void score_keys(const struct sweep *p, struct meeting *m)
{
    const struct attention_setting *s = p->setting;
    const struct vector_kernels *vector = s->device->vector;
    struct key_tile tile;
    gather(&tile, p, s->op->keys, s->key_width, m);
    const struct gemm_block b = {.y = p->scores + (size_t)m->first_query * TILE_KEYS,
                                 .y_stride = TILE_KEYS,
                                 .x = p->queries + (size_t)m->first_query * GROUP_INPUTS,
                                 .x_group_bytes = SWEEP_QUERIES * gemm_record_bytes(INPUT_F32),
                                 .w = p->panels,
                                 .n_rows = m->end_query - m->first_query,
                                 .ahead = lookahead_take(&m->ahead)};
    if (tile_meets_unpacked(&tile, s->key_width, b.n_rows)) {
        vector->times_keys(&b, &tile, s->key_width);
        return;
    }
    vector->pack_keys(p->panels, &tile, s->key_width);
    tile_multiply(s->device->gemm[PANEL_F32][0], b, tile.n_rows, s->key_width, m->ahead.share_bytes);
}

static void sum_values(const struct sweep *p, struct meeting *m, struct attended results)
{
    const struct attention_setting *s = p->setting;
    const struct vector_kernels *vector = s->device->vector;
    struct key_tile tile;
    gather(&tile, p, s->op->values, s->value_width, m);
    const struct gemm_block b = {.y = results.values + (size_t)m->first_query * s->padded_width,
                                 .y_stride = (size_t)s->padded_width,
                                 .accumulate = m->accumulate,
                                 .x = p->scores + (size_t)m->first_query * TILE_KEYS,
                                 .w = p->panels,
                                 .n_rows = m->end_query - m->first_query,
                                 .ahead = lookahead_take(&m->ahead)};
    if (tile_meets_unpacked(&tile, s->value_width, b.n_rows)) {
        vector->times_values(&b, &tile, s->value_width);
        return;
    }
    vector->pack_values(p->panels, &tile, s->value_width);
    tile_multiply(s->device->gemm[PANEL_F32][0], b, s->padded_width, TILE_KEYS, m->ahead.share_bytes);
}

static int key_head(const struct attention_setting *s, int head)
{
    return (s->op->n_skipped_heads + head) / s->group_heads;
}

static int count_key_heads(const struct sweep *p)
{
    return key_head(p->setting, p->first_head + p->n_heads - 1) - key_head(p->setting, p->first_head) + 1;
}

/* The page at `first`, if this sweep will read all of it, in a share for each key head. */
static struct lookahead page_ahead(const struct sweep *p, struct tensor cache, int first)
{
    const struct attention_setting *s = p->setting;
    const int n_kv_heads = count_key_heads(p);
    if (p->chosen || first >= p->n_keys || n_kv_heads < s->op->n_kv_heads)
        return (struct lookahead){(const char *)p->panels, 0};
    return (struct lookahead){cache_row(cache, s->op->batch, p->block.sequence, first),
                              PAGE_TOKENS * cache.stride * dtype_bytes(cache.type) / n_kv_heads};
}

static void fetch_keys(const struct sweep *p, int first)
{
    const struct attention_setting *s = p->setting;
    const int width = count_key_heads(p) * s->key_width;
    struct key_tile tile;
    tile_gather(&tile, tensor_columns(s->op->keys, key_head(s, p->first_head) * s->key_width, width),
                s->op->batch, p->block.sequence, p->chosen, first, MIN(TILE_KEYS, p->n_keys - first));
    tile_prefetch(&tile, width);
}

/* Moves on to the next key head, if there is one. */
static bool next_meeting(const struct sweep *p, struct meeting *m)
{
    const struct attention_setting *s = p->setting;
    const int head = m->end_query / p->block.n_rows;
    m->kv_head = key_head(s, p->first_head + head);
    m->first_query = m->end_query;
    m->end_query = p->block.n_rows * MIN(p->n_heads, (m->kv_head + 1) * s->group_heads -
                                                         s->op->n_skipped_heads - p->first_head);
    return head < p->n_heads;
}

/* The values are fetched behind the keys' products, and the next keys behind the values'. */
static void take_tile(const struct sweep *p, int first, bool accumulate, struct attended results)
{
    const struct attention_setting *s = p->setting;
    const int next = first + TILE_KEYS;
    if (p->chosen && next < p->n_keys)
        fetch_keys(p, next);
    for (struct meeting m = {first, accumulate, .ahead = page_ahead(p, s->op->values, first)};
         next_meeting(p, &m);) {
        score_keys(p, &m);
        weigh(p, &m, results);
    }
    for (struct meeting m = {first, accumulate, .ahead = page_ahead(p, s->op->keys, next)};
         next_meeting(p, &m);)
        sum_values(p, &m, results);
}

void sweep_span(const struct sweep *p, int first, struct attended results)
{
    for (int i = 0; i < p->n_heads * p->block.n_rows; i++)
        results.softmax[i] = (struct running_softmax){-INFINITY, 0};
    if (first < p->n_keys)
        fetch_keys(p, first);
    for (int at = first; at < MIN(span_end(first), p->n_keys); at += TILE_KEYS)
        take_tile(p, at, at > first, results);
}
