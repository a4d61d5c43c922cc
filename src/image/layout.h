/* From a picture to the patches that a vision tower reads, with the same bits as each family's own
 * processor gets from Pillow and numpy.
 *
 * A view is what the tower sees at once:
 *
 *     Kimi        one view: the picture, shrunk only if it is too large, and padded to whole tokens
 *     Idefics3    square tiles of the stretched picture, row by row, and then all of it in one square */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "image/image.h"

enum image_scheme { IMAGES_KIMI, IMAGES_IDEFICS3 };

/* Pillow's versions differ in which axis they resize first, and so in how the result is rounded. */
struct resampling {
    enum { FILTER_BICUBIC, FILTER_LANCZOS } filter;
    enum { ORDER_OF_PILLOW_12, ORDER_OF_PILLOW_13 } order;
};

/* Every member is made of 32-bit values, so equal settings have equal bytes. */
struct image_settings {
    enum image_scheme scheme;
    int patch_side; /* in pixels */
    int merge_side; /* a token stands for a square of this many patches a side */
    struct resampling resampling;
    float levels[3][256]; /* what the tower is given for each byte of red, green and blue */
    struct {
        int patch_limit, side_limit; /* in patches */
        int square_side;             /* of the chessboard behind transparent pixels */
        int square_greys[2];         /* the top left square's first */
    } kimi;
    struct {
        int longest_side, tile_side; /* in pixels */
        int splits;                  /* 0 or 1 */
    } idefics3;
};

/* Reads the folder's preprocessor_config.json or processor_config.json, with the scheme's defaults for what
 * they lack. The two sides come from the model's config. */
bool image_settings_read(struct image_settings *out, const char *folder, enum image_scheme scheme,
                         int patch_side, int merge_side, struct error *err);

/* Changes whenever the same file could give other patches. For the keys of caches. */
uint64_t image_settings_key(const struct image_settings *s);

/* No view of any picture has more. */
int image_most_patches(const struct image_settings *s);

struct image_layout {
    int n_views;
    int tile_rows, tile_columns;   /* 0 if the picture is not split */
    int patch_rows, patch_columns; /* of each view; multiples of merge_side */
    uint64_t prepare_bytes;        /* the most memory that views_prepare adds to the image's own */
};

struct image_layout image_lay_out(const struct image_settings *s, int width, int height);

struct views;

/* Resizes. Takes over the image, even when it fails, which it does only for want of memory. */
struct views *views_prepare(const struct image_settings *s, struct image *image, struct error *err);

/* Writes patches [first, first + n) of a view, counted row by row. Each is 3 * patch_side * patch_side
 * floats, channel first. Any number of threads may cut at once. */
void views_cut(const struct views *v, int view, int first, int n, float *patches);

void views_free(struct views *v);
