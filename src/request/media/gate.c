#include "request/media/gate.h"

#include <assert.h>

void gate_init(struct gate *g, uint64_t capacity_bytes)
{
    *g = (struct gate){.capacity_bytes = capacity_bytes};
    pthread_mutex_init(&g->lock, NULL);
    pthread_cond_init(&g->changed, NULL);
}

void gate_destroy(struct gate *g)
{
    pthread_cond_destroy(&g->changed);
    pthread_mutex_destroy(&g->lock);
}

void gate_enter(struct gate *g, uint64_t size_bytes)
{
    assert(size_bytes <= g->capacity_bytes);
    pthread_mutex_lock(&g->lock);
    const uint64_t turn = g->n_arrived++;
    while (turn != g->n_passed || size_bytes > g->capacity_bytes - g->held_bytes)
        pthread_cond_wait(&g->changed, &g->lock);
    g->n_passed++;
    g->held_bytes += size_bytes;
    pthread_cond_broadcast(&g->changed);
    pthread_mutex_unlock(&g->lock);
}

void gate_leave(struct gate *g, uint64_t size_bytes)
{
    pthread_mutex_lock(&g->lock);
    g->held_bytes -= size_bytes;
    pthread_cond_broadcast(&g->changed);
    pthread_mutex_unlock(&g->lock);
}
