/* Sizes and counts. The doubles are divided and truncated in the same order as in each family's processor:
 * any other order is a pixel out for some pictures. */
#include "image/layout.h"

#include <math.h>

#include "base/alloc.h"
#include "image/resize.h"
#include "image/sizes.h"

enum { IDEFICS3_MAX_SIDE = 4096, VIEWS_FIXED_BYTES = 64 << 10 };

static struct sizes kimi_sizes(const struct image_settings *s, struct size picture)
{
    const int w = picture.width, h = picture.height, token_side = s->patch_side * s->merge_side;
    const int max_side = s->kimi.side_limit * s->patch_side;
    const int columns = MAX(1, w / s->patch_side), rows = MAX(1, h / s->patch_side);
    const double by_area = sqrt(s->kimi.patch_limit / ((double)columns * rows));
    const double scale = fmin(fmin(1, by_area), (double)max_side / MAX(w, h));
    const struct size scaled = {MIN(max_side, MAX(1, (int)(w * scale))),
                                MIN(max_side, MAX(1, (int)(h * scale)))};
    return (struct sizes){.scaled = scaled,
                          .final = scaled,
                          .view = {ROUND_UP(scaled.width, token_side), ROUND_UP(scaled.height, token_side)}};
}

/* Gives the longer side this length, and the shorter its share, rounded down and then up to a multiple. */
static struct size with_longer_side(struct size size, int length, int multiple)
{
    const double aspect = (double)size.width / size.height;
    const bool wide = size.width >= size.height;
    const int share = (int)(wide ? length / aspect : length * aspect);
    const int shorter = MAX(1, ROUND_UP(share, multiple));
    return wide ? (struct size){length, shorter} : (struct size){shorter, length};
}

static struct sizes idefics3_sizes(const struct image_settings *s, struct size picture)
{
    const int tile = s->idefics3.tile_side;
    struct sizes z = {.final = {tile, tile}, .view = {tile, tile}};
    z.scaled = with_longer_side(picture, s->idefics3.longest_side, 2);
    if (MAX(z.scaled.width, z.scaled.height) > IDEFICS3_MAX_SIDE)
        z.scaled = with_longer_side(z.scaled, IDEFICS3_MAX_SIDE, 1);

    const int longer = MAX(z.scaled.width, z.scaled.height);
    if (s->idefics3.splits && longer > tile) {
        const struct size stretched = with_longer_side(z.scaled, ROUND_UP(longer, tile), 1);
        z.tile_rows = CEIL_DIV(stretched.height, tile);
        z.tile_columns = CEIL_DIV(stretched.width, tile);
        z.final = (struct size){z.tile_columns * tile, z.tile_rows * tile};
    }
    return z;
}

struct sizes sizes_for(const struct image_settings *s, struct size picture)
{
    return s->scheme == IMAGES_KIMI ? kimi_sizes(s, picture) : idefics3_sizes(s, picture);
}

/* Follows views_prepare. Each step frees the picture that it started from, but for the last. */
static uint64_t prepare_bytes(const struct image_settings *s, struct size picture, const struct sizes *z)
{
    if (s->scheme == IMAGES_KIMI)
        return resize_bytes(picture, z->scaled, MOST_CHANNELS, s->resampling);
    const uint64_t scaling = 3 * area_of(picture) + resize_bytes(picture, z->scaled, 3, s->resampling);
    const uint64_t stretching = 3 * area_of(z->scaled) + resize_bytes(z->scaled, z->final, 3, s->resampling);
    const uint64_t overview = 3 * area_of(z->final) + resize_bytes(z->final, z->view, 3, s->resampling);
    return MAX(scaling, MAX(stretching, overview));
}

struct image_layout image_lay_out(const struct image_settings *s, int width, int height)
{
    const struct size picture = {width, height};
    const struct sizes z = sizes_for(s, picture);
    return (struct image_layout){
        .n_views = z.tile_rows * z.tile_columns + 1,
        .tile_rows = z.tile_rows,
        .tile_columns = z.tile_columns,
        .patch_rows = z.view.height / s->patch_side,
        .patch_columns = z.view.width / s->patch_side,
        .prepare_bytes = VIEWS_FIXED_BYTES + prepare_bytes(s, picture, &z),
    };
}

/* Kimi's limit counts whole patches before scaling, so a view can pass it. A side that is padded to `n`
 * patches was longer than a = n - merge_side, and of that the limit counted at least a / (a + 1). */
static double least_counted(const struct image_settings *s, int n)
{
    const double a = n - s->merge_side;
    return a * a / (a + 1);
}

int image_most_patches(const struct image_settings *s)
{
    if (s->scheme == IMAGES_IDEFICS3) {
        const int side = s->idefics3.tile_side / s->patch_side;
        return side * side;
    }
    const int longest = ROUND_UP(s->kimi.side_limit, s->merge_side);
    int most = 0, columns = longest;
    for (int rows = s->merge_side; rows <= longest; rows += s->merge_side) {
        while (least_counted(s, rows) * least_counted(s, columns) > s->kimi.patch_limit)
            columns -= s->merge_side;
        most = MAX(most, rows * columns);
    }
    return most;
}
