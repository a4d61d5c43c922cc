/* WebP, through libwebp. Its decoder takes one still picture, so an animation's first frame is cut out of
 * the container for it, and lands on an empty canvas. */
#include <webp/decode.h>

#include "base/alloc.h"
#include "image/format.h"

enum { RIFF_HEAD_BYTES = 12, CHUNK_HEAD_BYTES = 8, FRAME_HEAD_BYTES = 16, FORMAT_LOSSY = 1 };

struct webp {
    struct bytes riff; /* the file without whatever trails it */
    WebPBitstreamFeatures canvas, frame;
    struct bytes frame_bytes;
    int left, top; /* of the frame */
};

/* The body of the first such chunk, or no bytes. */
static struct bytes find_chunk(struct bytes riff, const char *type)
{
    for (size_t at = RIFF_HEAD_BYTES; at + CHUNK_HEAD_BYTES <= riff.length;) {
        const size_t body = at + CHUNK_HEAD_BYTES, length = little_endian(riff.data + at + 4, 4);
        if (bytes_match(riff, at, type, 4) && length <= riff.length - body)
            return (struct bytes){riff.data + body, length};
        at = body + ROUND_UP(length, 2);
    }
    return (struct bytes){0};
}

static bool succeeded(VP8StatusCode status, struct error *err)
{
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return image_out_of_memory(err);
    if (status == VP8_STATUS_NOT_ENOUGH_DATA)
        return format_truncated(err);
    return status == VP8_STATUS_OK || format_damaged(err, "its picture data is not valid");
}

static bool find_first_frame(struct webp *w, struct error *err)
{
    const struct bytes chunk = find_chunk(w->riff, "ANMF");
    if (chunk.length < FRAME_HEAD_BYTES)
        return format_damaged(err, "the animation has no frame");
    w->left = 2 * (int)little_endian(chunk.data, 3);
    w->top = 2 * (int)little_endian(chunk.data + 3, 3);
    w->frame_bytes = bytes_after(chunk, FRAME_HEAD_BYTES);
    if (!succeeded(WebPGetFeatures(w->frame_bytes.data, w->frame_bytes.length, &w->frame), err))
        return false;
    if (w->left + w->frame.width > w->canvas.width || w->top + w->frame.height > w->canvas.height)
        return format_damaged(err, "the first frame lies outside the picture");
    return true;
}

static bool webp_open(struct webp *w, struct bytes file, struct error *err)
{
    *w = (struct webp){.riff = {file.data, CHUNK_HEAD_BYTES + (size_t)little_endian(file.data + 4, 4)}};
    if (!bytes_match(file, 0, "RIFF", 4))
        return format_damaged(err, "it does not start with RIFF");
    if (w->riff.length > file.length)
        return format_truncated(err);
    if (!succeeded(WebPGetFeatures(w->riff.data, w->riff.length, &w->canvas), err))
        return false;
    w->frame = w->canvas;
    w->frame_bytes = w->riff;
    return !w->canvas.has_animation || find_first_frame(w, err);
}

/* A lossy picture is decoded a few rows at a time. A lossless one, as the alpha of a lossy one is, is held
 * whole as ARGB, with its transforms' smaller pictures and a set of Huffman tables for each region. */
static uint64_t scratch_bytes(const struct webp *w)
{
    enum {
        COLUMN_BYTES = 256,
        PIXEL_BYTES = 6,
        TABLE_SET_BYTES = 21 << 10,
        MOST_TABLE_SETS = 2600, /* that libwebp's encoder writes. The format allows 65536. */
    };
    const uint64_t row_bytes = (uint64_t)COLUMN_BYTES * w->frame.width;
    if (w->frame.format == FORMAT_LOSSY && !w->frame.has_alpha)
        return row_bytes;
    const uint64_t n_pixels = area_of((struct size){w->frame.width, w->frame.height});
    const uint64_t n_sets = MIN(MOST_TABLE_SETS, MIN(n_pixels, w->frame_bytes.length / 2));
    return row_bytes + PIXEL_BYTES * n_pixels + TABLE_SET_BYTES * n_sets;
}

static bool describe(struct bytes file, struct stored_picture *out, struct error *err)
{
    struct webp w;
    if (!webp_open(&w, file, err))
        return false;
    out->size = (struct size){w.canvas.width, w.canvas.height};
    out->mode = w.canvas.has_alpha ? PIXELS_RGBA : PIXELS_RGB;
    out->orientation = exif_orientation(find_chunk(w.riff, "EXIF"));
    out->scratch_bytes = scratch_bytes(&w);
    return true;
}

static bool decode(struct bytes file, struct image *image, struct error *err)
{
    struct webp w;
    WebPDecoderConfig config;
    if (!webp_open(&w, file, err))
        return false;
    if (!WebPInitDecoderConfig(&config))
        return error_set(err, ERR_UNSUPPORTED, "libwebp is not the version that cairn was built with");
    uint8_t *corner = image_at(image, w.left, w.top);
    config.output.colorspace = image->mode == PIXELS_RGBA ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){.rgba = corner,
                                            .stride = image->width * channels_of(image->mode),
                                            .size = (size_t)(image_at(image, 0, image->height) - corner)};
    return succeeded(WebPDecode(w.frame_bytes.data, w.frame_bytes.length, &config), err);
}

const struct image_format webp_format = {"WebP", describe, decode};
