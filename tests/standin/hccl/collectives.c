/* libhccl.so: the collectives. Each is one exchange, described by what goes to and comes from each rank. */
#include "core/core.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum reduction { SUM, PRODUCT, LARGEST, SMALLEST, NO_REDUCTION };
enum { CHUNK = 256 }; /* elements that are folded at a time */

/* By HcclDataType; 12 and 13 are not supported. */
static const int types[] = {I8,  I16, I32,  F16, F32, I64,  U64,     U8,      U16,
                            U32, F64, BF16, -1,  -1,  HIF8, F8_E4M3, F8_E5M2, F8_E8M0};

struct span {
    uint64_t start, count; /* in elements */
};

struct buffer {
    const void *address;
    size_t bytes;       /* to the end of the last span */
    struct span *spans; /* by rank */
};

struct collective {
    struct job job;
    struct comm *comm;
    enum type type;
    enum reduction reduction;
    int peer;
    struct buffer out, in;
    char terms[128];
    struct span spans[];
};

#define REDUCE(x, y, n, add, multiply)                                     \
    for (uint64_t i = 0; i < (n); i++)                                     \
    (x)[i] = c->reduction == SUM                              ? (add)      \
             : c->reduction == PRODUCT                        ? (multiply) \
             : ((x)[i] > (y)[i]) == (c->reduction == LARGEST) ? (x)[i]     \
                                                              : (y)[i]

/* Folds a rank's part into the result, which is rounded to its type at each step as it is on the wire. */
static void fold(const struct collective *c, void *result, const void *part, uint64_t n)
{
    if (c->type == F64) {
        double *x = result;
        const double *y = part;
        REDUCE(x, y, n, x[i] + y[i], x[i] * y[i]);
    } else if (c->type == U64) {
        uint64_t *x = result;
        const uint64_t *y = part;
        REDUCE(x, y, n, x[i] + y[i], x[i] * y[i]);
    } else if (type_is_float(c->type)) {
        float x[CHUNK], y[CHUNK];
        values_decode(c->type, result, (int64_t)n, x);
        values_decode(c->type, part, (int64_t)n, y);
        REDUCE(x, y, n, x[i] + y[i], x[i] * y[i]);
        values_encode(c->type, x, (int64_t)n, result);
    } else {
        int64_t x[CHUNK], y[CHUNK];
        ints_decode(c->type, result, (int64_t)n, x);
        ints_decode(c->type, part, (int64_t)n, y);
        REDUCE(x, y, n, (int64_t)((uint64_t)x[i] + (uint64_t)y[i]),
               (int64_t)((uint64_t)x[i] * (uint64_t)y[i]));
        ints_encode(c->type, x, (int64_t)n, result);
    }
}

static void deliver(const struct collective *c, int rank, struct parcel parcel, unsigned char *in)
{
    size_t size = (size_t)type_bits(c->type) / 8;
    struct span span = c->in.spans[rank];
    if (parcel.size != span.count * size) {
        job_fail(RT_AICPU_EXCEPTION, "rank %d sent %zu elements, and rank %d expects %" PRIu64, rank,
                 parcel.size / size, c->comm->rank, span.count);
    } else if (c->reduction != NO_REDUCTION && rank > 0) {
        for (uint64_t at = 0; at < span.count; at += CHUNK)
            fold(c, in + at * size, (const char *)parcel.data + at * size,
                 span.count - at < CHUNK ? span.count - at : CHUNK);
    } else if (in && parcel.size) {
        memcpy(in + span.start * size, parcel.data, parcel.size);
    }
}

static void run_collective(struct job *job)
{
    const struct collective *c = (struct collective *)job;
    struct comm *comm = c->comm;
    unsigned char *out = memory_reach(c->out.address, c->out.bytes, comm->device);
    unsigned char *in = memory_reach(c->in.address, c->in.bytes, comm->device);
    if ((c->out.bytes && !out) || (c->in.bytes && !in)) {
        job_fail(RT_AICPU_EXCEPTION, "a buffer was freed before the work ran");
        return;
    }
    memory_work_begin();
    size_t size = (size_t)type_bits(c->type) / 8;
    struct parcel *sent = op_scratch(NULL, 2 * (size_t)comm->size * sizeof *sent),
                  *received = sent + comm->size;
    for (int rank = 0; rank < comm->size; rank++) {
        struct span span = c->out.spans[rank];
        sent[rank] = (struct parcel){span.count ? out + span.start * size : NULL, span.count * size};
    }
    if (comm_exchange(comm, c->peer, c->terms, sent, received))
        for (int rank = 0; rank < comm->size; rank++)
            if (c->peer == EVERY_RANK || c->peer == rank)
                deliver(c, rank, received[rank], in);
    memory_work_end();
}

static void release_collective(struct job *job)
{
    object_drop(((struct collective *)job)->comm);
}

/* How a buffer is shared out among the ranks. */
struct layout {
    const void *address;
    enum { NOTHING, WHOLE, IN_TURN, ONE_RANK, LISTED } shape;
    uint64_t count;
    uint32_t rank;
    const uint64_t *counts, *starts;
};

struct request {
    struct layout out, in;
    int type;
    bool reduces, between_two, may_be_in_place;
    int reduction;
    struct comm *comm;
    void *stream;
};

static struct span span_of(const struct layout *layout, int rank)
{
    switch (layout->shape) {
    case WHOLE:
        return (struct span){0, layout->count};
    case IN_TURN:
        return (struct span){(uint64_t)rank * layout->count, layout->count};
    case ONE_RANK:
        return (struct span){0, (uint32_t)rank == layout->rank ? layout->count : 0};
    case LISTED:
        return (struct span){layout->starts[rank], layout->counts[rank]};
    default:
        return (struct span){0, 0};
    }
}

static int check_buffer(const struct request *r, const struct layout *layout, const char *name, size_t *bytes)
{
    if (layout->shape == LISTED && (!layout->counts || !layout->starts))
        return REFUSE(HCCL_PTR, "the counts or the displacements of %s are NULL", name);
    if (layout->shape == ONE_RANK && layout->rank >= (uint32_t)r->comm->size)
        return REFUSE(HCCL_PARA, "there is no rank %u among %d", layout->rank, r->comm->size);
    size_t size = (size_t)type_bits(types[r->type]) / 8;
    *bytes = 0;
    for (int rank = 0; rank < r->comm->size; rank++) {
        struct span span = span_of(layout, rank);
        if ((span.start | span.count) >> 48)
            return REFUSE(HCCL_PARA, "a count or a displacement of %s is too large", name);
        if (span.count && (span.start + span.count) * size > *bytes)
            *bytes = (span.start + span.count) * size;
    }
    if (*bytes && !layout->address)
        return REFUSE(HCCL_PTR, "%s is NULL", name);
    if (*bytes &&
        ((uintptr_t)layout->address % size || !memory_reach(layout->address, *bytes, r->comm->device)))
        return REFUSE(
            HCCL_PARA,
            "the %zu bytes of %s must be aligned for their type, in one live allocation of device %d", *bytes,
            name, r->comm->device);
    return 0;
}

static int check_type(const struct request *r)
{
    if (r->type < 0 || r->type >= (int)COUNT(types) || types[r->type] < 0)
        return REFUSE(HCCL_NOT_SUPPORTED, "there is no HcclDataType %d", r->type);
    uint64_t type = ONLY(types[r->type]), reducible = FLOATS | INDICES | ONLY(I8) | ONLY(I16);
    uint64_t only_950 = r->reduces ? ONLY(U64) | ONLY(F64) : FP8 | ONLY(HIF8) | ONLY(F8_E8M0);
    if (type & only_950 ? standin_chip() != CHIP_950 : r->reduces && !(type & reducible))
        return REFUSE(HCCL_NOT_SUPPORTED, "it does not take %s on %s", type_name(types[r->type]),
                      settings()->soc);
    if (r->reduces && (r->reduction < SUM || r->reduction > SMALLEST ||
                       (r->reduction == PRODUCT && type & (ONLY(I16) | ONLY(BF16)))))
        return REFUSE(HCCL_NOT_SUPPORTED, "there is no HcclReduceOp %d for %s", r->reduction,
                      type_name(types[r->type]));
    return 0;
}

/* The buffers may share memory only where a rank's own part goes to the place that it came from. */
static int check_overlap(const struct request *r, size_t out_bytes, size_t in_bytes)
{
    uintptr_t out = (uintptr_t)r->out.address, in = (uintptr_t)r->in.address;
    if (!out_bytes || !in_bytes || out >= in + in_bytes || in >= out + out_bytes)
        return 0;
    size_t size = (size_t)type_bits(types[r->type]) / 8;
    int rank = r->comm->rank;
    if (r->may_be_in_place &&
        out + span_of(&r->out, rank).start * size == in + span_of(&r->in, rank).start * size)
        return 0;
    return REFUSE(HCCL_PARA, "recvBuf overlaps sendBuf");
}

static int check_comm(const struct request *r, struct stream **stream)
{
    if (!r->stream || !object_is(r->comm, COMM))
        return REFUSE(HCCL_PTR, "the stream is NULL, or the communicator is NULL or destroyed");
    if (stream_find(r->stream, stream))
        return HCCL_RUNTIME;
    if ((*stream)->context->device != r->comm->device)
        return REFUSE(HCCL_PARA, "the communicator belongs to device %d", r->comm->device);
    if (r->comm->use == USED_BY_OPERATORS)
        return REFUSE(HCCL_PARA, "dispatch or combine has used this communicator, and needs it for itself");
    return 0;
}

static void write_terms(struct collective *c, const struct request *r)
{
    const struct layout *layout = r->out.shape == NOTHING ? &r->in : &r->out;
    int n = snprintf(c->terms, sizeof c->terms, "%s of %" PRIu64 " %s",
                     r->between_two ? "a transfer" : call_name(), layout->count, type_name(c->type));
    char *rest = c->terms + n;
    size_t room = sizeof c->terms - (size_t)n;
    if (r->between_two)
        snprintf(rest, room, " from rank %d", layout == &r->out ? c->comm->rank : c->peer);
    else if (r->reduces)
        snprintf(rest, room, " by op %d", r->reduction);
    else if (r->in.shape == ONE_RANK)
        snprintf(rest, room, " from rank %u", r->in.rank);
}

static int submit(struct request r)
{
    struct stream *stream;
    size_t out_bytes, in_bytes;
    int refused;
    if ((refused = check_comm(&r, &stream)) || (refused = check_type(&r)) ||
        (refused = check_buffer(&r, &r.out, "sendBuf", &out_bytes)) ||
        (refused = check_buffer(&r, &r.in, "recvBuf", &in_bytes)) ||
        (refused = check_overlap(&r, out_bytes, in_bytes)))
        return refused;
    int size = r.comm->size, peer = r.between_two ? (int)(r.out.rank + r.in.rank) : EVERY_RANK;
    if (peer == r.comm->rank)
        return REFUSE(HCCL_PARA, "a rank cannot send to itself");
    r.comm->use = USED_BY_HCCL;
    bool always_meets = r.in.shape == LISTED || (r.in.shape == NOTHING && r.out.shape == NOTHING);
    if (!out_bytes && !in_bytes && !always_meets)
        return 0;
    struct collective *c = stream_queue(stream, sizeof *c + 2 * (size_t)size * sizeof *c->spans,
                                        run_collective, release_collective);
    object_hold(c->comm = r.comm);
    c->type = types[r.type];
    c->reduction = r.reduces ? r.reduction : NO_REDUCTION;
    c->peer = peer;
    c->out = (struct buffer){r.out.address, out_bytes, c->spans};
    c->in = (struct buffer){r.in.address, in_bytes, c->spans + size};
    for (int rank = 0; rank < size; rank++) {
        c->out.spans[rank] = span_of(&r.out, rank);
        c->in.spans[rank] = span_of(&r.in, rank);
    }
    write_terms(c, &r);
    return 0;
}

EXPORT int HcclBarrier(struct comm *comm, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit((struct request){.comm = comm, .stream = stream});
}

EXPORT int HcclAllReduce(void *out, void *in, uint64_t count, int type, int op, struct comm *comm,
                         void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit((struct request){{out, WHOLE, .count = count},
                                   {in, WHOLE, .count = count},
                                   type,
                                   .reduces = true,
                                   .may_be_in_place = true,
                                   op,
                                   comm,
                                   stream});
}

EXPORT int HcclReduceScatter(void *out, void *in, uint64_t count, int type, int op, struct comm *comm,
                             void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit((struct request){{out, IN_TURN, .count = count},
                                   {in, WHOLE, .count = count},
                                   type,
                                   .reduces = true,
                                   .may_be_in_place = true,
                                   op,
                                   comm,
                                   stream});
}

EXPORT int HcclAllGather(void *out, void *in, uint64_t count, int type, struct comm *comm, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit((struct request){{out, WHOLE, .count = count},
                                   {in, IN_TURN, .count = count},
                                   type,
                                   .may_be_in_place = true,
                                   .comm = comm,
                                   stream});
}

EXPORT int HcclBroadcast(void *buffer, uint64_t count, int type, uint32_t root, struct comm *comm,
                         void *stream)
{
    ENTER(NEEDS_CONTEXT);
    bool is_root = object_is(comm, COMM) && (uint32_t)comm->rank == root;
    return submit((struct request){{buffer, is_root ? WHOLE : NOTHING, .count = count},
                                   {buffer, ONE_RANK, .count = count, root},
                                   type,
                                   .may_be_in_place = true,
                                   .comm = comm,
                                   stream});
}

EXPORT int HcclSend(void *out, uint64_t count, int type, uint32_t rank, struct comm *comm, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit((struct request){
        {out, ONE_RANK, .count = count, rank}, .type = type, .between_two = true, .comm = comm, stream});
}

EXPORT int HcclRecv(void *in, uint64_t count, int type, uint32_t rank, struct comm *comm, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit((struct request){
        .in = {in, ONE_RANK, .count = count, rank}, type, .between_two = true, .comm = comm, stream});
}

EXPORT int HcclAlltoAll(const void *out, uint64_t out_count, int out_type, const void *in, uint64_t in_count,
                        int in_type, struct comm *comm, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    if (out_count != in_count || out_type != in_type)
        return REFUSE(HCCL_PARA, "the counts and the types of the two buffers must be equal");
    return submit((struct request){{out, IN_TURN, .count = out_count},
                                   {in, IN_TURN, .count = in_count},
                                   out_type,
                                   .comm = comm,
                                   stream});
}

EXPORT int HcclAlltoAllV(const void *out, const uint64_t *out_counts, const uint64_t *out_starts,
                         int out_type, const void *in, const uint64_t *in_counts, const uint64_t *in_starts,
                         int in_type, struct comm *comm, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    if (out_type != in_type || (out && out == in))
        return REFUSE(HCCL_PARA, "the two buffers must differ, and have one type");
    return submit((struct request){{out, LISTED, .counts = out_counts, out_starts},
                                   {in, LISTED, .counts = in_counts, in_starts},
                                   out_type,
                                   .comm = comm,
                                   stream});
}
