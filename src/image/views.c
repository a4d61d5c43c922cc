#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "image/layout.h"
#include "image/resize.h"
#include "image/sizes.h"

struct views {
    struct image_settings settings;
    struct sizes sizes;
    struct image *picture;  /* at its final size */
    struct image *overview; /* all of it in one tile, if it is split */
};

/* Pillow's alpha_composite, which keeps seven more bits than a byte. */
static uint8_t over_white(unsigned colour, unsigned alpha)
{
    const unsigned t = (colour * alpha + 255 * (255 - alpha) + 128) << 7;
    return (uint8_t)(((t >> 8) + t) >> 15);
}

/* Idefics3 makes a picture RGB before it resizes, with white behind whatever is transparent. */
static bool flatten_on_white(struct image **image, struct error *err)
{
    struct image *from = *image;
    if (from->mode == PIXELS_RGB && !from->has_clear_colour)
        return true;
    struct image *to = image_new(PIXELS_RGB, (struct size){from->width, from->height}, err);
    if (!to)
        return false;
    uint8_t *out = to->pixels;
    for (int y = 0; y < from->height; y++)
        for (int x = 0; x < from->width; x++) {
            const struct rgba colour = image_colour(from, x, y);
            const bool clear = from->has_clear_colour && memcmp(colour.rgb, from->clear_colour, 3) == 0;
            for (int c = 0; c < 3; c++)
                *out++ = over_white(colour.rgb[c], clear ? 0 : colour.alpha);
        }
    image_free(from);
    *image = to;
    return true;
}

struct views *views_prepare(const struct image_settings *s, struct image *image, struct error *err)
{
    struct views *v = xcalloc(1, sizeof *v);
    v->settings = *s;
    v->sizes = sizes_for(s, (struct size){image->width, image->height});
    v->picture = image;
    if (s->scheme == IMAGES_IDEFICS3 && !flatten_on_white(&v->picture, err))
        goto fail;
    if (!image_resize(&v->picture, v->sizes.scaled, s->resampling, err) ||
        !image_resize(&v->picture, v->sizes.final, s->resampling, err))
        goto fail;
    if (v->sizes.tile_rows &&
        !(v->overview = image_resized_copy(v->picture, v->sizes.view, s->resampling, err)))
        goto fail;
    return v;
fail:
    views_free(v);
    return NULL;
}

/* Kimi keeps transparency through the resize, and then shows a chessboard through it. */
static struct rgba over_chessboard(const struct image_settings *s, struct rgba colour, int x, int y)
{
    const int square = x / s->kimi.square_side + y / s->kimi.square_side;
    const float alpha = colour.alpha / 255.0f, grey = s->kimi.square_greys[square % 2];
    for (int c = 0; c < 3; c++)
        colour.rgb[c] = (uint8_t)(alpha * colour.rgb[c] + (1 - alpha) * grey);
    return colour;
}

/* Flattens, pads with black, normalises and rearranges, so that no picture of floats ever exists. */
static void cut_patch(const struct image_settings *s, const struct image *image, int left, int top,
                      float *restrict out)
{
    const size_t plane = (size_t)s->patch_side * s->patch_side;
    for (int y = top; y < top + s->patch_side; y++)
        for (int x = left; x < left + s->patch_side; x++, out++) {
            struct rgba colour = {.alpha = 255};
            if (x < image->width && y < image->height)
                colour = image_colour(image, x, y);
            if (colour.alpha != 255)
                colour = over_chessboard(s, colour, x, y);
            out[0] = s->levels[0][colour.rgb[0]];
            out[plane] = s->levels[1][colour.rgb[1]];
            out[2 * plane] = s->levels[2][colour.rgb[2]];
        }
}

void views_cut(const struct views *v, int view, int first, int n, float *patches)
{
    const struct sizes *z = &v->sizes;
    const int side = v->settings.patch_side, columns = z->view.width / side;
    const int n_tiles = z->tile_rows * z->tile_columns;
    assert(view >= 0 && view <= n_tiles && first >= 0 && first + n <= columns * (z->view.height / side));

    const bool is_tile = view < n_tiles;
    const struct image *image = is_tile || !v->overview ? v->picture : v->overview;
    const int left = is_tile ? view % z->tile_columns * z->view.width : 0;
    const int top = is_tile ? view / z->tile_columns * z->view.height : 0;
    for (int p = first; p < first + n; p++, patches += (size_t)3 * side * side)
        cut_patch(&v->settings, image, left + p % columns * side, top + p / columns * side, patches);
}

void views_free(struct views *v)
{
    if (!v)
        return;
    image_free(v->picture);
    image_free(v->overview);
    free(v);
}
