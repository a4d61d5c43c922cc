#include "engine/vision/loader.h"

#include <pthread.h>
#include <string.h>

#include "base/alloc.h"

struct loader {
    void (*wake)(void *context);
    void *context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, load) waiting;
    bool is_closing;
};

static struct load *next_load(struct loader *l)
{
    pthread_mutex_lock(&l->lock);
    while (TAILQ_EMPTY(&l->waiting) && !l->is_closing)
        pthread_cond_wait(&l->changed, &l->lock);
    struct load *load = TAILQ_FIRST(&l->waiting);
    if (load) {
        TAILQ_REMOVE(&l->waiting, load, link);
        load->state = LOAD_RUNNING;
    }
    pthread_mutex_unlock(&l->lock);
    return load;
}

static void *run_loads(void *argument)
{
    struct loader *l = argument;
    for (struct load *load; (load = next_load(l));) {
        load->ok = load->source->load(load->source, &load->is_abandoned, &load->failure);
        pthread_mutex_lock(&l->lock);
        load->state = LOAD_DONE;
        pthread_mutex_unlock(&l->lock);
        l->wake(l->context);
    }
    return NULL;
}

static void release(struct loader *l)
{
    pthread_cond_destroy(&l->changed);
    pthread_mutex_destroy(&l->lock);
    free(l);
}

struct loader *loader_new(void (*wake)(void *context), void *context, struct error *err)
{
    struct loader *l = xmalloc(sizeof *l);
    *l = (struct loader){.wake = wake, .context = context};
    TAILQ_INIT(&l->waiting);
    pthread_mutex_init(&l->lock, NULL);
    pthread_cond_init(&l->changed, NULL);
    const int failure = pthread_create(&l->thread, NULL, run_loads, l);
    if (!failure)
        return l;
    error_set(err, ERR_IO, "cannot start a thread for pictures: %s", strerror(failure));
    release(l);
    return NULL;
}

void loader_free(struct loader *l)
{
    if (!l)
        return;
    pthread_mutex_lock(&l->lock);
    l->is_closing = true;
    pthread_cond_signal(&l->changed);
    pthread_mutex_unlock(&l->lock);
    pthread_join(l->thread, NULL);
    release(l);
}

void loader_add(struct loader *l, struct load *load)
{
    pthread_mutex_lock(&l->lock);
    load->state = LOAD_WAITING;
    TAILQ_INSERT_TAIL(&l->waiting, load, link);
    pthread_cond_signal(&l->changed);
    pthread_mutex_unlock(&l->lock);
}

bool loader_is_done(struct loader *l, const struct load *load)
{
    pthread_mutex_lock(&l->lock);
    const bool is_done = load->state == LOAD_DONE;
    pthread_mutex_unlock(&l->lock);
    return is_done;
}

bool loader_withdraw(struct loader *l, struct load *load)
{
    pthread_mutex_lock(&l->lock);
    const bool is_waiting = load->state == LOAD_WAITING;
    if (is_waiting)
        TAILQ_REMOVE(&l->waiting, load, link);
    load->is_abandoned = true;
    pthread_mutex_unlock(&l->lock);
    return is_waiting;
}
