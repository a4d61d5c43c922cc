#include "image/format.h"

#include "base/alloc.h"

/* The first row that matches counts. A row without a format is there to name what cannot be read. */
static const struct signature {
    size_t at;
    const char *bytes;
    size_t length;
    const struct image_format *format;
    const char *kind;
} signatures[] = {
    {0, "\xff\xd8\xff", 3, &jpeg_format, NULL},
    {0, "\x89PNG\r\n\x1a\n", 8, &png_format, NULL},
    {8, "WEBP", 4, &webp_format, NULL},
    {0, "GIF87a", 6, &gif_format, NULL},
    {0, "GIF89a", 6, &gif_format, NULL},
    {4, "ftypavi", 7, NULL, "an AVIF picture"},
    {4, "ftyphe", 6, NULL, "a HEIC picture"},
    {4, "ftypmif1", 8, NULL, "a HEIC or AVIF picture"},
    {4, "ftypmsf1", 8, NULL, "a HEIC or AVIF picture"},
    {4, "ftypM4A", 7, NULL, "audio"},
    {4, "ftyp", 4, NULL, "a video"},
    {4, "moov", 4, NULL, "a video"},
    {8, "AVI ", 4, NULL, "a video"},
    {0, "\x1a\x45\xdf\xa3", 4, NULL, "a video"},
    {0, "\0\0\1\xba", 4, NULL, "a video"},
    {0, "FLV\1", 4, NULL, "a video"},
    {0, "BM", 2, NULL, "a BMP picture"},
    {0, "II*\0", 4, NULL, "a TIFF picture"},
    {0, "MM\0*", 4, NULL, "a TIFF picture"},
    {0, "\xff\x0a", 2, NULL, "a JPEG XL picture"},
    {4, "JXL ", 4, NULL, "a JPEG XL picture"},
    {4, "jP  ", 4, NULL, "a JPEG 2000 picture"},
    {0, "%PDF-", 5, NULL, "a PDF document"},
};

static const char *kind_of_text(struct bytes file)
{
    if (file.length == 0)
        return "empty";
    const size_t length = MIN(file.length, 4096); /* a licence may come before the first tag */
    if (memmem(file.data, length, "<html", 5))
        return "a web page";
    return memmem(file.data, length, "<svg", 4) ? "an SVG drawing" : "of an unknown kind";
}

const struct image_format *format_of(struct bytes file, struct error *err)
{
    const char *kind = NULL;
    for (size_t i = 0; i < COUNT_OF(signatures) && !kind; i++) {
        const struct signature *s = &signatures[i];
        if (!bytes_match(file, s->at, s->bytes, s->length))
            continue;
        if (s->format)
            return s->format;
        kind = s->kind;
    }
    error_set(err, ERR_INVALID, "the file is %s; a picture must be JPEG, PNG, WebP or GIF",
              kind ? kind : kind_of_text(file));
    return NULL;
}

bool format_truncated(struct error *err)
{
    return error_set(err, ERR_INVALID, "the file is truncated");
}

bool format_damaged(struct error *err, const char *detail)
{
    return error_set(err, ERR_INVALID, "the file is damaged (%s)", detail);
}
