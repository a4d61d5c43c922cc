/* A picture's file, or bare EXIF data. The header must foretell what decoding gives. PNG's checksums are
 * repaired first. */
#include "image/format.h"
#include "image/layout.h"
#include "invariants.h"
#include "models.h"
#include "request/media/media.h"

enum { MAX_DECODED_PIXELS = 128 * 128 };

static uint32_t png_crc(const uint8_t *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < 8 * length; i++)
        crc = (crc ^ bytes[i / 8] >> i % 8) & 1 ? crc >> 1 ^ 0xEDB88320 : crc >> 1;
    return ~crc;
}

static void repair_png(uint8_t *file, size_t length)
{
    enum { FIRST_CHUNK = 8, FRAME_BYTES = 12 };
    for (size_t at = FIRST_CHUNK, n; at + FRAME_BYTES <= length; at += FRAME_BYTES + n) {
        if ((n = big_endian(file + at, 4)) > length - at - FRAME_BYTES)
            return;
        const uint32_t crc = png_crc(file + at + 4, n + 4);
        for (size_t i = 0; i < 4; i++)
            file[at + 8 + n + i] = (uint8_t)(crc >> (24 - 8 * i));
    }
}

static void check_pixels(struct image *image, const struct image_header *header)
{
    REQUIRE(image->width == header->width && image->height == header->height);
    const struct image_settings *s = &fixture_service(FIXTURE_KIMI)->media->settings;
    const struct image_layout layout = image_lay_out(s, header->width, header->height);
    struct views *views = views_prepare(s, image, &(struct error){0});
    REQUIRE(views);
    float *patch = xcalloc((size_t)s->patch_side * (size_t)s->patch_side, 3 * sizeof *patch);
    views_cut(views, 0, 0, 1, patch);
    views_cut(views, 0, layout.patch_rows * layout.patch_columns - 1, 1, patch);
    free(patch);
    views_free(views);
    fuzz_got_through = true;
}

void fuzz(const struct input *in)
{
    const struct section *s = &in->sections[0];
    const struct bytes file = {(const uint8_t *)s->data, s->length};
    const int orientation = exif_orientation(file);
    REQUIRE(orientation >= 0 && orientation <= 8);
    if (bytes_match(file, 1, "PNG", 3))
        repair_png((uint8_t *)s->data, s->length);
    struct error err = {0};
    struct image_header header;
    if (!succeeded(image_read_header(s->data, s->length, &header, &err), &err))
        return;
    const int64_t n_pixels = (int64_t)header.width * header.height;
    REQUIRE(header.width > 0 && header.height > 0 && n_pixels <= IMAGE_MAX_PIXELS);
    REQUIRE(header.decode_bytes >= (uint64_t)n_pixels);
    if (n_pixels > MAX_DECODED_PIXELS)
        return;
    struct image *image = image_decode(s->data, s->length, &err);
    if (succeeded(image, &err))
        check_pixels(image, &header);
}
