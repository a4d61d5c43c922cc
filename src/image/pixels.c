#include "image/pixels.h"

#include "base/alloc.h"

bool image_out_of_memory(struct error *err)
{
    return error_set(err, ERR_NO_ROOM, "there is not enough memory for the picture; send a smaller one");
}

static struct image *wrap(enum pixel_mode mode, struct size size, uint8_t *pixels)
{
    struct image *image = xcalloc(1, sizeof *image);
    image->width = size.width;
    image->height = size.height;
    image->mode = mode;
    image->pixels = pixels;
    for (int i = 0; i < 256; i++)
        image->palette[i] = (struct rgba){{i, i, i}, 255};
    return image;
}

struct image *image_from_rgb(int width, int height, uint8_t *pixels)
{
    return wrap(PIXELS_RGB, (struct size){width, height}, pixels);
}

struct image *image_new(enum pixel_mode mode, struct size size, struct error *err)
{
    uint8_t *pixels = calloc(area_of(size), channels_of(mode));
    if (!pixels) {
        image_out_of_memory(err);
        return NULL;
    }
    return wrap(mode, size, pixels);
}

struct image *image_new_like(const struct image *like, struct size size, struct error *err)
{
    struct image *image = image_new(like->mode, size, err);
    if (image) {
        uint8_t *pixels = image->pixels;
        *image = *like;
        image->width = size.width;
        image->height = size.height;
        image->pixels = pixels;
    }
    return image;
}

void image_free(struct image *image)
{
    if (image)
        free(image->pixels);
    free(image);
}
