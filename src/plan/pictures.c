#include "plan/pictures.h"

#include "base/alloc.h"

enum {
    PICTURES_AT_ONCE = 2,         /* of the largest size, */
    LEAST_PATCH_PAGES = 512,      /* or as many small ones as fit in these */
    CACHED_FEATURES_FACTOR = 8,   /* times the features of all those */
    ENTRY_RECORD_BYTES = 2 << 10, /* the most that the engine keeps for a page of features */
    TILE_WORDS = sizeof(struct batch_sequence) / sizeof(int32_t),
};

static int wanted_patch_pages(struct budget_wishes wishes)
{
    return MAX(LEAST_PATCH_PAGES, PICTURES_AT_ONCE * CEIL_DIV(wishes.picture_patches, PAGE_TOKENS));
}

struct pass_limits pictures_pass_limits(const struct vision *v, struct budget_wishes wishes)
{
    return (struct pass_limits){ROUND_UP(MAX(wishes.step_tokens, PAGE_TOKENS), vision_merged(v)),
                                MAX_PASS_TILES, wanted_patch_pages(wishes)};
}

size_t pass_input_bytes(struct pass_limits limits, const struct vision *v)
{
    const size_t row_words = (size_t)3 + POSITION_TAPS + POSITION_TAPS + vision_patch_width(v);
    return (limits.n_rows * row_words + (size_t)limits.n_tiles * (TILE_WORDS + 1) + limits.n_pages) *
           sizeof(int32_t);
}

static uint64_t patch_page_bytes(const struct vision *v, const struct device *device)
{
    const uint64_t key_bytes = (uint64_t)v->n_heads * v->head_width * dtype_bytes(device->tower_cache_type);
    return PAGE_TOKENS * (v->width * sizeof(float) + 2 * key_bytes);
}

static uint64_t feature_page_bytes(const struct vision *v)
{
    return sizeof(float[PAGE_TOKENS]) * v->feature_width + ENTRY_RECORD_BYTES;
}

uint64_t pictures_least_bytes(const struct vision *v, const struct device *device)
{
    return patch_page_bytes(v, device) + feature_page_bytes(v);
}

void pictures_divide(struct budget *b, const struct vision *v, const struct device *device,
                     uint64_t further_bytes, struct budget_wishes wishes)
{
    const uint64_t room_bytes = pictures_least_bytes(v, device) + further_bytes;
    const uint64_t with_features =
        patch_page_bytes(v, device) + CEIL_DIV(feature_page_bytes(v), vision_merged(v));
    b->n_patch_pages = (int)MIN((uint64_t)wanted_patch_pages(wishes), 1 + further_bytes / with_features);
    const uint64_t patch_bytes = b->n_patch_pages * patch_page_bytes(v, device);
    const uint64_t wanted = (uint64_t)CEIL_DIV(b->n_patch_pages, vision_merged(v)) *
                            (wishes.keeps_prefixes ? CACHED_FEATURES_FACTOR : 1);
    b->n_feature_pages = (int)MIN(wanted, (room_bytes - patch_bytes) / feature_page_bytes(v));
    b->picture_bytes = patch_bytes + b->n_feature_pages * feature_page_bytes(v);
    b->picture_patches = MIN(b->n_patch_pages, b->n_feature_pages * vision_merged(v)) * PAGE_TOKENS;
}

bool pictures_allocate(const struct budget *b, struct vision *v, struct backend *backend,
                       struct vision_batch *inputs, struct error *err)
{
    const enum dtype cache_type = backend->device->tower_cache_type;
    const int n_patches = b->n_patch_pages * PAGE_TOKENS;
    const struct {
        struct tensor *tensor;
        enum dtype type;
        int n_rows, width;
        enum memory_use use;
    } parts[] = {
        {&v->stream, DTYPE_F32, n_patches, v->width, MEMORY_PAGES},
        {&v->keys, cache_type, n_patches, v->n_heads * v->head_width, MEMORY_PAGES},
        {&v->values, cache_type, n_patches, v->n_heads * v->head_width, MEMORY_PAGES},
        {&v->features, DTYPE_F32, b->n_feature_pages * PAGE_TOKENS, v->feature_width, MEMORY_PAGES},
        {&inputs->batch.sequences, DTYPE_I32, b->pass.n_tiles, TILE_WORDS, MEMORY_PLAN},
        {&inputs->batch.pages, DTYPE_I32, 1, b->pass.n_pages, MEMORY_PLAN},
        {&inputs->lengths, DTYPE_I32, b->pass.n_tiles, 1, MEMORY_PLAN},
        {&inputs->places, DTYPE_I32, b->pass.n_rows, 1, MEMORY_SPARSE},
        {&inputs->coordinates, DTYPE_I32, b->pass.n_rows, 2, MEMORY_SPARSE},
        {&inputs->patches, DTYPE_F32, b->pass.n_rows, vision_patch_width(v), MEMORY_SPARSE},
        {&inputs->tap_ids, DTYPE_I32, b->pass.n_rows, POSITION_TAPS, MEMORY_SPARSE},
        {&inputs->tap_weights, DTYPE_F32, b->pass.n_rows, POSITION_TAPS, MEMORY_SPARSE},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (!backend_new_tensor(backend, parts[i].tensor, parts[i].type, parts[i].n_rows, parts[i].width,
                                parts[i].use, err))
            return false;
    return true;
}
