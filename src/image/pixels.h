/* Decoded pixels. They stay in the mode that Pillow would keep, because the mode decides how they are
 * resized. Only this folder looks inside. */
#pragma once

#include "image/image.h"

enum pixel_mode {
    PIXELS_GREY,
    PIXELS_PALETTE, /* black and white too */
    PIXELS_GREY_ALPHA,
    PIXELS_RGB,
    PIXELS_RGBA,
    PIXELS_CMYK, /* 0 is no ink */
};

enum { MOST_CHANNELS = 4 };

struct rgba {
    uint8_t rgb[3], alpha;
};

struct size {
    int width, height;
};

struct image {
    int width, height;
    enum pixel_mode mode;
    uint8_t *pixels;          /* rows without padding, a byte for each channel */
    struct rgba palette[256]; /* for both modes of one channel; it starts as the opaque greys */
    bool has_clear_colour;    /* PIXELS_RGB: the file marks one colour as transparent */
    uint8_t clear_colour[3];
};

static inline int channels_of(enum pixel_mode mode)
{
    static const int channels[] = {[PIXELS_GREY] = 1, [PIXELS_PALETTE] = 1, [PIXELS_GREY_ALPHA] = 2,
                                   [PIXELS_RGB] = 3,  [PIXELS_RGBA] = 4,    [PIXELS_CMYK] = 4};
    return channels[mode];
}

static inline uint64_t area_of(struct size size)
{
    return (uint64_t)size.width * (uint64_t)size.height;
}

static inline uint8_t *image_at(const struct image *image, int x, int y)
{
    return image->pixels + ((size_t)y * image->width + x) * channels_of(image->mode);
}

/* a * b / 255, rounded. */
static inline uint8_t multiply_bytes(unsigned a, unsigned b)
{
    const unsigned t = a * b + 128;
    return (uint8_t)(((t >> 8) + t) >> 8);
}

/* The colour of a pixel in any mode. It is the caller's choice whether to heed clear_colour. */
static inline struct rgba image_colour(const struct image *image, int x, int y)
{
    const uint8_t *p = image_at(image, x, y);
    switch (image->mode) {
    case PIXELS_RGB:
        return (struct rgba){{p[0], p[1], p[2]}, 255};
    case PIXELS_RGBA:
        return (struct rgba){{p[0], p[1], p[2]}, p[3]};
    case PIXELS_GREY_ALPHA:
        return (struct rgba){{p[0], p[0], p[0]}, p[1]};
    case PIXELS_CMYK: {
        struct rgba colour = {.alpha = 255};
        for (int c = 0; c < 3; c++)
            colour.rgb[c] = multiply_bytes(255 - p[c], 255 - p[3]);
        return colour;
    }
    default:
        return image->palette[p[0]];
    }
}

/* Both give pixels of zero. The second copies the mode and the colours from `like`. */
struct image *image_new(enum pixel_mode mode, struct size size, struct error *err);
struct image *image_new_like(const struct image *like, struct size size, struct error *err);

/* Fails with ERR_NO_ROOM. */
bool image_out_of_memory(struct error *err);
