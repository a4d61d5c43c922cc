/* The collectives. Every member talks to every other directly, so the order of a sum is ours to fix. */
#include "backend/cpu/exchange.h"

enum {
    SUM_RUN = 4096,                 /* values in a task */
    MOST_UNSPLIT_BYTES = 128 << 10, /* that a rank would rather send than wait for a second exchange */
};

struct exchange exchange_take(struct call *call, struct rank_group group)
{
    struct exchange x = {.fabric = call->fabric, .group = group};
    x.sends = call_take(call, (size_t)group.size, sizeof *x.sends);
    x.receives = call_take(call, (size_t)group.size, sizeof *x.receives);
    return x;
}

void exchange_send(struct exchange *x, int member, const void *bytes, size_t size_bytes)
{
    if (member != x->group.index)
        x->sends[x->n_sends++] = (struct transfer){group_rank(x->group, member), (void *)bytes, size_bytes};
}

void exchange_receive(struct exchange *x, int member, void *bytes, size_t size_bytes)
{
    if (member != x->group.index)
        x->receives[x->n_receives++] = (struct transfer){group_rank(x->group, member), bytes, size_bytes};
}

void exchange_run(struct exchange *x)
{
    fabric_exchange(x->fabric, x->sends, x->n_sends, x->receives, x->n_receives);
    x->n_sends = x->n_receives = 0;
}

static size_t packed_bytes(struct tensor t)
{
    return (size_t)t.n_rows * row_bytes(t);
}

static void pack(struct call *call, void *to, struct tensor x)
{
    cpu_download(call, &(struct download_op){to, x});
}

static void unpack(struct call *call, struct tensor y, const void *from)
{
    cpu_upload(call, &(struct upload_op){y, from});
}

struct summing {
    const struct vector_kernels *vector;
    struct rank_group group;
    float *own, *others; /* the others' terms lie end to end, in order */
    size_t n;
};

static void sum_run(const void *job, size_t task, int worker)
{
    (void)worker;
    const struct summing *s = job;
    const size_t at = task * SUM_RUN;
    const int n = (int)MIN(SUM_RUN, s->n - at);
    float *before = s->others + at;
    for (int i = 1; i < s->group.index; i++)
        s->vector->add_scaled(before, s->others + i * s->n + at, 1, n);
    for (int i = MAX(s->group.index, 1); i < s->group.size; i++)
        s->vector->add_scaled(s->own + at, i == s->group.index ? before : s->others + (i - 1) * s->n + at, 1,
                              n);
}

/* The values that a member sums. */
struct range {
    size_t first, n;
};

static struct range range_of(size_t n, int n_parts, int member)
{
    const size_t first = n * (member % n_parts) / n_parts;
    return (struct range){first, n * (member % n_parts + 1) / n_parts - first};
}

/* Each member sums a part and then tells the others; or, if that is quicker, they all sum everything. */
void cpu_all_reduce(struct call *call, const void *record)
{
    const struct all_reduce_op *op = record;
    const struct rank_group g = op->group;
    const size_t n = (size_t)op->x.n_rows * op->x.width;
    if (g.size <= 1)
        return;
    assert(op->x.stride == (size_t)op->x.width);
    struct exchange x = exchange_take(call, g);
    float *others = call_take(call, MAX(n + g.size, MOST_UNSPLIT_BYTES / sizeof(float)), sizeof(float));
    if (call_is_measuring(call))
        return;

    float *values = f32_row(op->x, 0);
    const int n_parts = g.size == 2 || (g.size - 1) * n * sizeof(float) <= MOST_UNSPLIT_BYTES ? 1 : g.size;
    const struct range own = range_of(n, n_parts, g.index);
    for (int i = 0; i < g.size; i++) {
        const struct range theirs = range_of(n, n_parts, i);
        exchange_send(&x, i, values + theirs.first, theirs.n * sizeof(float));
        exchange_receive(&x, i, others + (size_t)(i - (i > g.index)) * own.n, own.n * sizeof(float));
    }
    exchange_run(&x);
    pool_run(call->pool, CEIL_DIV(own.n, SUM_RUN), sum_run,
             &(struct summing){call->device->vector, g, values + own.first, others, own.n});
    if (n_parts == 1)
        return;
    for (int i = 0; i < g.size; i++) {
        const struct range theirs = range_of(n, n_parts, i);
        exchange_send(&x, i, values + own.first, own.n * sizeof(float));
        exchange_receive(&x, i, values + theirs.first, theirs.n * sizeof(float));
    }
    exchange_run(&x);
}

/* A member's columns of a tensor, and their place when each member's are packed in turn. */
struct piece {
    struct tensor columns;
    char *packed;
};

static struct piece piece_of(struct tensor t, char *packed, int granule, struct rank_group g, int member)
{
    const struct share share = share_of((struct split){t.width, granule}, g.size, member);
    return (struct piece){tensor_share(t, share), packed + packed_bytes(tensor_columns(t, 0, share.first))};
}

void cpu_all_gather(struct call *call, const void *record)
{
    const struct all_gather_op *op = record;
    const struct rank_group g = op->group;
    if (g.size <= 1)
        return;
    struct exchange x = exchange_take(call, g);
    char *packed = call_take(call, packed_bytes(op->x), 1);
    if (call_is_measuring(call))
        return;

    const struct piece own = piece_of(op->x, packed, op->granule, g, g.index);
    pack(call, own.packed, own.columns);
    for (int i = 0; i < g.size; i++) {
        const struct piece theirs = piece_of(op->x, packed, op->granule, g, i);
        exchange_send(&x, i, own.packed, packed_bytes(own.columns));
        exchange_receive(&x, i, theirs.packed, packed_bytes(theirs.columns));
    }
    exchange_run(&x);
    for (int i = 0; i < g.size; i++) {
        const struct piece theirs = piece_of(op->x, packed, op->granule, g, i);
        if (i != g.index)
            unpack(call, theirs.columns, theirs.packed);
    }
}

void cpu_all_to_all(struct call *call, const void *record)
{
    const struct all_to_all_op *op = record;
    const struct rank_group g = op->group;
    struct exchange x = exchange_take(call, g);
    char *outgoing = call_take(call, packed_bytes(op->x), 1);
    char *incoming = call_take(call, packed_bytes(op->y), 1);
    if (call_is_measuring(call))
        return;

    const int width = op->y.width / g.size;
    for (int i = 0; i < g.size; i++) {
        const struct piece out = piece_of(op->x, outgoing, op->granule, g, i);
        const struct piece in = piece_of(op->y, incoming, width, g, i);
        pack(call, i == g.index ? in.packed : out.packed, out.columns);
        exchange_send(&x, i, out.packed, packed_bytes(out.columns));
        exchange_receive(&x, i, in.packed, packed_bytes(in.columns));
    }
    exchange_run(&x);
    for (int i = 0; i < g.size; i++) {
        const struct piece in = piece_of(op->y, incoming, width, g, i);
        unpack(call, in.columns, in.packed);
    }
}

void cpu_send(struct call *call, const void *record)
{
    const struct transfer_op *op = record;
    const struct transfer t = {op->rank, call_take(call, packed_bytes(op->x), 1), packed_bytes(op->x)};
    if (call_is_measuring(call))
        return;
    pack(call, t.bytes, op->x);
    fabric_exchange(call->fabric, &t, 1, NULL, 0);
}

void cpu_receive(struct call *call, const void *record)
{
    const struct transfer_op *op = record;
    const struct transfer t = {op->rank, call_take(call, packed_bytes(op->x), 1), packed_bytes(op->x)};
    if (call_is_measuring(call))
        return;
    fabric_exchange(call->fabric, NULL, 0, &t, 1);
    unpack(call, op->x, t.bytes);
}
