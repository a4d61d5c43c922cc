/* What the requests to one model share in reading files. Any thread may use it.
 *
 * A request keeps only a file's bytes. Pixels exist for moments: when an image first arrives, to prove it
 * sound, and when the engine is about to encode a picture. All such work waits at one gate. Since clients
 * resend whole conversations, the latest sound images are remembered, and the latest PDFs stay open. */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "engine/cache/key.h"
#include "engine/engine.h"
#include "image/layout.h"
#include "image/pdf.h"
#include "request/media/gate.h"

enum { N_KNOWN_IMAGES = 4096, N_SHELVED_DOCUMENTS = 16 };

struct document {
    atomic_int n_owners;
    struct cache_key digest;
    struct pdf *pdf;
};

struct media {
    bool takes_images;
    struct error why_not; /* if it takes none */
    struct image_settings settings;
    struct cache_key settings_key;

    struct gate gate;
    pthread_mutex_t lock;                        /* of the rest */
    struct cache_key known[N_KNOWN_IMAGES];      /* a ring */
    size_t n_known;                              /* ever */
    struct document *shelf[N_SHELVED_DOCUMENTS]; /* the latest first, and then NULLs */
    uint64_t shelf_bytes;                        /* at most */
};

/* If `vision` is NULL, `no_vision` says why. A model whose image settings are faulty still reads text. */
struct media *media_new(const char *folder, const struct vision *vision, const char *no_vision);
void media_free(struct media *m); /* after all requests, and after the engine */

/* Divides memory between the gate and the open PDFs, before any use. */
void media_set_memory(struct media *m, uint64_t size_bytes);

static inline struct cache_key file_digest(const struct buffer *file)
{
    return key_extend(&(struct cache_key){0}, file->data, file->length);
}

/* Decodes an image, unless it is known to be sound. */
bool media_check_image(struct media *m, const struct buffer *file, const struct cache_key *digest,
                       uint64_t decode_bytes, struct error *err);

struct document *media_open_document(struct media *m, const struct buffer *file, struct error *err);
void document_release(struct document *d); /* takes NULL */
