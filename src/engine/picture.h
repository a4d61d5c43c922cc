/* A picture in a prompt. The engine asks for its pixels only if it must encode it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

/* An image, which may give several pictures. It is counted, because another job may want the same picture
 * after the one that brought it has gone. Its implementation embeds this first. */
struct picture_source {
    atomic_int n_owners; /* starts at 1 */
    /* Makes the pixels ready, until the matching `unload`; loads may overlap. It runs on a thread that does
     * nothing else, so it may be slow, and may wait for other sources to be unloaded. It may give up once
     * `is_abandoned` is set. */
    bool (*load)(struct picture_source *source, const atomic_bool *is_abandoned, struct error *err);
    /* These run on the engine's thread, perhaps during another `load`, and must be quick. */
    void (*cut)(struct picture_source *source, int view, int first_patch, int n_patches, float *patches);
    void (*unload)(struct picture_source *source);
    void (*destroy)(struct picture_source *source); /* on any thread */
};

static inline void picture_source_release(struct picture_source *source)
{
    if (source && --source->n_owners == 0)
        source->destroy(source);
}

struct picture {
    int position, n_tokens; /* its features replace these ids of the prompt */
    int patch_rows, patch_columns;
    uint8_t key[32]; /* a SHA-256 over all that its patches depend on */
    struct picture_source *source;
    int view;
};
