#include "backend/cpu/key_tiles.h"

int list_row_blocks(struct row_block *blocks, const struct batch *batch, int from, int to, int block_rows)
{
    int count = 0;
    for (int i = 0; i < batch->sequences.n_rows; i++) {
        const struct batch_sequence *sequence = batch_sequence_at(batch, i);
        const int end = MIN(to, sequence->position + sequence->n_rows);
        for (int at = MAX(from, sequence->position); at < end; at += block_rows)
            blocks[count++] = (struct row_block){sequence, sequence->first_row + at - sequence->position,
                                                 MIN(block_rows, end - at)};
    }
    return count;
}

static void find_rows(const void **rows, struct tensor cache, const struct batch *batch,
                      const struct batch_sequence *sequence, const int32_t *places, int first, int n)
{
    if (places) {
        for (int i = 0; i < n; i++)
            rows[i] = cache_row(cache, batch, sequence, places[first + i]);
        return;
    }
    const char *start = cache_row(cache, batch, sequence, first);
    const size_t stride_bytes = cache.stride * dtype_bytes(cache.type);
    for (int i = 0; i < n; i++)
        rows[i] = start + i * stride_bytes;
}

void tile_gather(struct key_tile *tile, struct tensor cache, const struct batch *batch,
                 const struct batch_sequence *sequence, const int32_t *places, int first, int n)
{
    enum { WHOLE_ROW_SHIFT = 30 };
    tile->n_rows = n;
    tile->type = cache.type;
    find_rows(tile->rows, cache, batch, sequence, places, first, n);
    if (!cache.scales)
        return;
    tile->run_shift =
        cache.scales->width == 1 ? WHOLE_ROW_SHIFT : __builtin_ctz((unsigned)tensor_scale_run(cache));
    find_rows(tile->scales, tensor_columns(*cache.scales, tensor_first_scale(cache), 1), batch, sequence,
              places, first, n);
}

void tile_prefetch(const struct key_tile *tile, int width)
{
    const size_t size_bytes = (size_t)width * dtype_bytes(tile->type);
    for (int i = 0; i < tile->n_rows; i++) {
        const char *row = tile->rows[i];
        for (size_t at = 0; at < size_bytes; at += CACHE_LINE_BYTES)
            __builtin_prefetch(row + at);
        __builtin_prefetch(row + size_bytes - 1);
        if (dtype_is_scaled(tile->type))
            __builtin_prefetch(tile->scales[i]);
    }
}

size_t queries_floats(int capacity, int width)
{
    return ((size_t)capacity + TILE_KEYS) * ROUND_UP((size_t)width, GROUP_INPUTS) +
           (size_t)capacity * TILE_KEYS;
}

struct queries queries_start(const struct cpu_device *device, float *memory, int capacity, int width)
{
    const size_t padded = ROUND_UP((size_t)width, GROUP_INPUTS);
    struct queries q = {
        .kernel = device->gemm[PANEL_F32][0], .vector = device->vector, .capacity = capacity, .width = width};
    q.records = memory;
    q.panels = q.records + capacity * padded;
    q.scores = q.panels + TILE_KEYS * padded;
    return q;
}

void queries_set(const struct queries *q, int index, const float *values, float scale)
{
    for (int at = 0; at < q->width; at += GROUP_INPUTS) {
        float *record = q->records + (size_t)at * q->capacity + (size_t)index * GROUP_INPUTS;
        const int n = MIN(GROUP_INPUTS, q->width - at);
        q->vector->scale(record, values + at, scale, n);
        memset(record + n, 0, (GROUP_INPUTS - n) * sizeof *record);
    }
}

void queries_score(const struct queries *q, int first, int end, const struct key_tile *tile,
                   struct lookahead *ahead)
{
    const int n_groups = CEIL_DIV(q->width, GROUP_INPUTS);
    q->vector->pack_keys(q->panels, tile, q->width);
    for (size_t key = 0; key < (size_t)tile->n_rows; key += PANEL_OUTPUTS)
        q->kernel->run(&(struct gemm_block){.y = q->scores + (size_t)first * TILE_KEYS + key,
                                            .y_stride = TILE_KEYS,
                                            .x = q->records + (size_t)first * GROUP_INPUTS,
                                            .x_group_bytes = q->capacity * gemm_record_bytes(INPUT_F32),
                                            .w = q->panels + key * n_groups * GROUP_INPUTS,
                                            .n_rows = end - first,
                                            .n_groups = n_groups,
                                            .ahead = lookahead_take(ahead)});
}
