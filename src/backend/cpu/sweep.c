#include "backend/cpu/sweep.h"

#include <math.h>

void attended_fold(const struct attention_setting *s, struct attended total, struct attended part)
{
    const struct vector_kernels *vector = s->device->vector;
    if (part.softmax->sum == 0)
        return;
    const float rise = part.softmax->largest - total.softmax->largest;
    const float factor = expf(-fabsf(rise));
    if (rise > 0) {
        vector->scale(total.values, total.values, factor, s->value_width);
        *total.softmax = (struct running_softmax){part.softmax->largest, total.softmax->sum * factor};
    }
    vector->add_scaled(total.values, part.values, rise > 0 ? 1 : factor, s->value_width);
    total.softmax->sum += part.softmax->sum * (rise > 0 ? 1 : factor);
}

size_t sweep_floats(const struct attention_setting *s)
{
    return ((size_t)SWEEP_QUERIES + TILE_KEYS) * ROUND_UP((size_t)s->key_width, GROUP_INPUTS) +
           ((size_t)SWEEP_QUERIES + s->padded_width) * TILE_KEYS;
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
    p->key_panels = p->queries + SWEEP_QUERIES * padded;
    p->scores = p->key_panels + TILE_KEYS * padded;
    p->value_panels = p->scores + (size_t)SWEEP_QUERIES * TILE_KEYS;
    for (int head = 0; head < p->n_heads; head++)
        for (int row = 0; row < n_rows; row++)
            set_query(p, head * n_rows + row,
                      f32_row(s->op->q, p->block.first_row + row) +
                          (size_t)(p->first_head + head) * s->key_width);
}

/* One tile of keys, and the queries of the heads that read one key head of it. */
struct meeting {
    int first_key, kv_head, first_query, end_query;
    bool accumulate;
    struct lookahead keys_ahead, values_ahead;
};

static void gather(struct key_tile *tile, const struct sweep *p, struct tensor cache, int width,
                   const struct meeting *m)
{
    tile_gather(tile, tensor_columns(cache, m->kv_head * width, width), p->setting->op->batch,
                p->block.sequence, p->chosen, m->first_key, MIN(TILE_KEYS, p->n_keys - m->first_key));
}

/* Turns the scores into weights, and shrinks what was summed under a smaller largest score. */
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

static void meet(const struct sweep *p, struct meeting *m, struct attended results)
{
    const struct attention_setting *s = p->setting;
    const struct gemm_kernel *kernel = s->device->gemm[PANEL_F32][0];
    struct key_tile tile;
    gather(&tile, p, s->op->keys, s->key_width, m);
    s->device->vector->pack_keys(p->key_panels, &tile, s->key_width);
    tile_multiply(&(struct tile_product){kernel, p->scores + (size_t)m->first_query * TILE_KEYS,
                                         p->queries + (size_t)m->first_query * GROUP_INPUTS,
                                         SWEEP_QUERIES * gemm_record_bytes(INPUT_F32), p->key_panels,
                                         m->end_query - m->first_query, tile.n_rows, s->key_width},
                  &m->keys_ahead);
    weigh(p, m, results);
    gather(&tile, p, s->op->values, s->value_width, m);
    s->device->vector->pack_values(p->value_panels, &tile, s->value_width);
    for (size_t at = 0; at < (size_t)s->padded_width; at += PANEL_OUTPUTS)
        kernel->run(&(struct gemm_block){.y = results.values + (size_t)m->first_query * s->padded_width + at,
                                         .y_stride = (size_t)s->padded_width,
                                         .accumulate = m->accumulate,
                                         .x = p->scores + (size_t)m->first_query * TILE_KEYS,
                                         .w = p->value_panels + at * TILE_KEYS,
                                         .n_rows = m->end_query - m->first_query,
                                         .n_groups = 1,
                                         .ahead = lookahead_take(&m->values_ahead)});
}

static int key_head(const struct attention_setting *s, int head)
{
    return (s->op->n_skipped_heads + head) / s->group_heads;
}

/* The page at `first`, if this sweep will read all of it; `n_products` take a key head's part of a tile. */
static struct lookahead page_ahead(const struct sweep *p, struct tensor cache, int first, int n_products)
{
    const struct attention_setting *s = p->setting;
    const int n_kv_heads = key_head(s, p->first_head + p->n_heads - 1) - key_head(s, p->first_head) + 1;
    if (p->chosen || first >= p->n_keys || n_kv_heads < s->op->n_kv_heads)
        return (struct lookahead){(const char *)p->value_panels, 0};
    return (struct lookahead){cache_row(cache, s->op->batch, p->block.sequence, first),
                              PAGE_TOKENS * cache.stride * dtype_bytes(cache.type) /
                                  ((size_t)n_kv_heads * n_products)};
}

static void take_tile(const struct sweep *p, int first, bool accumulate, struct attended results)
{
    const struct attention_setting *s = p->setting;
    const int next = first + TILE_KEYS;
    if (p->chosen && next < p->n_keys) {
        struct key_tile tile;
        gather(&tile, p, s->op->keys, s->op->keys.width, &(struct meeting){.first_key = next});
        tile_prefetch(&tile, s->op->keys.width);
    }
    struct meeting m = {.first_key = first,
                        .accumulate = accumulate,
                        .keys_ahead = page_ahead(p, s->op->keys, next, TILE_KEYS / PANEL_OUTPUTS),
                        .values_ahead = page_ahead(p, s->op->values, next, s->padded_width / PANEL_OUTPUTS)};
    for (int head = 0; head < p->n_heads;) {
        m.kv_head = key_head(s, p->first_head + head);
        m.first_query = head * p->block.n_rows;
        head = MIN(p->n_heads, (m.kv_head + 1) * s->group_heads - s->op->n_skipped_heads - p->first_head);
        m.end_query = head * p->block.n_rows;
        meet(p, &m, results);
    }
}

void sweep_span(const struct sweep *p, int first, struct attended results)
{
    for (int i = 0; i < p->n_heads * p->block.n_rows; i++)
        results.softmax[i] = (struct running_softmax){-INFINITY, 0};
    for (int at = first; at < MIN(span_end(first), p->n_keys); at += TILE_KEYS)
        take_tile(p, at, at > first, results);
}
