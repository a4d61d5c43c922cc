#include "backend/backend.h"

#include "backend/composed/composed.h"
#include "backend/tracer.h"
#include "base/alloc.h"

bool stream_open(struct stream *s, struct backend *b, struct stream_sizes sizes, struct error *err)
{
    *s = (struct stream){.backend = b, .sizes = sizes, .layer = NO_LAYER};
    return (s->scratch =
                b->allocate(b, (struct memory_wish){sizes.scratch_bytes, .use = MEMORY_DENSE}, err)) &&
           (s->workspace =
                b->allocate(b, (struct memory_wish){sizes.workspace_bytes, .use = MEMORY_DENSE}, err));
}

void stream_enter_layer(struct stream *s, int layer)
{
    s->layer = layer;
}

/* Returns false if the back end leaves it to be composed. */
static bool hand_over(struct stream *s, enum op_kind kind, const void *op)
{
    if (s->tracer)
        tracer_before(s->tracer, s);
    if (kind != OP_MLA_PROLOG)
        s->backend->queue(s, kind, op);
    else if (!s->backend->fuse || !s->backend->fuse(s, kind, op))
        return false;
    if (s->tracer)
        tracer_after(s->tracer, s, kind, op);
    return true;
}

void stream_queue(struct stream *s, enum op_kind kind, const void *op)
{
    if (kind == OP_INDEX_TOPK && ((const struct index_topk_op *)op)->batch->context.size > 1)
        compose_spread_topk(s, op);
    else if (kind == OP_ATTENTION && ((const struct attention_op *)op)->batch->context.size > 1)
        compose_spread_attention(s, op);
    else if (!hand_over(s, kind, op))
        compose_mla_prolog(s, op);
}

struct tensor scratch_tensor(struct stream *s, int n_rows, int width)
{
    const struct tensor t = {s->scratch, s->scratch_used_bytes, (size_t)width, n_rows,
                             width,      .type = DTYPE_F32};
    s->scratch_used_bytes += ROUND_UP((size_t)n_rows * t.stride * sizeof(float), CACHE_LINE_BYTES);
    s->peak.scratch_bytes = MAX(s->peak.scratch_bytes, s->scratch_used_bytes);
    assert(s->scratch_used_bytes <= s->sizes.scratch_bytes);
    return t;
}

struct tensor scratch_indices(struct stream *s, int n_rows, int width)
{
    struct tensor t = scratch_tensor(s, n_rows, width);
    t.type = DTYPE_I32;
    return t;
}

size_t scratch_mark(const struct stream *s)
{
    return s->scratch_used_bytes;
}

void scratch_release(struct stream *s, size_t mark)
{
    s->scratch_used_bytes = mark;
}

struct tensor linear_add(struct stream *s, struct linear_op *op, struct projection w)
{
    if (!w.matrix)
        return (struct tensor){0};
    assert(!op->parts[MAX_LINEAR_PARTS - 1].w.matrix);
    struct linear_part *part = op->parts;
    while (part->w.matrix)
        part++;
    *part = (struct linear_part){scratch_tensor(s, op->x.n_rows, w.matrix->n_outputs), w};
    return part->y;
}

struct weight *backend_add_weight(struct backend *b, const struct weight_source *source, struct error *err)
{
    return b->add_weight(b, source, err);
}

bool backend_new_tensor(struct backend *b, struct tensor *t, enum dtype type, int n_rows, int width,
                        enum memory_use use, struct error *err)
{
    *t = (struct tensor){.stride = (size_t)width, .n_rows = n_rows, .width = width, .type = type};
    t->memory = b->allocate(
        b, (struct memory_wish){(size_t)n_rows * t->stride * dtype_bytes(type), use, type, t->stride}, err);
    return t->memory != NULL;
}

void backend_close(struct backend *b)
{
    if (b)
        b->close(b);
}

void device_free(struct device *d)
{
    if (d && d->release)
        d->release(d);
    free(d);
}
