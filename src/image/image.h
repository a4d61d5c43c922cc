/* Pictures from files: JPEG, PNG, WebP and GIF, told apart by their bytes.
 *
 * The pixels are those that Pillow reads, turned upright as the EXIF orientation says. An animation gives
 * its first frame. A file that cannot be read is ERR_INVALID, with the cause; memory that runs out is
 * ERR_NO_ROOM. Nothing here has shared state or writes to standard error. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    IMAGE_MAX_PIXELS = 120 * 1000 * 1000, /* phones take photos of 108 megapixels */
    IMAGE_MAX_SIDE = 1000 * 1000,
};

/* Only a WebP with more Huffman tables than encoders write can pass decode_bytes; see webp.c. */
struct image_header {
    int width, height;     /* upright */
    uint64_t decode_bytes; /* the most memory that image_decode holds at once, its result included */
};

/* Applies the limits above without decoding a pixel, so a file that passes may yet prove damaged. */
bool image_read_header(const void *file, size_t length, struct image_header *out, struct error *err);

struct image;

/* Makes the same checks. The image keeps no reference to the file. */
struct image *image_decode(const void *file, size_t length, struct error *err);

/* Takes over `pixels`, which come from malloc: rows of R, G, B without padding. */
struct image *image_from_rgb(int width, int height, uint8_t *pixels);

void image_free(struct image *image);
