#include "core.h"

#include <stdalign.h>
#include <string.h>

enum { QUARANTINE = 1024, LIVE = 0x4c495600 };

struct header {
    alignas(max_align_t) struct header *next;
    void (*clear)(void *object);
    enum kind kind;
    int holds, state; /* LIVE + kind, or 0 */
};

static struct pool {
    struct header *oldest, *newest;
    size_t n_free, n_live;
} pools[N_KINDS];

static struct header *header_of(const void *object)
{
    return (struct header *)object - 1;
}

void *object_new(enum kind kind, size_t size, void (*clear)(void *object))
{
    struct pool *pool = &pools[kind];
    struct header *header = pool->oldest;
    if (pool->n_free > QUARANTINE) {
        pool->oldest = header->next;
        pool->n_free--;
        memset(header + 1, 0, size);
    } else {
        header = standin_alloc(sizeof *header + size);
    }
    *header = (struct header){.clear = clear, .kind = kind, .holds = 1, .state = LIVE + (int)kind};
    pool->n_live++;
    return header + 1;
}

bool object_is(const void *object, enum kind kind)
{
    return object && header_of(object)->state == LIVE + (int)kind;
}

void object_retire(const void *object)
{
    struct header *header = header_of(object);
    header->state = 0;
    pools[header->kind].n_live--;
    object_drop(object);
}

void object_hold(const void *object)
{
    header_of(object)->holds++;
}

void object_drop(const void *object)
{
    struct header *header = header_of(object);
    if (--header->holds)
        return;
    if (header->clear)
        header->clear(header + 1);
    struct pool *pool = &pools[header->kind];
    if (pool->n_free++)
        pool->newest->next = header;
    else
        pool->oldest = header;
    pool->newest = header;
}

size_t objects_live(enum kind kind)
{
    return pools[kind].n_live;
}
