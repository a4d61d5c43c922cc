/* What the CPU's operators share.
 *
 * Each operator is one function. It first takes all its working memory from `call`, by shapes alone, and
 * returns there if the call is only measuring. So the size that a device states cannot drift from the use. */
#pragma once

#include "backend/backend.h"
#include "base/alloc.h"
#include "base/pool.h"
#include "kernels/gemm.h"
#include "kernels/index.h"
#include "kernels/vector.h"

struct cpu_device {
    struct device device;
    const struct vector_kernels *vector;
    const struct index_kernel *index;                 /* optional */
    unsigned features;                                /* enum cpu_feature */
    const struct gemm_kernel *gemm[PANEL_FORMATS][2]; /* with f32 inputs; with the fastest inputs allowed */
};

struct cpu_weight {
    struct weight weight;
    char *data; /* [matrix][panel][group], or a vector's rows */
};

struct call {
    const struct cpu_device *device;
    struct pool *pool; /* NULL while measuring */
    struct fabric *fabric;
    struct streamer *streamer; /* if any weight is streamed */
    struct error *failure;     /* the stream's */
    char *workspace;
    size_t used_bytes, size_bytes;
};

typedef void cpu_operator(struct call *call, const void *op);

cpu_operator cpu_upload, cpu_download, cpu_copy, cpu_all_reduce, cpu_all_gather, cpu_all_to_all, cpu_send,
    cpu_receive, cpu_embed, cpu_gelu, cpu_add, cpu_sigmoid_gate, cpu_norm, cpu_residual_mix, cpu_linear,
    cpu_gated_linear, cpu_head_linear, cpu_short_conv, cpu_kda, cpu_rope_angles, cpu_rope, cpu_cache_write,
    cpu_index_topk, cpu_index_candidates, cpu_merge_candidates, cpu_attention, cpu_partial_attention,
    cpu_merge_attention, cpu_route, cpu_experts;

static inline bool call_is_measuring(const struct call *call)
{
    return !call->pool;
}

static inline int call_workers(const struct call *call)
{
    return call->device->device.options.n_threads;
}

void *call_take(struct call *call, size_t count, size_t size_bytes);

/* An f32 tensor without gaps. */
struct tensor call_take_tensor(struct call *call, int n_rows, int width);

/* An area for each worker. */
struct worker_areas {
    char *first;
    size_t stride_bytes;
};

struct worker_areas call_take_each(struct call *call, size_t count, size_t size_bytes);

static inline void *area_of(struct worker_areas areas, int worker)
{
    return areas.first + (size_t)worker * areas.stride_bytes;
}

/* What a function of one row is given. */
struct row_job {
    const void *op;
    const struct vector_kernels *vector;
    const void *extra;
};

typedef void row_function(const struct row_job *job, int row, int worker);

/* Runs a function on each row, on as many workers as the work is worth. `row_cost` is in values touched. */
void call_each_row(const struct call *call, row_function *run, const void *op, const void *extra, int n_rows,
                   size_t row_cost);

enum panel_format weight_format(const struct cpu_device *device, const struct weight *w);

static inline const struct gemm_kernel *weight_kernel(const struct cpu_device *device, const struct weight *w)
{
    return device->gemm[weight_format(device, w)][w->use != WEIGHT_PRECISE];
}

static inline size_t weight_panel_bytes(enum panel_format format, const struct weight *w)
{
    return CEIL_DIV((size_t)w->n_inputs, GROUP_INPUTS) * panel_group_bytes(format);
}

static inline const char *weight_panel(enum panel_format format, const struct weight *w, int matrix,
                                       int panel)
{
    const size_t n_panels = CEIL_DIV((size_t)w->n_outputs, PANEL_OUTPUTS);
    return ((const struct cpu_weight *)w)->data + (matrix * n_panels + panel) * weight_panel_bytes(format, w);
}

static inline const float *vector_values(const struct weight *w)
{
    return (const float *)((const struct cpu_weight *)w)->data;
}

size_t cpu_weight_bytes(const struct device *device, const struct weight *shape);

/* The rows of the panel that begins at `first`, with their values in `room`, which holds PANEL_OUTPUTS stored
 * rows. */
struct weight_rows panel_rows(const struct weight *shape, int matrix, int first, void *room);
void panel_rows_pack(const struct cpu_device *device, const struct weight *shape,
                     const struct weight_rows *rows, void *panel);

/* Reads and packs a weight into its `data`. */
bool cpu_weight_fill(const struct cpu_device *device, struct pool *pool, const struct cpu_weight *w,
                     const struct weight_source *source, struct error *err);

static inline void *row_address(struct tensor t, size_t row)
{
    return (char *)t.memory + t.offset_bytes + row * t.stride * dtype_bytes(t.type);
}

static inline size_t row_bytes(struct tensor t)
{
    return (size_t)t.width * dtype_bytes(t.type);
}

static inline float *f32_row(struct tensor t, size_t row)
{
    return row_address(t, row);
}

static inline int32_t *i32_row(struct tensor t, size_t row)
{
    return row_address(t, row);
}

static inline const struct batch_sequence *batch_sequence_at(const struct batch *batch, size_t index)
{
    return row_address(batch->sequences, index);
}

const struct batch_sequence *batch_sequence_of_row(const struct batch *batch, int row);

static inline int row_position(const struct batch_sequence *sequence, int row)
{
    return sequence->position + (row - sequence->first_row);
}

static inline void *cache_row(struct tensor cache, const struct batch *batch,
                              const struct batch_sequence *sequence, int place)
{
    const size_t page = (size_t)i32_row(batch->pages, 0)[sequence->first_page + place / PAGE_TOKENS];
    return row_address(cache, page * PAGE_TOKENS + place % PAGE_TOKENS);
}

bool cpu_measure(const struct cpu_device *device, struct pool *pool, struct ceilings *out, struct error *err);
