/* How a weight is kept, and reading it in. Workers read and pack one panel each, so no second copy of a
 * matrix is ever in memory. */
#include <stdatomic.h>

#include "backend/cpu/operators.h"

enum panel_format weight_format(const struct cpu_device *device, const struct weight *w)
{
    const enum quantization quantization = device->device.options.quantization;
    if (w->type == DTYPE_U8)
        return PANEL_MXFP4;
    if (w->use > WEIGHT_TABLE)
        return panel_format_of(w->type);
    if (w->use == WEIGHT_TABLE || quantization == QUANTIZE_NONE)
        return w->type == DTYPE_BF16 && device->gemm[PANEL_Q12][1]->input == INPUT_I16
                   ? PANEL_Q12
                   : panel_format_of(w->type);
    return quantization == QUANTIZE_Q8 || w->use == WEIGHT_SENSITIVE ? PANEL_Q8 : PANEL_Q4;
}

size_t cpu_weight_bytes(const struct device *device, const struct weight *shape)
{
    if (shape->use == WEIGHT_VECTOR)
        return ROUND_UP((size_t)shape->n_outputs * shape->n_inputs * sizeof(float), CACHE_LINE_BYTES);
    return shape->count * CEIL_DIV((size_t)shape->n_outputs, PANEL_OUTPUTS) *
           weight_panel_bytes(weight_format((const struct cpu_device *)device, shape), shape);
}

struct weight_rows panel_rows(const struct weight *shape, int matrix, int first, void *room)
{
    return (struct weight_rows){matrix, first, MIN(PANEL_OUTPUTS, shape->n_outputs - first), room,
                                (uint8_t *)room + (size_t)PANEL_OUTPUTS * shape->n_inputs / 2};
}

void panel_rows_pack(const struct cpu_device *device, const struct weight *shape,
                     const struct weight_rows *rows, void *panel)
{
    const struct gemm_kernel *kernel = weight_kernel(device, shape);
    device->vector->pack_panel(panel, kernel->format,
                               &(struct panel_source){shape->type, rows->values, rows->scales, rows->n,
                                                      shape->n_inputs, kernel->short_sums});
}

struct filling {
    const struct cpu_device *device;
    const struct cpu_weight *w;
    const struct weight_source *source;
    struct worker_areas stored;
    atomic_bool *failed;
    struct error *err;
};

static void fill_panel(const void *job, size_t task, int worker)
{
    const struct filling *f = job;
    const struct weight *shape = &f->w->weight;
    const size_t n_panels = CEIL_DIV((size_t)shape->n_outputs, PANEL_OUTPUTS);
    const struct weight_rows rows = panel_rows(
        shape, (int)(task / n_panels), (int)(task % n_panels) * PANEL_OUTPUTS, area_of(f->stored, worker));
    struct error err;
    if (atomic_load(f->failed))
        return;
    if (f->source->read(f->source->context, &rows, &err))
        panel_rows_pack(f->device, shape, &rows,
                        f->w->data + task * weight_panel_bytes(weight_format(f->device, shape), shape));
    else if (!atomic_exchange(f->failed, true))
        *f->err = err;
}

bool cpu_weight_fill(const struct cpu_device *device, struct pool *pool, const struct cpu_weight *w,
                     const struct weight_source *source, struct error *err)
{
    const struct weight *shape = &w->weight;
    if (shape->use == WEIGHT_VECTOR)
        return source->read(source->context, &(struct weight_rows){.n = shape->n_outputs, .values = w->data},
                            err);

    const size_t stored_bytes = (size_t)PANEL_OUTPUTS * shape->n_inputs * dtype_bytes(shape->type);
    const struct worker_areas stored = {xreallocarray(NULL, device->device.options.n_threads, stored_bytes),
                                        stored_bytes};
    atomic_bool failed = false;
    pool_run(pool, shape->count * CEIL_DIV((size_t)shape->n_outputs, PANEL_OUTPUTS), fill_panel,
             &(struct filling){device, w, source, stored, &failed, err});
    free(stored.first);
    return !failed;
}
