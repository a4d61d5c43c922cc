#include "backend/count/count.h"

#include "base/alloc.h"

struct counted_weight {
    struct weight weight;
    struct counted_weight *next;
};

struct counter {
    struct backend backend;
    struct counted_weight *weights;
    uint64_t weight_bytes;
};

static struct device_memory *allocate(struct backend *b, size_t size_bytes, enum memory_use use,
                                      struct error *err)
{
    (void)size_bytes, (void)use, (void)err;
    return (struct device_memory *)b; /* any address will do, since nothing follows it */
}

static struct weight *add_weight(struct backend *b, const struct weight_source *source, struct error *err)
{
    (void)err;
    struct counter *c = (struct counter *)b;
    struct counted_weight *w = xmalloc(sizeof *w);
    *w = (struct counted_weight){source->shape, c->weights};
    c->weights = w;
    if (!checked_add(c->weight_bytes, b->device->weight_bytes(b->device, &w->weight), &c->weight_bytes))
        c->weight_bytes = UINT64_MAX;
    return &w->weight;
}

static void queue(struct stream *s, enum op_kind kind, const void *op)
{
    const struct device *device = s->backend->device;
    const size_t needed = device->workspace_bytes(device, kind, op);
    s->peak.workspace_bytes = MAX(s->peak.workspace_bytes, needed);
}

static void close_counter(struct backend *b)
{
    struct counter *c = (struct counter *)b;
    while (c->weights) {
        struct counted_weight *next = c->weights->next;
        free(c->weights);
        c->weights = next;
    }
    free(c);
}

struct backend *count_backend_new(const struct device *device)
{
    struct counter *c = xcalloc(1, sizeof *c);
    c->backend = (struct backend){.device = device,
                                  .allocate = allocate,
                                  .add_weight = add_weight,
                                  .queue = queue,
                                  .close = close_counter};
    return &c->backend;
}

struct stream count_stream(struct backend *b)
{
    struct stream s;
    struct error unused;
    stream_open(&s, b, (struct stream_sizes){SIZE_MAX, SIZE_MAX}, &unused);
    return s;
}

uint64_t count_weight_bytes(const struct backend *b)
{
    return ((const struct counter *)b)->weight_bytes;
}
