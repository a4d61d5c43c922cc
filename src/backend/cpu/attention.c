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
    int task_heads, n_splits;                 /* how a group is divided among tasks */
    int n_blocks, dense_end;                  /* rows before that position see every key */
    struct row_block *blocks;
    struct worker_areas queries, values, sums;
};

/* One task's progress. Query i is head `i % n_heads` of row `i / n_heads`. */
struct pass {
    const struct attention_job *job;
    struct row_block block;
    int kv_head, first_head, n_heads;
    int last_visible; /* to its first row; each later row sees one more, if there is one */
    struct queries queries;
    float *value_panels, *sums;
    struct running_softmax softmax[TASK_QUERIES];
};

/* Takes in `n` keys from `first` on: positions, or else entries of `chosen`. */
static void take_tile(struct pass *p, const int32_t *chosen, int first, int n)
{
    const struct attention_job *job = p->job;
    const struct attention_op *op = job->op;
    const struct vector_kernels *vector = job->device->vector;
    const int position = p->last_visible;
    const int first_query = MAX(0, first - position) * p->n_heads; /* earlier rows see none of this tile */
    const int end_query = p->block.n_rows * p->n_heads;

    struct key_tile tile;
    tile_gather(&tile, tensor_columns(op->keys, p->kv_head * job->key_width, job->key_width), op->batch,
                p->block.sequence, chosen, first, n);
    queries_score(&p->queries, first_query, end_query, &tile);
    for (int i = first_query; i < end_query; i++) {
        const int n_visible = MIN(n, position + i / p->n_heads + 1 - first);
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

static void attend(const void *argument, size_t task, int worker)
{
    const struct attention_job *job = argument;
    const struct attention_op *op = job->op;
    const int part = (int)(task / job->n_blocks);
    const int head_in_group = part % job->n_splits * job->task_heads;
    struct pass p = {
        .job = job,
        .block = job->blocks[job->n_blocks - 1 - task % job->n_blocks], /* the long ones first */
        .kv_head = part / job->n_splits,
        .n_heads = MIN(job->task_heads, job->group_heads - head_in_group),
        .queries = queries_start(job->device, area_of(job->queries, worker), TASK_QUERIES, job->key_width),
        .value_panels = area_of(job->values, worker),
        .sums = area_of(job->sums, worker),
    };
    p.first_head = p.kv_head * job->group_heads + head_in_group;

    const int n_queries = p.block.n_rows * p.n_heads;
    for (int i = 0; i < n_queries; i++) {
        const size_t head = (size_t)p.first_head + i % p.n_heads;
        queries_set(&p.queries, i, f32_row(op->q, p.block.first_row + i / p.n_heads) + head * job->key_width,
                    op->scale);
        p.softmax[i] = (struct running_softmax){-INFINITY, 0};
    }

    int end = row_position(p.block.sequence, p.block.first_row) + p.block.n_rows;
    p.last_visible = end - p.block.n_rows;
    if (tensor_exists(op->lengths)) {
        end = *i32_row(op->lengths, (size_t)(p.block.sequence - batch_sequence_at(op->batch, 0)));
        p.last_visible = end - 1;
    }
    const int32_t *chosen = end > job->dense_end ? i32_row(op->selection, p.block.first_row) : NULL;
    const int n_keys = MIN(end, job->dense_end);
    for (int first = 0; first < n_keys; first += TILE_KEYS)
        take_tile(&p, chosen, first, MIN(TILE_KEYS, n_keys - first));

    for (int i = 0; i < n_queries; i++) {
        const size_t head = (size_t)p.first_head + i % p.n_heads;
        job->device->vector->scale(
            f32_row(op->y, p.block.first_row + i / p.n_heads) + head * job->value_width,
            p.sums + (size_t)i * job->padded_width, 1 / p.softmax[i].sum, job->value_width);
    }
}

void cpu_attention(struct call *call, const void *record)
{
    const struct attention_op *op = record;
    struct attention_job job = {.op = op,
                                .device = call->device,
                                .key_width = op->keys.width / op->n_kv_heads,
                                .value_width = op->values.width / op->n_kv_heads,
                                .group_heads = op->n_heads / op->n_kv_heads,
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
