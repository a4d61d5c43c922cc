/* Pillow's Image.resize, bit for bit: one pass along each axis whose length changes, in fixed point, with
 * bytes in between. Colours are weighted by their alpha, and a palette picture takes its nearest pixels. */
#pragma once

#include "image/layout.h"
#include "image/pixels.h"

/* Replaces *image, unless it has that size already. After a failure it is fit only to be freed. */
bool image_resize(struct image **image, struct size to, struct resampling how, struct error *err);

/* For a picture without alpha or a palette, and another size than its own. */
struct image *image_resized_copy(const struct image *image, struct size to, struct resampling how,
                                 struct error *err);

/* The most memory that either adds to that of the picture it is given. */
uint64_t resize_bytes(struct size from, struct size to, int channels, struct resampling how);
