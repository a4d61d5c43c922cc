#include "plan/planner/targets.h"

#include "backend/ascend/packing.h"
#include "backend/cpu/cpu.h"
#include "base/alloc.h"

enum { NEWEST_CANN = 90200 };

/* A GPU keeps what was published; or what --quantize makes of it, as a 950 does. */
static size_t gpu_weight_bytes(const struct device *d, const struct weight *shape)
{
    struct weight kept = *shape;
    if (kept.use == WEIGHT_PRECISE)
        kept.use = WEIGHT_TABLE;
    const struct packing p = packing_of(&kept, d->options, CHIP_950, 0);
    return shape->count * (p.value_bytes + p.scale_bytes);
}

static enum arithmetic gpu_arithmetic(const struct device *d, const struct weight *shape)
{
    (void)shape;
    return d->index_arithmetic;
}

/* Only the experts' rows are large: each of a token's choices has a copy of it, and a result. */
static size_t gpu_workspace_bytes(const struct device *d, enum op_kind kind, const void *record)
{
    (void)d;
    const struct experts_op *op = record;
    return kind == OP_EXPERTS ? 2 * sizeof(uint16_t) * op->most_rows * op->experts.width * op->x.width : 0;
}

static struct op_manner gpu_manner(const struct device *d, enum op_kind kind, const void *record)
{
    (void)d;
    const struct experts_op *op = record;
    const bool dispatches = kind == OP_EXPERTS && op->places.n_slices == 1 && op->places.data.size > 1;
    return (struct op_manner){1, .exchange = dispatches ? EXCHANGE_DISPATCHED : EXCHANGE_GATHERED};
}

static struct device *gpu_device(const struct hardware *h, struct device_options options)
{
    const bool is_fast = options.precision == PRECISION_FAST;
    const enum dtype working = is_fast ? DTYPE_BF16 : DTYPE_F32;
    struct device *d = xmalloc(sizeof *d);
    *d = (struct device){.name = "gpu",
                         .kernels = "none",
                         .options = options,
                         .cache_type = chosen_cache_type(options, working),
                         .index_type = chosen_cache_type(options, working),
                         .tower_cache_type = working,
                         .index_arithmetic = is_fast ? IN_BF16 : IN_F32,
                         .memory_bytes = h->usable_bytes,
                         .weight_bytes = gpu_weight_bytes,
                         .arithmetic = gpu_arithmetic,
                         .workspace_bytes = gpu_workspace_bytes,
                         .manner = gpu_manner};
    return d;
}

struct device *target_device(const struct hardware *h, struct device_options options, struct error *err)
{
    if (h->kind == HARDWARE_CPU)
        return cpu_device_new(options, err);
    if (h->kind == HARDWARE_GPU)
        return gpu_device(h, options);
    return ascend_device_describe(options,
                                  (struct ascend_facts){h->chip, .version = NEWEST_CANN,
                                                        .free_bytes = h->usable_bytes, .present = ~0U});
}
