#include "backend/cpu/scorer.h"

enum arithmetic scorer_arithmetic(const struct cpu_device *device, enum dtype key_type)
{
    if (dtype_is_scaled(key_type) && device->index)
        return IN_I16;
    return key_type == DTYPE_BF16 && device->gemm[PANEL_BF16][1]->input == INPUT_BF16 ? IN_BF16 : IN_F32;
}

static void *take(char *memory, size_t *used_bytes, size_t size_bytes)
{
    void *start = memory ? memory + *used_bytes : NULL;
    *used_bytes += ROUND_UP(size_bytes, CACHE_LINE_BYTES);
    return start;
}

size_t scorer_start(struct scorer *s, const struct cpu_device *device, const struct index_topk_op *op,
                    char *memory)
{
    *s = (struct scorer){.device = device,
                         .arithmetic = scorer_arithmetic(device, op->keys.type),
                         .n_heads = op->weights.width,
                         .width = op->keys.width};
    s->n_pairs = ROUND_UP(s->width, s->arithmetic == IN_I16 ? 2 * INDEX_PAIRS : GROUP_INPUTS) / 2;
    s->gemm = s->arithmetic == IN_BF16 ? device->gemm[PANEL_BF16][1] : device->gemm[PANEL_F32][0];
    const size_t key_bytes = (size_t)s->n_pairs * (s->arithmetic == IN_F32 ? 8 : 4);
    s->row_bytes = s->n_heads * key_bytes;
    size_t used_bytes = 0;
    s->queries = take(memory, &used_bytes, scorer_rows(s->n_heads) * s->row_bytes);
    s->weights = take(memory, &used_bytes, sizeof(float) * scorer_rows(s->n_heads) * s->n_heads);
    s->keys = take(memory, &used_bytes, TILE_KEYS * key_bytes);
    s->products = take(memory, &used_bytes, MAX(key_bytes, sizeof(float[TILE_KEYS]) * s->n_heads));
    return used_bytes;
}

void scorer_set_row(const struct scorer *s, int row, const float *queries, const float *weights)
{
    void *prepared = s->queries + row * s->row_bytes;
    const size_t n_heads = (size_t)s->n_heads;
    const size_t record_bytes = gemm_record_bytes(s->gemm->input);
    for (size_t head = 0; head < n_heads; head++, queries += s->width) {
        float scale = 1;
        if (s->arithmetic == IN_I16) {
            void *query = memset(s->products, 0, s->row_bytes / n_heads);
            scale = bf16_to_f32(narrow_to_scaled(query, queries, DTYPE_I16, (size_t)s->width));
            index_place_query(prepared, query, head, n_heads, (size_t)s->n_pairs / INDEX_PAIRS);
        } else {
            s->gemm->prepare((char *)prepared + head * record_bytes, n_heads * record_bytes, queries,
                             s->width, s->gemm->format);
        }
        s->weights[row * n_heads + head] = weights[head] * scale;
    }
}

void scorer_set_keys(struct scorer *s, const struct key_tile *tile)
{
    if (s->arithmetic == IN_F32)
        s->device->vector->pack_keys(s->keys, tile, s->width);
    else
        s->device->vector->pack_pairs(s->keys, tile, s->width, s->n_pairs);
    for (int key = 0; s->arithmetic == IN_I16 && key < tile->n_rows; key++)
        s->key_scales[key] = tile_scale(tile, key, 0);
}

static void score_by_products(const struct scorer *s, float scores[TILE_KEYS], int row, const void *ahead)
{
    const struct gemm_block b = {.y = s->products,
                                 .y_stride = TILE_KEYS,
                                 .x = s->queries + row * s->row_bytes,
                                 .x_group_bytes = s->n_heads * gemm_record_bytes(s->gemm->input),
                                 .w = s->keys,
                                 .n_rows = s->n_heads,
                                 .ahead = ahead};
    tile_multiply(s->gemm, b, TILE_KEYS, s->width, s->row_bytes / s->n_heads * TILE_KEYS);
    s->device->vector->index_scores(scores, s->products, s->weights + (size_t)row * s->n_heads, s->n_heads);
}

void scorer_run(const struct scorer *s, struct index_scores *rows, const float *floors, int n_rows,
                const void *ahead)
{
    if (s->arithmetic == IN_I16) {
        s->device->index->score(rows, &(struct index_block){(const void *)s->queries, s->weights, floors,
                                                            s->keys, s->key_scales, n_rows, s->n_heads,
                                                            s->n_pairs / INDEX_PAIRS, ahead});
        return;
    }
    for (int row = 0; row < n_rows; row++) {
        score_by_products(s, rows[row].scores, row, row ? s->keys : ahead);
        rows[row].above = s->device->vector->find_above(rows[row].scores, floors[row]);
    }
}
