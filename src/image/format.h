/* What image.c asks of each file format, and what the formats share. */
#pragma once

#include <string.h>

#include "image/pixels.h"

struct bytes {
    const uint8_t *data;
    size_t length;
};

/* A picture as it is stored, before it is turned upright. */
struct stored_picture {
    struct size size;
    enum pixel_mode mode;
    int orientation;        /* EXIF's 1 to 8, or 0 */
    uint64_t scratch_bytes; /* that decoding needs beside the pixels, leaving out small fixed buffers */
};

/* The messages of both functions say what is wrong; image.c adds which format it was. */
struct image_format {
    const char *name;
    bool (*describe)(struct bytes file, struct stored_picture *out, struct error *err);

    /* Fills `image`, which has the size and mode that describe gave, and zeros for pixels. */
    bool (*decode)(struct bytes file, struct image *image, struct error *err);
};

extern const struct image_format jpeg_format, png_format, webp_format, gif_format;

/* Fails, naming the kind of file where it can, unless the first bytes are those of a format above. */
const struct image_format *format_of(struct bytes file, struct error *err);

/* Both return false. */
bool format_truncated(struct error *err);
bool format_damaged(struct error *err, const char *detail);

/* `exif` may start with JPEG's "Exif\0\0". Returns 0 if it holds no orientation that makes sense. */
int exif_orientation(struct bytes exif);

static inline bool bytes_match(struct bytes b, size_t at, const char *text, size_t length)
{
    return b.length >= at + length && memcmp(b.data + at, text, length) == 0;
}

static inline struct bytes bytes_after(struct bytes b, size_t n)
{
    return (struct bytes){b.data + n, b.length - n};
}

static inline uint32_t big_endian(const uint8_t *p, int n_bytes)
{
    uint32_t value = 0;
    for (int i = 0; i < n_bytes; i++)
        value = value << 8 | p[i];
    return value;
}

static inline uint32_t little_endian(const uint8_t *p, int n_bytes)
{
    uint32_t value = 0;
    for (int i = n_bytes - 1; i >= 0; i--)
        value = value << 8 | p[i];
    return value;
}
