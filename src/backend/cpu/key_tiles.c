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

void tile_multiply(const struct gemm_kernel *kernel, struct gemm_block b, int n_outputs, int n_inputs,
                   size_t ahead_bytes)
{
    const int n_panels = CEIL_DIV(n_outputs, PANEL_OUTPUTS);
    const size_t share_bytes = ahead_bytes / n_panels;
    b.n_groups = CEIL_DIV(n_inputs, GROUP_INPUTS);
    for (int panel = 0; panel < n_panels; panel++) {
        kernel->run(&b);
        b.y += PANEL_OUTPUTS;
        b.w = (const char *)b.w + b.n_groups * panel_group_bytes(kernel->format);
        b.ahead = (const char *)b.ahead + share_bytes;
    }
}
