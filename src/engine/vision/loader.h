/* A thread that loads pictures' pixels, in the order asked, so that steps need not wait for a decoder. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "engine/picture.h"

/* The caller keeps it, from loader_add until it is withdrawn or done. */
struct load {
    struct picture_source *source;
    enum { LOAD_WAITING, LOAD_RUNNING, LOAD_DONE } state; /* the loader's */
    atomic_bool is_abandoned;
    bool ok;
    struct error failure;
    TAILQ_ENTRY(load) link;
};

struct loader;

/* `wake` is called on the loader's thread after each load. */
struct loader *loader_new(void (*wake)(void *context), void *context, struct error *err);
void loader_free(struct loader *l); /* it finishes the load that is running; none may be waiting */

void loader_add(struct loader *l, struct load *load);
bool loader_is_done(struct loader *l, const struct load *load);

/* Fails if the load has begun. It is then abandoned: it ends as soon as it can, and may fail for that. */
bool loader_withdraw(struct loader *l, struct load *load);
