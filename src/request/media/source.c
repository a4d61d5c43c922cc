#include "request/media/source.h"

#include "base/alloc.h"
#include "base/units.h"
#include "image/image.h"

static uint64_t pixel_bytes(const struct source *s)
{
    return s->decode_bytes + s->layout.prepare_bytes;
}

static struct views *make_views(const struct source *s, const atomic_bool *is_abandoned, struct error *err)
{
    struct gate *gate = &s->media->gate;
    const uint64_t held_bytes = pixel_bytes(s);
    const uint64_t child_bytes =
        s->document ? MIN(pdf_draw_bytes(s->document->pdf, s->page), gate->capacity_bytes - held_bytes) : 0;
    gate_enter(gate, held_bytes + child_bytes);
    struct image *image = s->document ? pdf_draw_page(s->document->pdf, s->page, is_abandoned, err)
                                      : image_decode(s->file.data, s->file.length, err);
    struct views *views = image ? views_prepare(&s->media->settings, image, err) : NULL;
    gate_leave(gate, views ? child_bytes : held_bytes + child_bytes);
    return views;
}

static bool load(struct picture_source *base, const atomic_bool *is_abandoned, struct error *err)
{
    struct source *s = (struct source *)base;
    pthread_mutex_lock(&s->lock);
    const bool is_loaded = s->n_loads > 0;
    s->n_loads += is_loaded;
    pthread_mutex_unlock(&s->lock);
    if (is_loaded)
        return true;
    struct views *views = make_views(s, is_abandoned, err);
    pthread_mutex_lock(&s->lock);
    s->views = views;
    s->n_loads = views != NULL;
    pthread_mutex_unlock(&s->lock);
    return views != NULL;
}

static void cut(struct picture_source *base, int view, int first_patch, int n_patches, float *patches)
{
    views_cut(((struct source *)base)->views, view, first_patch, n_patches, patches);
}

static void unload(struct picture_source *base)
{
    struct source *s = (struct source *)base;
    pthread_mutex_lock(&s->lock);
    if (--s->n_loads == 0) {
        views_free(s->views);
        gate_leave(&s->media->gate, pixel_bytes(s));
    }
    pthread_mutex_unlock(&s->lock);
}

static void destroy(struct picture_source *base)
{
    struct source *s = (struct source *)base;
    buffer_free(&s->file);
    document_release(s->document);
    pthread_mutex_destroy(&s->lock);
    free(s);
}

static struct source *source_new(struct media *m, struct image_header header, struct cache_key digest)
{
    const struct image_layout layout = image_lay_out(&m->settings, header.width, header.height);
    struct source *s = xmalloc(sizeof *s);
    *s = (struct source){
        .base = {.n_owners = 1, .load = load, .cut = cut, .unload = unload, .destroy = destroy},
        .image = {header.width, header.height, layout.tile_rows, layout.tile_columns},
        .layout = layout,
        .media = m,
        .digest = digest,
        .decode_bytes = header.decode_bytes};
    pthread_mutex_init(&s->lock, NULL);
    return s;
}

struct source *source_of_image(struct media *m, struct buffer *file, struct error *err)
{
    struct image_header header;
    if (!image_read_header(file->data, file->length, &header, err))
        return NULL;
    struct source *s = source_new(m, header, file_digest(file));
    s->file = *file;
    *file = (struct buffer){0};
    return s;
}

struct source *source_of_page(struct media *m, struct document *document, int page)
{
    struct image_header header = {0};
    pdf_page_size(document->pdf, page, &header.width, &header.height);
    header.decode_bytes = 3 * (uint64_t)header.width * (uint64_t)header.height;
    struct source *s = source_new(m, header, document->digest);
    document->n_owners++;
    s->document = document;
    s->page = page;
    return s;
}

uint64_t source_kept_bytes(const struct source *s)
{
    return sizeof *s + s->file.capacity + (size_t)s->layout.n_views * PART_BYTES;
}

bool source_fits(const struct source *s, int most_patches, struct error *err)
{
    const int n_patches = s->layout.patch_rows * s->layout.patch_columns;
    const uint64_t capacity_bytes = s->media->gate.capacity_bytes;
    if (n_patches > most_patches)
        return error_set(
            err, ERR_INVALID,
            "a picture of %d x %d has %d patches, but there is room for %d; send a smaller one, or "
            "raise --memory",
            s->image.width, s->image.height, n_patches, most_patches);
    if (pixel_bytes(s) > capacity_bytes)
        return error_set(
            err, ERR_INVALID,
            "a picture of %d x %d takes %s to decode, but there is room for %s; send a smaller one, "
            "or raise --memory or --image-memory",
            s->image.width, s->image.height, format_bytes(pixel_bytes(s)).text,
            format_bytes(capacity_bytes).text);
    return true;
}

bool source_is_sound(const struct source *s, struct error *err)
{
    return s->document || media_check_image(s->media, &s->file, &s->digest, s->decode_bytes, err);
}

static struct source *owner_of(const struct chat_image *image)
{
    return (struct source *)((const char *)image - offsetof(struct source, image));
}

int source_tokens_of_view(const struct chat_image *image)
{
    const struct source *s = owner_of(image);
    const int side = s->media->settings.merge_side;
    return s->layout.patch_rows * s->layout.patch_columns / (side * side);
}

struct picture source_picture(const struct chat_image *image, int view)
{
    struct source *s = owner_of(image);
    const struct {
        struct cache_key file;
        int32_t page, width, height, view;
    } subject = {s->digest, s->page, image->width, image->height, view};
    const struct cache_key key = key_extend(&s->media->settings_key, &subject, sizeof subject);
    struct picture picture = {.n_tokens = source_tokens_of_view(image),
                              .patch_rows = s->layout.patch_rows,
                              .patch_columns = s->layout.patch_columns,
                              .source = &s->base,
                              .view = view};
    memcpy(picture.key, key.bytes, sizeof picture.key);
    return picture;
}
