/* PNG, through libspng. The library is shown only the chunks that the pixels need, so a text or a colour
 * profile can neither fail the file nor unpack into memory that nobody counted. */
#include <spng.h>

#include "base/alloc.h"
#include "image/format.h"

enum { SIGNATURE_BYTES = 8, CHUNK_HEAD_BYTES = 8, CHUNK_FRAME_BYTES = 12 };

struct png {
    spng_ctx *context;
    struct spng_ihdr header;
    struct bytes file;
    struct bytes shown; /* what the library has yet to read before the next chunk */
    size_t next_chunk;
};

/* Where the chunk that starts at `at` ends. That is past the file's end if the chunk is cut short. */
static size_t chunk_end(struct bytes file, size_t at)
{
    return at + CHUNK_FRAME_BYTES + (at + 4 <= file.length ? big_endian(file.data + at, 4) : 0);
}

static bool chunk_is(struct bytes file, size_t at, const char *type)
{
    return bytes_match(file, at + 4, type, 4);
}

/* The body of the first such chunk, or no bytes. */
static struct bytes find_chunk(struct bytes file, const char *type)
{
    size_t at = SIGNATURE_BYTES;
    for (; chunk_end(file, at) <= file.length && !chunk_is(file, at, "IEND"); at = chunk_end(file, at))
        if (chunk_is(file, at, type))
            return (struct bytes){file.data + at + CHUNK_HEAD_BYTES, big_endian(file.data + at, 4)};
    return (struct bytes){0};
}

/* What the library gets of the chunk at `at`. It refuses a palette with more colours than the bit depth can
 * name, which some tools write; we read the colours ourselves, so it may as well see one of a single black.
 */
static struct bytes as_shown(const struct png *p, size_t at)
{
    static const uint8_t black[] = {0, 0, 0, 3, 'P', 'L', 'T', 'E', 0, 0, 0, 0xa7, 0x7a, 0x3d, 0xda};
    const struct bytes chunk = {p->file.data + at, MIN(chunk_end(p->file, at), p->file.length) - at};
    if (chunk_is(p->file, at, "PLTE")) {
        const bool too_long = chunk.length > CHUNK_FRAME_BYTES + ((size_t)3 << p->header.bit_depth);
        return too_long ? (struct bytes){black, sizeof black} : chunk;
    }
    const bool needed =
        chunk_is(p->file, at, "IHDR") || chunk_is(p->file, at, "IDAT") || chunk_is(p->file, at, "IEND");
    return needed ? chunk : (struct bytes){0};
}

static int read_shown(spng_ctx *context, void *user, void *to, size_t length)
{
    (void)context;
    struct png *p = user;
    for (size_t done = 0; done < length;) {
        for (; p->shown.length == 0; p->next_chunk = chunk_end(p->file, p->next_chunk)) {
            if (p->next_chunk >= p->file.length)
                return SPNG_IO_EOF;
            p->shown = as_shown(p, p->next_chunk);
        }
        const size_t n = MIN(length - done, p->shown.length);
        memcpy((uint8_t *)to + done, p->shown.data, n);
        p->shown = bytes_after(p->shown, n);
        done += n;
    }
    return 0;
}

static bool succeeded(int status, struct error *err)
{
    if (status == SPNG_EMEM)
        return image_out_of_memory(err);
    if (status == SPNG_IO_EOF)
        return format_truncated(err);
    return status == SPNG_OK || format_damaged(err, spng_strerror(status));
}

/* The caller frees p->context, whatever happens. */
static bool png_open(struct png *p, struct bytes file, struct error *err)
{
    *p = (struct png){.context = spng_ctx_new(0),
                      .file = file,
                      .shown = {file.data, SIGNATURE_BYTES},
                      .next_chunk = SIGNATURE_BYTES};
    if (!p->context)
        return image_out_of_memory(err);
    return succeeded(spng_set_png_stream(p->context, read_shown, p), err) &&
           succeeded(spng_get_ihdr(p->context, &p->header), err);
}

static enum pixel_mode mode_of(const struct spng_ihdr *header)
{
    switch (header->color_type) {
    case SPNG_COLOR_TYPE_GRAYSCALE:
        return header->bit_depth == 1 ? PIXELS_PALETTE : PIXELS_GREY;
    case SPNG_COLOR_TYPE_INDEXED:
        return PIXELS_PALETTE;
    case SPNG_COLOR_TYPE_GRAYSCALE_ALPHA:
        return PIXELS_GREY_ALPHA;
    case SPNG_COLOR_TYPE_TRUECOLOR:
        return PIXELS_RGB;
    default:
        return PIXELS_RGBA;
    }
}

static size_t scanline_bytes(const struct spng_ihdr *header)
{
    return CEIL_DIV((size_t)header->width * channels_of(mode_of(header)) * header->bit_depth, 8);
}

static bool describe(struct bytes file, struct stored_picture *out, struct error *err)
{
    struct png p;
    const bool ok = png_open(&p, file, err);
    spng_ctx_free(p.context);
    if (!ok)
        return false;
    out->size = (struct size){(int)p.header.width, (int)p.header.height};
    out->mode = mode_of(&p.header);
    out->orientation = exif_orientation(find_chunk(file, "eXIf"));
    out->scratch_bytes = 4 * (uint64_t)scanline_bytes(&p.header); /* three in the library, and ours */
    return true;
}

/* What stretches a sample of fewer than 8 bits to a byte. */
static int stretch_of(const struct spng_ihdr *header)
{
    static const int stretches[17] = {[1] = 255, [2] = 85, [4] = 17, [8] = 1, [16] = 1};
    return header->color_type == SPNG_COLOR_TYPE_INDEXED ? 1 : stretches[header->bit_depth];
}

static void read_colours(const struct png *p, struct image *image)
{
    const struct bytes clear = find_chunk(p->file, "tRNS");
    if (p->header.color_type == SPNG_COLOR_TYPE_INDEXED) {
        const struct bytes palette = find_chunk(p->file, "PLTE");
        for (size_t i = 0; i < COUNT_OF(image->palette); i++) {
            image->palette[i] = (struct rgba){.alpha = i < clear.length ? clear.data[i] : 255};
            if (3 * i + 3 <= palette.length)
                memcpy(image->palette[i].rgb, palette.data + 3 * i, 3);
        }
        return;
    }
    const int kept = p->header.bit_depth == 16 ? 0 : 1; /* which byte of the two in each value */
    if (p->header.color_type == SPNG_COLOR_TYPE_GRAYSCALE && clear.length >= 2)
        image->palette[MIN(255, clear.data[kept] * stretch_of(&p->header))].alpha = 0;
    if (p->header.color_type == SPNG_COLOR_TYPE_TRUECOLOR && clear.length >= 6) {
        image->has_clear_colour = true;
        for (int c = 0; c < 3; c++)
            image->clear_colour[c] = clear.data[2 * c + kept];
    }
}

/* Spreads a scanline over its row. Of a 16-bit sample, the high byte is kept. */
static void place_scanline(const struct spng_ihdr *header, const uint8_t *line, struct spng_row_info row,
                           struct image *image)
{
    static const int adam7_first[] = {0, 4, 0, 2, 0, 1, 0}, adam7_step[] = {8, 8, 4, 4, 2, 2, 1};
    const int first = header->interlace_method ? adam7_first[row.pass] : 0;
    const int step = header->interlace_method ? adam7_step[row.pass] : 1;
    const int channels = channels_of(image->mode), depth = header->bit_depth;
    uint8_t *out = image_at(image, 0, (int)row.row_num);
    if (depth == 8 && step == 1) {
        memcpy(out, line, scanline_bytes(header));
        return;
    }
    const int kept_bits = MIN(depth, 8), stretch = stretch_of(header);
    size_t bit = 0;
    for (int x = first; x < image->width; x += step)
        for (int c = 0; c < channels; c++, bit += depth) {
            const uint8_t at_top = (uint8_t)(line[bit / 8] << bit % 8);
            out[x * channels + c] = (uint8_t)((at_top >> (8 - kept_bits)) * stretch);
        }
}

static bool read_scanlines(const struct png *p, struct image *image, struct error *err)
{
    const size_t length = scanline_bytes(&p->header);
    uint8_t *line = calloc(length, 1);
    if (!line)
        return image_out_of_memory(err);
    int status = spng_decode_image(p->context, NULL, 0, SPNG_FMT_RAW, SPNG_DECODE_PROGRESSIVE);
    struct spng_row_info row;
    while (status == SPNG_OK && (status = spng_get_row_info(p->context, &row)) == SPNG_OK) {
        status = spng_decode_scanline(p->context, line, length); /* the last one gives SPNG_EOI */
        place_scanline(&p->header, line, row, image);
    }
    free(line);
    return status == SPNG_EOI || succeeded(status, err);
}

static bool decode(struct bytes file, struct image *image, struct error *err)
{
    struct png p;
    const bool ok = png_open(&p, file, err) && read_scanlines(&p, image, err);
    if (ok)
        read_colours(&p, image);
    spng_ctx_free(p.context);
    return ok;
}

const struct image_format png_format = {"PNG", describe, decode};
