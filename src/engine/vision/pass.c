#include "engine/vision/pass.h"

#include "base/alloc.h"

struct pass *pass_new(struct pass_limits limits, const struct vision *v)
{
    struct pass *pass = xmalloc(sizeof *pass + pass_input_bytes(limits, v));
    *pass = (struct pass){.limits = limits, .patch_width = vision_patch_width(v)};
    return pass;
}

struct pass_lists pass_lists(const struct pass *pass)
{
    const size_t n_rows = (size_t)pass->limits.n_rows;
    struct pass_lists l = {.tiles = (struct batch_sequence *)pass->words};
    l.lengths = (int32_t *)(l.tiles + pass->limits.n_tiles);
    l.pages = l.lengths + pass->limits.n_tiles;
    l.places = l.pages + pass->limits.n_pages;
    l.coordinates = l.places + n_rows;
    l.tap_ids = l.coordinates + 2 * n_rows;
    l.tap_weights = (float *)(l.tap_ids + POSITION_TAPS * n_rows);
    l.patches = l.tap_weights + POSITION_TAPS * n_rows;
    return l;
}

size_t pass_bytes(const struct pass *pass)
{
    const size_t n_values = pass->stage == 0 ? (size_t)pass->count.n_rows * pass->patch_width : 0;
    return (size_t)((const char *)(pass_lists(pass).patches + n_values) - (const char *)pass);
}

void pass_begin(struct pass *pass, int stage)
{
    pass->count = (struct pass_limits){0};
    pass->stage = stage;
}

/* The raster number of the patch that is `index`th when each token's square is listed in turn. */
static int patch_by_token(const struct vision *v, int patch_columns, int index)
{
    const int side = v->merge_side;
    const int token = index / vision_merged(v);
    const int within = index % vision_merged(v);
    const int token_columns = patch_columns / side;
    return (token / token_columns * side + within / side) * patch_columns + token % token_columns * side +
           within % side;
}

float *pass_add(struct pass *pass, const struct vision *v, struct pass_tile t)
{
    const enum stage_kind kind = vision_stage_kind(v, pass->stage);
    const struct id_list *pages = kind == STAGE_PROJECT ? t.feature_pages : t.patch_pages;
    const struct pass_limits at = pass->count;
    pass->count = (struct pass_limits){at.n_rows + t.n, at.n_tiles + 1, at.n_pages + (int32_t)pages->count};
    assert(pass->count.n_rows <= pass->limits.n_rows && pass->count.n_tiles <= pass->limits.n_tiles &&
           pass->count.n_pages <= pass->limits.n_pages);

    const struct pass_lists l = pass_lists(pass);
    const int unit = kind == STAGE_PROJECT ? vision_merged(v) : 1;
    l.tiles[at.n_tiles] =
        (struct batch_sequence){at.n_rows / unit, t.n / unit, t.first / unit, at.n_pages, NO_SLOT, NO_SLOT};
    l.lengths[at.n_tiles] = t.patch_rows * t.patch_columns;
    memcpy(l.pages + at.n_pages, pages->ids, pages->count * sizeof *l.pages);
    for (int i = 0; i < t.n; i++) {
        const size_t row = (size_t)at.n_rows + i;
        const int patch =
            kind == STAGE_PROJECT ? patch_by_token(v, t.patch_columns, t.first + i) : t.first + i;
        l.places[row] = t.patch_pages->ids[patch / PAGE_TOKENS] * PAGE_TOKENS + patch % PAGE_TOKENS;
        l.coordinates[2 * row] = patch % t.patch_columns;
        l.coordinates[2 * row + 1] = patch / t.patch_columns;
        if (kind == STAGE_EMBED)
            vision_position_taps(v, t.patch_rows, t.patch_columns, patch, l.tap_ids + POSITION_TAPS * row,
                                 l.tap_weights + POSITION_TAPS * row);
    }
    return l.patches + (size_t)at.n_rows * pass->patch_width;
}
