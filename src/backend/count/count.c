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
    struct count_observer observer;
    const int *originals;
    int bank_width; /* of the latest residual mix */
};

static struct device_memory *allocate(struct backend *b, struct memory_wish wish, struct error *err)
{
    (void)err;
    const struct count_observer *o = &((struct counter *)b)->observer;
    if (o->on_memory)
        o->on_memory(o->context, wish);
    return (struct device_memory *)b; /* any address will do, since nothing follows it */
}

static struct weight *add_weight(struct backend *b, const struct weight_source *source, struct error *err)
{
    (void)err;
    struct counter *c = (struct counter *)b;
    struct counted_weight *w = xmalloc(sizeof *w);
    *w = (struct counted_weight){source->shape, c->weights};
    c->weights = w;
    const size_t size_bytes = w->weight.is_streamed ? 0 : b->device->weight_bytes(b->device, &w->weight);
    if (!checked_add(c->weight_bytes, size_bytes, &c->weight_bytes))
        c->weight_bytes = UINT64_MAX;
    if (c->observer.on_memory)
        c->observer.on_memory(c->observer.context, (struct memory_wish){size_bytes, .use = MEMORY_DENSE});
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

static void add_collective(struct counter *c, enum pattern pattern, struct rank_group g, double sent_bytes)
{
    if (g.size <= 1)
        return;
    c->traffic = (struct traffic){c->traffic.n_collectives + 1, c->traffic.sent_bytes + sent_bytes};
    if (c->observer.on_collective)
        c->observer.on_collective(c->observer.context, (struct collective){pattern, g, sent_bytes});
}

static void add_sum(struct counter *c, struct tensor x, struct rank_group g)
{
    add_collective(c, PATTERN_SUM, g, 2 * tensor_bytes(x) * (g.size - 1) / group_size(g));
}

/* The chance that a token has one of so many experts. */
static double chance_of_visit(const struct experts_op *op, int n_held)
{
    double of_none = 1;
    for (int i = 0; i < op->experts.width; i++)
        of_none *= (double)MAX(0, op->places.n_experts - n_held - i) / (op->places.n_experts - i);
    return 1 - of_none;
}

static void add_dispatch(struct counter *c, const struct experts_op *op)
{
    const struct rank_group tensor = op->places.tensor;
    const int size = tensor.size * op->places.data.size;
    const struct rank_group stage = {tensor.first - tensor.first % size, 1, size, 0};
    const int n_own = CEIL_DIV(op->x.n_rows, tensor.size);
    const double n_rows = n_own;
    for (int way = 0; way < 2; way++)
        add_collective(c, PATTERN_SCATTER, stage,
                       n_rows * op->experts.width * op->x.width * sizeof(uint16_t) * (size - 1) / size);
    if (!op->is_partial)
        add_collective(c, PATTERN_GATHER, tensor, (tensor.size - 1) * n_rows * op->y.width * sizeof(float));
}

/* All data groups are taken to have as many rows as this one. */
static void add_experts(struct counter *c, const struct experts_op *op)
{
    const struct rank_group g = op->places.data;
    const double visitor_bytes = tensor_bytes(op->x) + tensor_bytes(op->experts) + tensor_bytes(op->weights);
    const enum expert_exchange exchange = op_manner(c->backend.device, OP_EXPERTS, op).exchange;
    if (exchange == EXCHANGE_DISPATCHED) {
        add_dispatch(c, op);
        return;
    }
    const bool visits = exchange == EXCHANGE_VISITS;
    if (visits)
        add_collective(c, PATTERN_SCATTER, g, (g.size - 1) * (double)sizeof(int32_t));
    for (int way = 0; way < 2; way++)
        add_collective(c, visits ? PATTERN_SCATTER : PATTERN_GATHER, g,
                       (g.size - 1) * (visits ? chance_of_visit(op, op->gate->count) : 1) * visitor_bytes);
    if (!op->is_partial)
        add_sum(c, op->y, op->places.tensor);
}

static void add_traffic(struct counter *c, enum op_kind kind, const void *record)
{
    if (kind == OP_ALL_REDUCE) {
        const struct all_reduce_op *op = record;
        add_sum(c, op->x, op->group);
    } else if (kind == OP_ALL_GATHER) {
        const struct all_gather_op *op = record;
        add_collective(c, PATTERN_GATHER, op->group,
                       (op->group.size - 1) * own_bytes(op->x, op->granule, op->group));
    } else if (kind == OP_ALL_TO_ALL) {
        const struct all_to_all_op *op = record;
        add_collective(c, PATTERN_SCATTER, op->group,
                       tensor_bytes(op->x) - own_bytes(op->x, op->granule, op->group));
    } else if (kind == OP_SEND) {
        const struct transfer_op *op = record;
        add_collective(c, PATTERN_SEND, (struct rank_group){.first = op->rank, .size = 2},
                       tensor_bytes(op->x));
    } else if (kind == OP_EXPERTS) {
        add_experts(c, record);
    }
}

/* Of two layers with the same weights, one may yet mix a larger bank, or be the one to add to it. */
static bool is_repeat(struct counter *c, int layer, enum op_kind kind, const void *op)
{
    const int last_width = c->bank_width;
    if (kind == OP_RESIDUAL_MIX)
        c->bank_width = ((const struct residual_mix_op *)op)->bank.width;
    return c->originals && layer != NO_LAYER && c->originals[layer] != layer && kind != OP_COPY &&
           c->bank_width == last_width;
}

static void queue(struct stream *s, enum op_kind kind, const void *op)
{
    const struct device *device = s->backend->device;
    struct counter *c = (struct counter *)s->backend;
    if (c->observer.on_op) {
        c->observer.on_op(c->observer.context, s->layer, kind, op);
    } else if (!is_repeat(c, s->layer, kind, op)) {
        const size_t needed = device->workspace_bytes(device, kind, op);
        s->peak.workspace_bytes = MAX(s->peak.workspace_bytes, needed);
    }
    add_traffic(c, kind, op);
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

void count_observe(struct backend *b, struct count_observer observer)
{
    ((struct counter *)b)->observer = observer;
}

void count_skip_repeats(struct backend *b, const int *originals)
{
    ((struct counter *)b)->originals = originals;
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
