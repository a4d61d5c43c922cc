#include "request/media/media.h"

#include "base/alloc.h"
#include "image/image.h"

enum { SHELF_SHARE = 8 }; /* one part in so many of the memory */

static bool read_settings(struct media *m, const char *folder, const struct vision *v)
{
    if (!image_settings_read(&m->settings, folder, v->family == VISION_KIMI ? IMAGES_KIMI : IMAGES_IDEFICS3,
                             v->patch_side, v->merge_side, &m->why_not))
        return false;
    m->settings_key =
        key_extend(&m->settings_key, &(uint64_t){image_settings_key(&m->settings)}, sizeof(uint64_t));
    return true;
}

struct media *media_new(const char *folder, const struct vision *vision, const char *no_vision)
{
    struct media *m = xcalloc(1, sizeof *m);
    gate_init(&m->gate, UINT64_MAX);
    pthread_mutex_init(&m->lock, NULL);
    if (vision)
        m->takes_images = read_settings(m, folder, vision);
    else
        error_set(&m->why_not, ERR_UNSUPPORTED, "%s", no_vision);
    return m;
}

void media_free(struct media *m)
{
    if (!m)
        return;
    for (size_t i = 0; i < N_SHELVED_DOCUMENTS; i++)
        document_release(m->shelf[i]);
    pthread_mutex_destroy(&m->lock);
    gate_destroy(&m->gate);
    free(m);
}

void media_set_memory(struct media *m, uint64_t size_bytes)
{
    m->shelf_bytes = m->takes_images ? size_bytes / SHELF_SHARE : size_bytes / 2;
    m->gate.capacity_bytes = size_bytes - m->shelf_bytes;
}

static bool is_known(struct media *m, const struct cache_key *digest)
{
    bool found = false;
    pthread_mutex_lock(&m->lock);
    for (size_t i = 0; i < MIN(m->n_known, N_KNOWN_IMAGES) && !found; i++)
        found = key_equals(&m->known[i], digest);
    pthread_mutex_unlock(&m->lock);
    return found;
}

bool media_check_image(struct media *m, const struct buffer *file, const struct cache_key *digest,
                       uint64_t decode_bytes, struct error *err)
{
    if (is_known(m, digest))
        return true;
    gate_enter(&m->gate, decode_bytes);
    struct image *image = image_decode(file->data, file->length, err);
    const bool sound = image != NULL;
    image_free(image);
    gate_leave(&m->gate, decode_bytes);
    if (sound) {
        pthread_mutex_lock(&m->lock);
        m->known[m->n_known++ % N_KNOWN_IMAGES] = *digest;
        pthread_mutex_unlock(&m->lock);
    }
    return sound;
}

void document_release(struct document *d)
{
    if (!d || --d->n_owners > 0)
        return;
    pdf_close(d->pdf);
    free(d);
}

static struct document *find_shelved(struct media *m, const struct cache_key *digest)
{
    struct document *found = NULL;
    pthread_mutex_lock(&m->lock);
    for (size_t i = 0; i < N_SHELVED_DOCUMENTS && !found; i++)
        if (m->shelf[i] && key_equals(&m->shelf[i]->digest, digest))
            found = m->shelf[i];
    if (found)
        found->n_owners++;
    pthread_mutex_unlock(&m->lock);
    return found;
}

/* Puts a document first, and keeps as many of the others as fit. */
static void shelve(struct media *m, struct document *d)
{
    uint64_t used_bytes = pdf_kept_bytes(d->pdf);
    if (used_bytes > m->shelf_bytes)
        return;
    struct document *kept[N_SHELVED_DOCUMENTS] = {d};
    d->n_owners++;
    pthread_mutex_lock(&m->lock);
    for (size_t i = 0, n_kept = 1; i < N_SHELVED_DOCUMENTS && m->shelf[i]; i++) {
        struct document *old = m->shelf[i];
        if (n_kept < N_SHELVED_DOCUMENTS && !key_equals(&old->digest, &d->digest) &&
            pdf_kept_bytes(old->pdf) <= m->shelf_bytes - used_bytes) {
            used_bytes += pdf_kept_bytes(old->pdf);
            kept[n_kept++] = old;
        } else {
            document_release(old);
        }
    }
    memcpy(m->shelf, kept, sizeof kept);
    pthread_mutex_unlock(&m->lock);
}

/* Few children come near their limit, so a gate that is smaller than that lets them pass, alone. */
static struct document *open_document(struct media *m, const struct buffer *file,
                                      const struct cache_key *digest, struct error *err)
{
    const uint64_t size_bytes = MIN(m->gate.capacity_bytes, PDF_CHILD_BYTES + 2 * (uint64_t)file->length);
    gate_enter(&m->gate, size_bytes);
    struct pdf *pdf = pdf_open(file->data, file->length, err);
    gate_leave(&m->gate, size_bytes);
    if (!pdf)
        return NULL;
    struct document *d = xmalloc(sizeof *d);
    *d = (struct document){.n_owners = 1, .digest = *digest, .pdf = pdf};
    return d;
}

struct document *media_open_document(struct media *m, const struct buffer *file, struct error *err)
{
    const struct cache_key digest = file_digest(file);
    struct document *d = find_shelved(m, &digest);
    if (d || (d = open_document(m, file, &digest, err)))
        shelve(m, d);
    return d;
}
