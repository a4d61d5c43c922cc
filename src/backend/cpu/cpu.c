/* The device's description, its memory, and the dispatch of operators. */
#include "backend/cpu/cpu.h"

#include <errno.h>
#include <sys/mman.h>

#include "backend/cpu/scorer.h"
#include "backend/cpu/streaming/streamer.h"
#include "base/units.h"
#include "kernels/cpu.h"

static cpu_operator *const operators[OP_KINDS] = {
    [OP_UPLOAD] = cpu_upload,
    [OP_DOWNLOAD] = cpu_download,
    [OP_COPY] = cpu_copy,
    [OP_ALL_REDUCE] = cpu_all_reduce,
    [OP_ALL_GATHER] = cpu_all_gather,
    [OP_ALL_TO_ALL] = cpu_all_to_all,
    [OP_SEND] = cpu_send,
    [OP_RECEIVE] = cpu_receive,
    [OP_EMBED] = cpu_embed,
    [OP_GELU] = cpu_gelu,
    [OP_ADD] = cpu_add,
    [OP_SIGMOID_GATE] = cpu_sigmoid_gate,
    [OP_NORM] = cpu_norm,
    [OP_RESIDUAL_MIX] = cpu_residual_mix,
    [OP_LINEAR] = cpu_linear,
    [OP_GATED_LINEAR] = cpu_gated_linear,
    [OP_HEAD_LINEAR] = cpu_head_linear,
    [OP_SHORT_CONV] = cpu_short_conv,
    [OP_KDA] = cpu_kda,
    [OP_ROPE_ANGLES] = cpu_rope_angles,
    [OP_ROPE] = cpu_rope,
    [OP_CACHE_WRITE] = cpu_cache_write,
    [OP_INDEX_TOPK] = cpu_index_topk,
    [OP_INDEX_CANDIDATES] = cpu_index_candidates,
    [OP_MERGE_CANDIDATES] = cpu_merge_candidates,
    [OP_ATTENTION] = cpu_attention,
    [OP_PARTIAL_ATTENTION] = cpu_partial_attention,
    [OP_MERGE_ATTENTION] = cpu_merge_attention,
    [OP_ROUTE] = cpu_route,
    [OP_EXPERTS] = cpu_experts,
};

enum { HUGE_PAGE_BYTES = 2 << 20, SLAB_BYTES = 256 << 20 };

struct mapping {
    char *start;
    size_t size_bytes;
};

struct cpu_backend {
    struct backend backend;
    struct pool *pool;
    struct fabric *fabric;
    struct streamer *streamer;
    struct mapping *mappings;
    size_t n_mappings, mappings_capacity;
    struct mapping slab; /* what is left of the mapping that small weights are cut from */
};

static char *map(struct cpu_backend *cpu, size_t size_bytes, enum memory_use use, struct error *err)
{
    const size_t padded = size_bytes + HUGE_PAGE_BYTES;
    char *start =
        mmap(NULL, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        error_set(err, ERR_NO_ROOM, "the system refused %s of memory: %s; lower --memory",
                  format_bytes(size_bytes).text, strerror(errno));
        return NULL;
    }
    cpu->mappings = xgrow(cpu->mappings, &cpu->mappings_capacity, cpu->n_mappings + 1, sizeof *cpu->mappings);
    cpu->mappings[cpu->n_mappings++] = (struct mapping){start, padded};
    /* Only a hint. Hardware prefetchers stop at the edge of a page, and weights are read in long runs. */
    madvise(start, padded, use == MEMORY_DENSE ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return start + -(uintptr_t)start % HUGE_PAGE_BYTES;
}

static struct device_memory *allocate(struct backend *b, struct memory_wish wish, struct error *err)
{
    return (struct device_memory *)map((struct cpu_backend *)b, wish.size_bytes, wish.use, err);
}

/* Weights lie end to end in the order of their use, so the prefetch that runs off one warms the next. */
static char *take_from_slab(struct cpu_backend *cpu, size_t size_bytes, struct error *err)
{
    if (size_bytes > cpu->slab.size_bytes) {
        const size_t slab_bytes = MAX(size_bytes, SLAB_BYTES);
        char *start = map(cpu, slab_bytes, MEMORY_DENSE, err);
        if (!start)
            return NULL;
        cpu->slab = (struct mapping){start, slab_bytes};
    }
    cpu->slab.start += size_bytes;
    cpu->slab.size_bytes -= size_bytes;
    return cpu->slab.start - size_bytes;
}

static struct weight *add_weight(struct backend *b, const struct weight_source *source, struct error *err)
{
    _Static_assert(sizeof(struct cpu_weight) <= CACHE_LINE_BYTES,
                   "the handle takes the line before the data");
    struct cpu_backend *cpu = (struct cpu_backend *)b;
    if (source->shape.is_streamed)
        return streamer_add(cpu->streamer, source, err);
    char *start = take_from_slab(cpu, CACHE_LINE_BYTES + cpu_weight_bytes(b->device, &source->shape), err);
    if (!start)
        return NULL;
    struct cpu_weight *w = (struct cpu_weight *)start;
    *w = (struct cpu_weight){source->shape, start + CACHE_LINE_BYTES};
    return cpu_weight_fill((const struct cpu_device *)b->device, cpu->pool, w, source, err) ? &w->weight
                                                                                            : NULL;
}

static bool begin_streaming(struct stream *s, struct streaming_sizes sizes, struct error *err)
{
    struct backend *b = s->backend;
    struct cpu_backend *cpu = (struct cpu_backend *)b;
    char *memory = map(cpu, streaming_bytes(&sizes, b->device->options.n_threads), MEMORY_DENSE, err);
    return memory && (cpu->streamer = streamer_new(s, sizes, memory, err));
}

static bool measure_disk(struct backend *b, struct disk_facts *out, struct error *err)
{
    return streamer_measure(((struct cpu_backend *)b)->streamer, (const struct cpu_device *)b->device, out,
                            err);
}

static size_t workspace_bytes(const struct device *device, enum op_kind kind, const void *op)
{
    struct call call = {.device = (const struct cpu_device *)device};
    if (operators[kind])
        operators[kind](&call, op);
    return call.used_bytes;
}

static void queue(struct stream *s, enum op_kind kind, const void *op)
{
    const struct cpu_backend *cpu = (const struct cpu_backend *)s->backend;
    struct call call = {.device = (const struct cpu_device *)s->backend->device,
                        .pool = cpu->pool,
                        .fabric = cpu->fabric,
                        .streamer = cpu->streamer,
                        .failure = &s->failure,
                        .workspace = (char *)s->workspace,
                        .size_bytes = s->sizes.workspace_bytes};
    if (cpu->streamer)
        streamer_borrow(cpu->streamer, s->runs_small_step);
    if (cpu->streamer && cpu->streamer->sizes.n_borrowed && s->runs_small_step) {
        assert(s->scratch_used_bytes <= cpu->streamer->sizes.kept_scratch_bytes);
        call.size_bytes = cpu->streamer->sizes.kept_workspace_bytes;
    }
    operators[kind](&call, op);
}

static void place_fence(struct stream *s, struct fence *fence)
{
    fence->failure = s->failure;
    s->failure.code = ERR_NONE;
}

static bool wait_for(struct stream *s, const struct fence *fence, struct error *err)
{
    (void)s;
    if (fence->failure.code != ERR_NONE)
        *err = fence->failure;
    return fence->failure.code == ERR_NONE;
}

static bool measure(struct stream *s, struct ceilings *out, struct error *err)
{
    return cpu_measure((const struct cpu_device *)s->backend->device,
                       ((struct cpu_backend *)s->backend)->pool, out, err);
}

static enum arithmetic arithmetic(const struct device *device, const struct weight *shape)
{
    _Static_assert((int)INPUT_BF16 == IN_BF16 && (int)INPUT_I16 == IN_I16 && (int)INPUT_I8 == IN_I8,
                   "one order");
    return shape ? (enum arithmetic)weight_kernel((const struct cpu_device *)device, shape)->input : IN_F32;
}

static void close_cpu(struct backend *b)
{
    struct cpu_backend *cpu = (struct cpu_backend *)b;
    streamer_free(cpu->streamer);
    pool_free(cpu->pool);
    for (size_t i = 0; i < cpu->n_mappings; i++)
        munmap(cpu->mappings[i].start, cpu->mappings[i].size_bytes);
    free(cpu->mappings);
    free(cpu);
}

static struct backend *open_cpu(const struct device *device, struct fabric *fabric, const struct place *place,
                                struct error *err)
{
    (void)place;
    struct pool *pool = pool_new(device->options.n_threads, err);
    if (!pool)
        return NULL;
    struct cpu_backend *cpu = xcalloc(1, sizeof *cpu);
    cpu->backend = (struct backend){device,
                                    allocate,
                                    add_weight,
                                    queue,
                                    NULL,
                                    place_fence,
                                    wait_for,
                                    .close = close_cpu,
                                    .measure = measure,
                                    .begin_streaming = begin_streaming,
                                    .measure_disk = measure_disk};
    cpu->pool = pool;
    cpu->fabric = fabric;
    return &cpu->backend;
}

struct device *cpu_device_new(struct device_options options, struct error *err)
{
    const struct cpu_path *path = cpu_path_choose(err);
    if (!path)
        return NULL;
    const bool fast = options.precision == PRECISION_FAST;
    /* Eight-bit inputs change the choices of routers and indexers, so only a quantised model gets them. */
    const enum gemm_input narrowest = !fast                                   ? INPUT_F32
                                      : options.quantization == QUANTIZE_NONE ? INPUT_I16
                                                                              : INPUT_I8;
    /* Whoever steps down from a faulty kernel must not be given its values from the disk. */
    const char *forced = getenv("CAIRN_CPU");
    struct cpu_device *d = xcalloc(1, sizeof *d);
    d->device = (struct device){.name = "cpu",
                                .kernels = path->name,
                                .maker = forced && *forced ? path->name : "cpu",
                                .options = options,
                                .cache_type = chosen_cache_type(options, fast ? DTYPE_F16 : DTYPE_F32),
                                .index_type = chosen_cache_type(options, fast ? DTYPE_I16 : DTYPE_F32),
                                .tower_cache_type = fast ? DTYPE_F16 : DTYPE_F32,
                                .weight_bytes = cpu_weight_bytes,
                                .arithmetic = arithmetic,
                                .workspace_bytes = workspace_bytes,
                                .open = open_cpu,
                                .piece_bytes = cpu_piece_bytes};
    d->features = path->features;
    d->vector = vector_choose(path->features);
    for (enum panel_format format = 0; format < PANEL_FORMATS; format++) {
        d->gemm[format][0] = gemm_choose(path->features, format, INPUT_F32);
        d->gemm[format][1] = gemm_choose(path->features, format, narrowest);
    }
    d->index = fast ? index_choose(path->features) : NULL;
    d->device.index_arithmetic = scorer_arithmetic(d, d->device.index_type);
    return &d->device;
}
