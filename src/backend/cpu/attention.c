/* Attention: causal or not, dense or sparse, grouped or latent, in prefill or decode.
 *
 * A task takes a block of rows and some heads that share their keys. It passes over the keys once, a tile
 * at a time, with a running softmax, so its memory does not grow with the context. A row with a selection
 * is a block of its own, whose tiles are gathered from the chosen positions: no other row is read. */
#include <limits.h>
#include <math.h>

#include "backend/cpu/key_tiles.h"

enum { TASK_QUERIES = 96 }; /* rows times heads: enough to repay the packing of a tile */

struct attention_job {
    const struct attention_op *op;
    const struct cpu_device *device;
    int key_width, value_width, padded_width; /* of one head; the last in whole panels */
    int group_heads;                          /* that share a key head */
    bool is_partial;
    int task_heads, n_splits; /* how a group is divided among tasks */
    int n_blocks, dense_end;  /* rows before that position see every key */
    struct row_block *blocks;
    struct worker_areas queries, values, sums;
};

/* One task's progress. Query i is head `i % n_heads` of row `i / n_heads`. */
struct pass {
    const struct attention_job *job;
    struct row_block block;
    int kv_head, first_head, n_heads;
    int n_visible[TASK_QUERIES]; /* keys, for each row; a later row never sees fewer */
    struct queries queries;
    float *value_panels, *sums;
    struct running_softmax softmax[TASK_QUERIES];
};

/* Takes in `n` keys from `first` on: places, or else entries of `chosen`. */
static void take_tile(struct pass *p, const int32_t *chosen, int first, int n)
{
    const struct attention_job *job = p->job;
    const struct attention_op *op = job->op;
    const struct vector_kernels *vector = job->device->vector;
    int first_query = 0;
    while (p->n_visible[first_query / p->n_heads] <= first)
        first_query += p->n_heads;
    const int end_query = p->block.n_rows * p->n_heads;

    struct key_tile tile;
    tile_gather(&tile, tensor_columns(op->keys, p->kv_head * job->key_width, job->key_width), op->batch,
                p->block.sequence, chosen, first, n);
    queries_score(&p->queries, first_query, end_query, &tile);
    for (int i = first_query; i < end_query; i++) {
        const int n_visible = MIN(n, p->n_visible[i / p->n_heads] - first);
        const float shrink =
            vector->softmax_tile(p->queries.scores + (size_t)i * TILE_KEYS, n_visible, &p->softmax[i]);
        float *sums = p->sums + (size_t)i * job->padded_width;
        if (first > 0 && shrink != 1)
            vector->scale(sums, sums, shrink, job->padded_width);
    }

    tile_gather(&tile, tensor_columns(op->values, p->kv_head * job->value_width, job->value_width), op->batch,
                p->block.sequence, chosen, first, n);
    vector->pack_values(p->value_panels, &tile, job->value_width);
    for (size_t at = 0; at < (size_t)job->padded_width; at += PANEL_OUTPUTS)
        p->queries.kernel->run(
            &(struct gemm_block){.y = p->sums + (size_t)first_query * job->padded_width + at,
                                 .y_stride = (size_t)job->padded_width,
                                 .accumulate = first > 0,
                                 .x = p->queries.scores + (size_t)first_query * TILE_KEYS,
                                 .w = p->value_panels + at * TILE_KEYS,
                                 .n_rows = end_query - first_query,
                                 .n_groups = 1,
                                 .ahead = p->value_panels});
}

/* Fills `n_visible`, and returns the row's selection if it has one. */
static const int32_t *count_visible(struct pass *p)
{
    const struct attention_op *op = p->job->op;
    if (row_position(p->block.sequence, p->block.first_row) >= p->job->dense_end) {
        const int32_t *chosen = i32_row(op->selection, p->block.first_row);
        for (p->n_visible[0] = op->selection.width; p->n_visible[0] && chosen[p->n_visible[0] - 1] < 0;)
            p->n_visible[0]--;
        return chosen;
    }
    const size_t sequence = (size_t)(p->block.sequence - batch_sequence_at(op->batch, 0));
    for (int row = 0; row < p->block.n_rows; row++)
        p->n_visible[row] = tensor_exists(op->lengths) ? *i32_row(op->lengths, sequence)
                                                       : row_places(op->batch, p->block, row);
    return NULL;
}

static void store_result(const struct pass *p, int query)
{
    const struct attention_job *job = p->job;
    const int width = job->value_width;
    const struct running_softmax softmax = p->softmax[query];
    float *y = f32_row(job->op->y, p->block.first_row + query / p->n_heads) +
               (size_t)(p->first_head + query % p->n_heads) * (width + job->is_partial);
    if (p->n_visible[query / p->n_heads])
        job->device->vector->scale(y, p->sums + (size_t)query * job->padded_width, 1 / softmax.sum, width);
    else
        memset(y, 0, width * sizeof *y);
    if (job->is_partial)
        y[width] = softmax.largest + logf(softmax.sum);
}

static void attend(const void *argument, size_t task, int worker)
{
    const struct attention_job *job = argument;
    const struct attention_op *op = job->op;
    const int part = (int)(task / job->n_blocks);
    struct pass p = {
        .job = job,
        .block = job->blocks[job->n_blocks - 1 - task % job->n_blocks], /* the long ones first */
        .kv_head = part / job->n_splits,
        .queries = queries_start(job->device, area_of(job->queries, worker), TASK_QUERIES, job->key_width),
        .value_panels = area_of(job->values, worker),
        .sums = area_of(job->sums, worker),
    };
    const int group_start = p.kv_head * job->group_heads - op->n_skipped_heads;
    p.first_head = MAX(0, group_start) + part % job->n_splits * job->task_heads;
    p.n_heads = MIN(job->task_heads, MIN(op->n_heads, group_start + job->group_heads) - p.first_head);
    if (p.n_heads <= 0)
        return;

    const int n_queries = p.block.n_rows * p.n_heads;
    for (int i = 0; i < n_queries; i++) {
        const size_t head = (size_t)p.first_head + i % p.n_heads;
        queries_set(&p.queries, i, f32_row(op->q, p.block.first_row + i / p.n_heads) + head * job->key_width,
                    op->scale);
        p.softmax[i] = (struct running_softmax){-INFINITY, 0};
    }

    const int32_t *chosen = count_visible(&p);
    const int n_keys = p.n_visible[p.block.n_rows - 1];
    for (int first = 0; first < n_keys; first += TILE_KEYS)
        take_tile(&p, chosen, first, MIN(TILE_KEYS, n_keys - first));
    for (int i = 0; i < n_queries; i++)
        store_result(&p, i);
}

static void run_attention(struct call *call, const struct attention_op *op, bool is_partial)
{
    struct attention_job job = {.op = op,
                                .device = call->device,
                                .key_width = op->keys.width / op->n_kv_heads,
                                .value_width = op->values.width / op->n_kv_heads,
                                .group_heads =
                                    op->heads_per_key ? op->heads_per_key : op->n_heads / op->n_kv_heads,
                                .is_partial = is_partial,
                                .dense_end = tensor_exists(op->selection) ? op->selection.width : INT_MAX};
    job.padded_width = ROUND_UP(job.value_width, PANEL_OUTPUTS);
    job.blocks = call_take(call, (size_t)op->q.n_rows, sizeof *job.blocks);
    job.queries = call_take_each(call, queries_floats(TASK_QUERIES, job.key_width), sizeof(float));
    job.values = call_take_each(call, (size_t)TILE_KEYS * job.padded_width, sizeof(float));
    job.sums = call_take_each(call, (size_t)TASK_QUERIES * job.padded_width, sizeof(float));
    if (call_is_measuring(call) || op->q.n_rows == 0)
        return;

    job.n_blocks =
        list_row_blocks(job.blocks, op->batch, 0, job.dense_end, MAX(1, TASK_QUERIES / job.group_heads));
    job.n_blocks += list_row_blocks(job.blocks + job.n_blocks, op->batch, job.dense_end, INT_MAX, 1);
    /* Each part of a group packs the keys anew, so it is split only to keep every worker busy. */
    const int wanted_splits = CEIL_DIV(call_workers(call), job.n_blocks * op->n_kv_heads);
    job.task_heads = MIN(TASK_QUERIES, CEIL_DIV(job.group_heads, wanted_splits));
    job.n_splits = CEIL_DIV(job.group_heads, job.task_heads);
    pool_run(call->pool, (size_t)job.n_blocks * op->n_kv_heads * job.n_splits, attend, &job);
}

void cpu_attention(struct call *call, const void *op)
{
    run_attention(call, op, false);
}

void cpu_partial_attention(struct call *call, const void *op)
{
    run_attention(call, op, true);
}

/* Some rank has a key for every row, so the largest logarithm is finite. */
static void merge_head(const struct row_job *job, int index, int worker)
{
    (void)worker;
    const struct merge_attention_op *op = job->op;
    const int row = index / op->n_heads;
    const size_t head = (size_t)(index % op->n_heads);
    const int width = op->y.width / op->n_heads;
    const size_t member_width = (size_t)op->y.width + op->n_heads;
    const float *parts = f32_row(op->parts, row);
    const size_t first = head * (width + 1);
    float *y = f32_row(op->y, row) + head * width;

    float largest = -INFINITY;
    for (size_t at = first; at < (size_t)op->parts.width; at += member_width)
        largest = MAX(largest, parts[at + width]);
    float sum = 0;
    for (size_t at = first; at < (size_t)op->parts.width; at += member_width) {
        const float weight = expf(parts[at + width] - largest);
        (at == first ? job->vector->scale : job->vector->add_scaled)(y, parts + at, weight, width);
        sum += weight;
    }
    job->vector->scale(y, y, 1 / sum, width);
}

void cpu_merge_attention(struct call *call, const void *record)
{
    const struct merge_attention_op *op = record;
    call_each_row(call, merge_head, op, NULL, op->y.n_rows * op->n_heads, op->parts.width / op->n_heads);
}
