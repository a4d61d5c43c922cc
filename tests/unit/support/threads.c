#include "support/threads.h"

#include <pthread.h>
#include <string.h>

#include "comm/fabric.h"
#include "support/check.h"

struct world {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    const struct transfer *offered[MAX_THREAD_RANKS][MAX_THREAD_RANKS]; /* [from][to] */
    void (*run)(struct thread_rank *self);
};

struct member {
    struct fabric fabric;
    struct world *world;
    struct thread_rank self;
    pthread_t thread;
};

static void exchange(struct fabric *f, const struct transfer *sends, int n_sends,
                     const struct transfer *receives, int n_receives)
{
    struct member *m = (struct member *)f;
    struct world *w = m->world;
    const int rank = m->self.rank;
    pthread_mutex_lock(&w->lock);
    for (const struct transfer *t = sends; t < sends + n_sends; t++) {
        w->offered[rank][t->rank] = t;
        m->self.sent_bytes += t->size_bytes;
    }
    pthread_cond_broadcast(&w->changed);
    for (const struct transfer *t = receives; t < receives + n_receives; t++) {
        while (!w->offered[t->rank][rank])
            pthread_cond_wait(&w->changed, &w->lock);
        assert(w->offered[t->rank][rank]->size_bytes == t->size_bytes);
        memcpy(t->bytes, w->offered[t->rank][rank]->bytes, t->size_bytes);
        w->offered[t->rank][rank] = NULL;
        pthread_cond_broadcast(&w->changed);
    }
    for (const struct transfer *t = sends; t < sends + n_sends; t++)
        while (w->offered[rank][t->rank])
            pthread_cond_wait(&w->changed, &w->lock);
    pthread_mutex_unlock(&w->lock);
}

static void *run_member(void *argument)
{
    struct member *m = argument;
    m->world->run(&m->self);
    return NULL;
}

void run_on_ranks(int n_ranks, void (*run)(struct thread_rank *self), void *context)
{
    struct world world = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .run = run};
    struct member members[MAX_THREAD_RANKS];
    for (int rank = 0; rank < n_ranks; rank++) {
        struct member *m = &members[rank];
        *m = (struct member){
            {.exchange = exchange}, &world, .self = {.rank = rank, .fabric = &m->fabric, .context = context}};
        m->self.rig = rig_open_on(
            (struct device_options){PRECISION_EXACT, QUANTIZE_NONE, .n_threads = 1 + rank % 2}, &m->fabric);
        assert_int_equal(pthread_create(&m->thread, NULL, run_member, m), 0);
    }
    for (int rank = 0; rank < n_ranks; rank++) {
        pthread_join(members[rank].thread, NULL);
        rig_close(&members[rank].self.rig);
    }
}
