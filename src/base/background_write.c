#include "base/background_write.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "base/path.h"

struct background_write {
    char *path, *text;
    pthread_t thread;
    bool has_thread;
    atomic_bool has_ended;

    /* The thread's, until it has been joined. */
    bool ok;
    struct error err;
};

static void *write_out(void *context)
{
    struct background_write *w = context;
    w->ok = path_write_text(w->path, w->text, &w->err);
    w->has_ended = true;
    return NULL;
}

struct background_write *background_write_start(const char *path, const char *text)
{
    struct background_write *w = xcalloc(1, sizeof *w);
    w->path = xstrdup(path);
    w->text = xstrdup(text);
    w->has_thread = pthread_create(&w->thread, NULL, write_out, w) == 0;
    if (!w->has_thread)
        write_out(w);
    return w;
}

bool background_write_has_ended(const struct background_write *w)
{
    return w->has_ended;
}

bool background_write_finish(struct background_write *w, struct error *err)
{
    if (w->has_thread)
        pthread_join(w->thread, NULL);
    const bool ok = w->ok;
    if (!ok)
        *err = w->err;
    free(w->path);
    free(w->text);
    free(w);
    return ok;
}
