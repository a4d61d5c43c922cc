/* An image file or a page of a PDF, as the engine and the chat format each see it. */
#pragma once

#include "engine/picture.h"
#include "request/media/media.h"
#include "text/content.h"

enum { PART_BYTES = 256 }; /* of a text or a view, in our lists and as a template's value */

struct source {
    struct picture_source base; /* release it through this */
    struct chat_image image;
    struct image_layout layout;
    struct media *media;
    struct cache_key digest; /* of the file */
    uint64_t decode_bytes;

    struct buffer file;        /* an image; */
    struct document *document; /* or else a page */
    int page;

    pthread_mutex_t lock; /* of the rest */
    int n_loads;
    struct views *views;
};

/* Neither makes any pixels. The model must take images. The first takes over the file if it succeeds. */
struct source *source_of_image(struct media *m, struct buffer *file, struct error *err);
struct source *source_of_page(struct media *m, struct document *document, int page);

/* What it keeps, besides its document. */
uint64_t source_kept_bytes(const struct source *s);

/* Whether it could ever be encoded, with no more than `most_patches` in a view. */
bool source_fits(const struct source *s, int most_patches, struct error *err);

/* Whether its pixels can be read. A page is taken on trust. */
bool source_is_sound(const struct source *s, struct error *err);

/* The picture has no position yet, and does not count as an owner. */
struct picture source_picture(const struct chat_image *image, int view);
int source_tokens_of_view(const struct chat_image *image);
