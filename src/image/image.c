#include "image/image.h"

#include "base/alloc.h"
#include "image/format.h"

enum { FIXED_BYTES = 256 << 10 }; /* covers any library's tables and state */

/* How each EXIF orientation is undone: mirror the stored axes, then perhaps exchange them. */
static const struct turn {
    bool mirror_x, mirror_y, transpose;
} turns[9] = {
    [2] = {true, false, false}, [3] = {true, true, false}, [4] = {false, true, false},
    [5] = {false, false, true}, [6] = {false, true, true}, [7] = {true, true, true},
    [8] = {true, false, true},
};

static bool is_turned(const struct stored_picture *stored)
{
    return stored->orientation > 1;
}

static struct size upright_size(const struct stored_picture *stored)
{
    const struct size size = stored->size;
    return turns[stored->orientation].transpose ? (struct size){size.height, size.width} : size;
}

static void copy_turned(const struct image *from, struct turn turn, struct image *to)
{
    enum { BAND = 32 }; /* rows that move together, so that a transpose writes whole cache lines */
    const int channels = channels_of(from->mode);
    for (int top = 0; top < from->height; top += BAND)
        for (int x = 0; x < from->width; x++)
            for (int y = top; y < MIN(top + BAND, from->height); y++) {
                const int u = turn.mirror_x ? from->width - 1 - x : x;
                const int v = turn.mirror_y ? from->height - 1 - y : y;
                const uint8_t *in = image_at(from, x, y);
                uint8_t *out = turn.transpose ? image_at(to, v, u) : image_at(to, u, v);
                for (int c = 0; c < channels; c++)
                    out[c] = in[c];
            }
}

static bool check_size(struct size size, struct error *err)
{
    if (size.width < 1 || size.height < 1)
        return error_set(err, ERR_INVALID, "the picture has no pixels");
    if (area_of(size) > IMAGE_MAX_PIXELS)
        return error_set(err, ERR_INVALID,
                         "the picture is %d x %d, past the limit of %d megapixels; scale it down", size.width,
                         size.height, IMAGE_MAX_PIXELS / 1000000);
    if (MAX(size.width, size.height) > IMAGE_MAX_SIDE)
        return error_set(err, ERR_INVALID,
                         "the picture is %d x %d, past the limit of %d pixels a side; scale it down",
                         size.width, size.height, IMAGE_MAX_SIDE);
    return true;
}

static void name_format(const struct image_format *format, struct error *err)
{
    error_prefix(err, "cannot read the %s picture", format->name);
}

static const struct image_format *describe(struct bytes file, struct stored_picture *stored,
                                           struct error *err)
{
    *stored = (struct stored_picture){0};
    const struct image_format *format = format_of(file, err);
    if (!format)
        return NULL;
    if (!format->describe(file, stored, err)) {
        name_format(format, err);
        return NULL;
    }
    return check_size(upright_size(stored), err) ? format : NULL;
}

bool image_read_header(const void *file, size_t length, struct image_header *out, struct error *err)
{
    struct stored_picture stored;
    if (!describe((struct bytes){file, length}, &stored, err))
        return false;
    const struct size size = upright_size(&stored);
    const uint64_t pixel_bytes = area_of(size) * channels_of(stored.mode);
    const uint64_t turned_bytes = is_turned(&stored) ? pixel_bytes : 0; /* made once the scratch is freed */
    *out = (struct image_header){size.width, size.height,
                                 FIXED_BYTES + pixel_bytes + MAX(stored.scratch_bytes, turned_bytes)};
    return true;
}

struct image *image_decode(const void *file, size_t length, struct error *err)
{
    const struct bytes bytes = {file, length};
    struct stored_picture stored;
    const struct image_format *format = describe(bytes, &stored, err);
    struct image *image = format ? image_new(stored.mode, stored.size, err) : NULL;
    if (!image)
        return NULL;
    if (!format->decode(bytes, image, err)) {
        name_format(format, err);
        image_free(image);
        return NULL;
    }
    if (!is_turned(&stored))
        return image;

    struct image *upright = image_new_like(image, upright_size(&stored), err);
    if (upright)
        copy_turned(image, turns[stored.orientation], upright);
    image_free(image);
    return upright;
}
