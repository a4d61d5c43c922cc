/* GIF, through giflib, read only as far as the end of the first frame. */
#include <gif_lib.h>

#include "base/alloc.h"
#include "image/format.h"

struct gif {
    GifFileType *handle;
    struct bytes unread;
    bool past_end;
    int clear_index; /* or NO_TRANSPARENT_COLOR */
};

static int read_bytes(GifFileType *handle, GifByteType *to, int length)
{
    struct gif *g = handle->UserData;
    if ((size_t)length > g->unread.length) {
        g->past_end = true;
        return 0;
    }
    memcpy(to, g->unread.data, length);
    g->unread = bytes_after(g->unread, length);
    return length;
}

static bool fail(const struct gif *g, int status, struct error *err)
{
    if (g->past_end)
        return format_truncated(err);
    if (status == D_GIF_ERR_NOT_ENOUGH_MEM)
        return image_out_of_memory(err);
    const char *detail = GifErrorString(status);
    return format_damaged(err, detail ? detail : "it has no frame");
}

static bool read_extension(struct gif *g)
{
    int code;
    GifByteType *block; /* a length, then as many bytes */
    if (!DGifGetExtension(g->handle, &code, &block))
        return false;
    GraphicsControlBlock control;
    if (code == GRAPHICS_EXT_FUNC_CODE && block && DGifExtensionToGCB(block[0], block + 1, &control))
        g->clear_index = control.TransparentColor;
    while (block)
        if (!DGifGetExtensionNext(g->handle, &block))
            return false;
    return true;
}

static bool find_first_frame(struct gif *g)
{
    for (;;) {
        GifRecordType type = UNDEFINED_RECORD_TYPE;
        DGifGetRecordType(g->handle, &type); /* fails on a stray byte, which other readers pass over */
        if (type == IMAGE_DESC_RECORD_TYPE)
            return DGifGetImageDesc(g->handle);
        if (g->past_end || type == TERMINATE_RECORD_TYPE)
            return false;
        if (type == EXTENSION_RECORD_TYPE && !read_extension(g))
            return false;
    }
}

static void gif_close(struct gif *g)
{
    int status;
    if (g->handle)
        DGifCloseFile(g->handle, &status);
}

/* Stops before the first frame's pixels. The caller closes `g`, whatever happens. */
static bool gif_open(struct gif *g, struct bytes file, struct error *err)
{
    int status = 0;
    *g = (struct gif){.unread = file, .clear_index = NO_TRANSPARENT_COLOR};
    if (!(g->handle = DGifOpen(g, read_bytes, &status)))
        return fail(g, status, err);
    if (!find_first_frame(g))
        return fail(g, g->handle->Error, err);
    if (g->handle->Image.Width == 0 || g->handle->Image.Height == 0)
        return format_damaged(err, "its first frame is empty");
    return true;
}

/* NULL if each index is its own grey level. Pillow takes such a picture as grey, and so resizes it smoothly.
 */
static const ColorMapObject *palette_of(const GifFileType *handle)
{
    const ColorMapObject *map = handle->Image.ColorMap ? handle->Image.ColorMap : handle->SColorMap;
    for (int i = 0; map && i < map->ColorCount; i++)
        if (map->Colors[i].Red != i || map->Colors[i].Green != i || map->Colors[i].Blue != i)
            return map;
    return NULL;
}

static bool describe(struct bytes file, struct stored_picture *out, struct error *err)
{
    struct gif g;
    const bool ok = gif_open(&g, file, err);
    if (ok) {
        const GifImageDesc *frame = &g.handle->Image; /* which may stick out of the screen */
        out->size = (struct size){MAX(g.handle->SWidth, frame->Left + frame->Width),
                                  MAX(g.handle->SHeight, frame->Top + frame->Height)};
        out->mode = palette_of(g.handle) ? PIXELS_PALETTE : PIXELS_GREY;
    }
    gif_close(&g);
    return ok;
}

static void read_colours(const struct gif *g, struct image *image)
{
    const ColorMapObject *map = palette_of(g->handle);
    for (int i = 0; map && i < (int)COUNT_OF(image->palette); i++) {
        const GifColorType colour = i < map->ColorCount ? map->Colors[i] : (GifColorType){0};
        image->palette[i] = (struct rgba){{colour.Red, colour.Green, colour.Blue}, 255};
    }
    if (g->clear_index != NO_TRANSPARENT_COLOR) {
        image->palette[g->clear_index].alpha = 0;
        memset(image->pixels, g->clear_index, (size_t)image->width * image->height); /* around the frame */
    }
}

static bool read_rows(struct gif *g, struct image *image, int first, int step)
{
    const GifImageDesc *frame = &g->handle->Image;
    for (int y = first; y < frame->Height; y += step)
        if (!DGifGetLine(g->handle, image_at(image, frame->Left, frame->Top + y), frame->Width))
            return false;
    return true;
}

static bool read_frame(struct gif *g, struct image *image)
{
    read_colours(g, image);
    if (!g->handle->Image.Interlace)
        return read_rows(g, image, 0, 1);
    return read_rows(g, image, 0, 8) && read_rows(g, image, 4, 8) && read_rows(g, image, 2, 4) &&
           read_rows(g, image, 1, 2);
}

static bool decode(struct bytes file, struct image *image, struct error *err)
{
    struct gif g;
    const bool ok = gif_open(&g, file, err) && (read_frame(&g, image) || fail(&g, g.handle->Error, err));
    gif_close(&g);
    return ok;
}

const struct image_format gif_format = {"GIF", describe, decode};
