#include "backend/ascend/weights.h"

#include <stdatomic.h>

#include "backend/ascend/basic.h"

enum { ALIGNMENT = 512, BATCH_BYTES = 64 << 20 };

static struct packing packing_on(const struct ascend_device *d, const struct weight *w, unsigned fusions)
{
    return packing_of(w, d->device.options, d->facts.chip, fusions);
}

static size_t scales_offset(struct packing p, const struct weight *w)
{
    return ROUND_UP(w->count * p.value_bytes, ALIGNMENT);
}

size_t npu_weight_bytes(const struct device *device, const struct weight *shape)
{
    const struct packing p = packing_on((const struct ascend_device *)device, shape, 0);
    return scales_offset(p, shape) + ROUND_UP(shape->count * p.scale_bytes, ALIGNMENT);
}

/* Some whole matrices, on their way through the host. */
struct filling {
    const struct weight_source *source;
    struct packing packing;
    int first_matrix;
    uint8_t *values, *scales;
    char *read; /* room for each worker */
    size_t read_bytes;
    struct loss *losses; /* for each worker */
    atomic_bool *failed;
    struct error *err;
};

static void fill_rows(const void *job, size_t task, int worker)
{
    const struct filling *f = job;
    const struct weight *w = &f->source->shape;
    const size_t n_runs = CEIL_DIV((size_t)w->n_outputs, PACKED_ROWS);
    const size_t matrix = task / n_runs;
    struct weight_rows rows = {.matrix = f->first_matrix + (int)matrix,
                               .first = (int)(task % n_runs) * PACKED_ROWS,
                               .values = f->read + worker * f->read_bytes};
    rows.n = MIN(PACKED_ROWS, w->n_outputs - rows.first);
    rows.scales = (uint8_t *)rows.values + f->read_bytes / 2;
    struct error err;
    if (atomic_load(f->failed))
        return;
    if (!f->source->read(f->source->context, &rows, &err)) {
        if (!atomic_exchange(f->failed, true))
            *f->err = err;
        return;
    }
    const struct loss loss = pack_rows(f->packing, w, &rows, f->values + matrix * f->packing.value_bytes,
                                       f->scales + matrix * f->packing.scale_bytes);
    f->losses[worker].squared_error += loss.squared_error;
    f->losses[worker].squared_weights += loss.squared_weights;
}

static bool fill_weight(struct npu *n, const struct npu_weight *w, const struct weight_source *source,
                        struct error *err)
{
    const struct weight *shape = &w->weight;
    const struct packing p = w->packing;
    const size_t n_workers = (size_t)n->backend.device->options.n_threads;
    const size_t batch = MIN((size_t)shape->count, MAX(1, BATCH_BYTES / p.value_bytes));
    atomic_bool failed = false;
    struct filling f = {source,
                        p,
                        .values = xmalloc(batch * p.value_bytes),
                        .scales = xmalloc(batch * p.scale_bytes),
                        .read_bytes = (size_t)PACKED_ROWS * shape->n_inputs * dtype_bytes(shape->type),
                        .losses = xcalloc(n_workers, sizeof *f.losses),
                        .failed = &failed,
                        .err = err};
    f.read = xreallocarray(NULL, n_workers, f.read_bytes);
    for (; f.first_matrix < shape->count && !failed && npu_is_live(n); f.first_matrix += (int)batch) {
        const size_t count = MIN(batch, (size_t)(shape->count - f.first_matrix));
        pool_run(n->pool, count * CEIL_DIV((size_t)shape->n_outputs, PACKED_ROWS), fill_rows, &f);
        npu_upload(n, w->values + f.first_matrix * p.value_bytes, f.values, count * p.value_bytes);
        npu_upload(n, w->scales + f.first_matrix * p.scale_bytes, f.scales, count * p.scale_bytes);
    }
    for (size_t i = 0; shape->is_experts && i < n_workers; i++) {
        n->backend.experts_loss.squared_error += f.losses[i].squared_error;
        n->backend.experts_loss.squared_weights += f.losses[i].squared_weights;
    }
    free(f.read);
    free(f.losses);
    free(f.scales);
    free(f.values);
    return !failed;
}

struct weight *npu_add_weight(struct backend *b, const struct weight_source *source, struct error *err)
{
    struct npu *n = (struct npu *)b;
    npu_enter(n);
    struct npu_weight *w = npu_allocate_host(n, sizeof *w);
    *w = (struct npu_weight){source->shape, packing_on(npu_device(n), &source->shape, n->fusions),
                             .values = npu_allocate(n, npu_weight_bytes(b->device, &source->shape))};
    if (w->values) {
        w->scales = w->values + scales_offset(w->packing, &w->weight);
        if (n->cann && !fill_weight(n, w, source, err))
            return NULL;
    }
    if (n->failure.code)
        *err = n->failure;
    return n->failure.code ? NULL : &w->weight;
}

struct npu_weight stored(const struct npu_call *c, const struct weight *w)
{
    if (c->npu)
        return *(const struct npu_weight *)w;
    return (struct npu_weight){*w, packing_on(c->device, w, c->fusions), c->arena, c->arena, false};
}

struct view vector_of(const struct npu_call *c, const struct weight *w)
{
    if (!w)
        return (struct view){0};
    return view_dense(stored(c, w).values, ACL_FLOAT,
                      w->n_outputs == 1 ? SHAPE(w->n_inputs) : SHAPE(w->n_outputs, w->n_inputs));
}

struct view stored_values(struct npu_weight w)
{
    const enum weight_form form = w.packing.form;
    const aclDataType type = form == FORM_FLOAT  ? acl_type(w.packing.type)
                             : form == FORM_INT8 ? ACL_INT8
                                                 : ACL_UINT8;
    const int64_t width = (int64_t)w.packing.value_bytes / w.weight.n_outputs * 8 / element_bits(type);
    return view_dense(w.values, type, SHAPE(w.weight.count, w.weight.n_outputs, width));
}

struct view stored_scales(struct npu_weight w)
{
    const aclDataType type =
        w.packing.form == FORM_FP4 || w.packing.form == FORM_FP4_TILES ? ACL_UINT8 : ACL_BF16;
    const int64_t n_runs = w.weight.n_inputs / SCALE_INPUTS;
    if (w.packing.is_grouped)
        return view_transpose(view_dense(w.scales, type, SHAPE(w.weight.count, n_runs, w.weight.n_outputs)));
    return view_dense(w.scales, type, SHAPE(w.weight.count, w.weight.n_outputs, n_runs));
}

aclDataType working_type(const struct npu_call *c, const struct weight *w)
{
    const struct packing p = stored(c, w).packing;
    if (c->device->device.options.precision == PRECISION_EXACT)
        return ACL_FLOAT;
    return p.form == FORM_FLOAT ? acl_type(p.type) : ACL_BF16;
}

static struct view part_of(struct npu_call *c, struct view all, struct weight_part part)
{
    const struct view matrices = part.listed.address ? gather(c, all, part.listed)
                                                     : view_rows(all, part.matrices.first, part.matrices.n);
    return view_slice(matrices, 1, part.outputs.first, part.outputs.n);
}

static struct view look_up(struct npu_call *c, struct view table, struct view bytes)
{
    return gather(c, table, dense_as(c, bytes, ACL_INT32));
}

/* No chip casts from INT4, so the 4-bit forms go through a table of each byte's two values. */
struct view weight_values(struct npu_call *c, const struct weight *w, struct weight_part part)
{
    const struct npu_weight own = stored(c, w);
    const enum weight_form form = own.packing.form;
    const aclDataType type = working_type(c, w);
    assert(form < FORM_INT8_HALVES && !own.is_rearranged);
    struct view values = part_of(c, stored_values(own), part);
    if (form == FORM_FLOAT)
        return values.type == type ? values : dense_as(c, values, type);

    struct view scales = part_of(c, stored_scales(own), part);
    if (form == FORM_FP4)
        scales = look_up(c, CONSTANT(c, powers, 256), scales);
    if (form != FORM_INT8)
        values = look_up(
            c, form == FORM_FP4 ? CONSTANT(c, fp4_pairs, 256, 2) : CONSTANT(c, int4_pairs, 256, 2), values);
    values = view_reshape(dense_as(c, values, type), SHAPE(scales.dims[0], scales.dims[1], w->n_inputs));
    const struct view runs = view_split(values, 2, scales.dims[2]);
    multiply(c, runs, runs, view_lift(dense_as(c, scales, type), 3));
    return values;
}
