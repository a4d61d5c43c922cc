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
    struct traffic traffic;
    double chosen_share;
};

static struct device_memory *allocate(struct backend *b, struct memory_wish wish, struct error *err)
{
    (void)wish, (void)err;
    return (struct device_memory *)b; /* any address will do, since nothing follows it */
}

static struct weight *add_weight(struct backend *b, const struct weight_source *source, struct error *err)
{
    (void)err;
    struct counter *c = (struct counter *)b;
    struct counted_weight *w = xmalloc(sizeof *w);
    *w = (struct counted_weight){source->shape, c->weights};
    c->weights = w;
    if (!w->weight.is_streamed &&
        !checked_add(c->weight_bytes, b->device->weight_bytes(b->device, &w->weight), &c->weight_bytes))
        c->weight_bytes = UINT64_MAX;
    return &w->weight;
}

static double tensor_bytes(struct tensor t)
{
    return (double)t.n_rows * t.width * (double)dtype_bytes(t.type);
}

static double own_bytes(struct tensor t, int granule, struct rank_group g)
{
    return tensor_bytes(tensor_share(t, own_share((struct split){t.width, granule}, g)));
}

static void add_collective(struct traffic *t, struct rank_group g, double sent_bytes)
{
    if (g.size > 1)
        *t = (struct traffic){t->n_collectives + 1, t->sent_bytes + sent_bytes};
}

static void add_sum(struct traffic *t, struct tensor x, struct rank_group g)
{
    add_collective(t, g, 2 * tensor_bytes(x) * (g.size - 1) / group_size(g));
}

/* The chance that a token has one of so many experts. */
static double chance_of_visit(const struct experts_op *op, int n_held)
{
    double of_none = 1;
    for (int i = 0; i < op->experts.width; i++)
        of_none *= (double)MAX(0, op->places.n_experts - n_held - i) / (op->places.n_experts - i);
    return 1 - of_none;
}

/* All data groups are taken to have as many rows as this one. */
static void add_experts(struct traffic *t, const struct experts_op *op)
{
    const struct rank_group g = op->places.data;
    const double visitor_bytes = tensor_bytes(op->x) + tensor_bytes(op->experts) + tensor_bytes(op->weights);
    add_collective(t, g, (g.size - 1) * (double)sizeof(int32_t));
    for (int way = 0; way < 2; way++)
        add_collective(t, g, (g.size - 1) * chance_of_visit(op, op->gate->count) * visitor_bytes);
    if (!op->is_partial)
        add_sum(t, op->y, op->places.tensor);
}

static void add_traffic(struct traffic *t, enum op_kind kind, const void *record)
{
    if (kind == OP_ALL_REDUCE) {
        const struct all_reduce_op *op = record;
        add_sum(t, op->x, op->group);
    } else if (kind == OP_ALL_GATHER) {
        const struct all_gather_op *op = record;
        add_collective(t, op->group, (op->group.size - 1) * own_bytes(op->x, op->granule, op->group));
    } else if (kind == OP_ALL_TO_ALL) {
        const struct all_to_all_op *op = record;
        add_collective(t, op->group, tensor_bytes(op->x) - own_bytes(op->x, op->granule, op->group));
    } else if (kind == OP_SEND) {
        add_collective(t, (struct rank_group){.size = 2},
                       tensor_bytes(((const struct transfer_op *)record)->x));
    } else if (kind == OP_EXPERTS) {
        add_experts(t, record);
    }
}

static void queue(struct stream *s, enum op_kind kind, const void *op)
{
    const struct device *device = s->backend->device;
    const size_t needed = device->workspace_bytes(device, kind, op);
    s->peak.workspace_bytes = MAX(s->peak.workspace_bytes, needed);
    struct counter *c = (struct counter *)s->backend;
    add_traffic(&c->traffic, kind, op);
    if (kind == OP_EXPERTS) {
        const struct experts_op *e = op;
        c->chosen_share = (double)e->experts.width / MAX(e->places.n_experts, e->gate->count);
    }
}

/* A device may or may not fuse it, so it is counted both ways. */
static bool fuse(struct stream *s, enum op_kind kind, const void *op)
{
    queue(s, kind, op);
    return false;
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
                                  .fuse = fuse,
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

double count_chosen_share(const struct backend *b)
{
    return ((const struct counter *)b)->chosen_share;
}

struct traffic count_traffic(const struct backend *b)
{
    return ((const struct counter *)b)->traffic;
}
