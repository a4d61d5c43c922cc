/* The indexer's top-k. No matrix of scores exists: each tile's scores go straight into a running top-k.
 *
 * A task takes a block of rows, which share the keys that they read, and one range of the history. With
 * few rows the ranges are many, so one long sequence still uses every core. Each row then merges the
 * candidates of its ranges. */
#include <limits.h>

#include "backend/cpu/key_tiles.h"
#include "backend/cpu/top_k.h"

enum { BLOCK_ROWS = 6, TASKS_PER_WORKER = 2 };

struct index_job {
    const struct index_topk_op *op;
    const struct cpu_device *device;
    struct row_block *blocks;
    int *first_list; /* for each block: the number of rows in the blocks before it */
    int n_blocks, n_ranges;
    ranked *candidates; /* [row][range][k], padded with zeros, which rank below any score */
    struct worker_areas queries, tops;
};

static ranked *candidates_of(const struct index_job *job, size_t block, int row, size_t range)
{
    return job->candidates +
           ((size_t)(job->first_list[block] + row) * job->n_ranges + range) * job->op->selection.width;
}

static void scan_range(const void *argument, size_t task, int worker)
{
    const struct index_job *job = argument;
    const struct index_topk_op *op = job->op;
    const struct row_block *block = &job->blocks[task / job->n_ranges];
    const size_t range = task % job->n_ranges;
    const int n_heads = op->weights.width;
    const int k = op->selection.width;

    const struct queries q =
        queries_start(job->device, area_of(job->queries, worker), BLOCK_ROWS * n_heads, op->keys.width);
    struct running_top tops[BLOCK_ROWS];
    for (int row = 0; row < block->n_rows; row++) {
        tops[row] =
            (struct running_top){.items = (ranked *)area_of(job->tops, worker) + (size_t)row * 2 * k, .k = k};
        for (int head = 0; head < n_heads; head++)
            queries_set(&q, row * n_heads + head,
                        f32_row(op->queries, block->first_row + row) + (size_t)head * q.width, 1);
    }

    const int position = row_position(block->sequence, block->first_row);
    const int n_keys = position + block->n_rows;
    const size_t n_tiles = CEIL_DIV((size_t)n_keys, TILE_KEYS);
    for (size_t t = n_tiles * range / job->n_ranges; t < n_tiles * (range + 1) / job->n_ranges; t++) {
        const int first = (int)t * TILE_KEYS;
        struct key_tile tile;
        tile_gather(&tile, op->keys, op->batch, block->sequence, NULL, first, MIN(TILE_KEYS, n_keys - first));
        queries_score(&q, 0, block->n_rows * n_heads, &tile);
        for (int row = 0; row < block->n_rows; row++) {
            float scores[TILE_KEYS];
            q.vector->index_scores(scores, q.scores + (size_t)row * n_heads * TILE_KEYS,
                                   f32_row(op->weights, block->first_row + row), n_heads);
            for (int key = 0; key < MIN(TILE_KEYS, position + row + 1 - first); key++)
                running_top_offer(&tops[row], rank(scores[key], first + key));
        }
    }

    for (int row = 0; row < block->n_rows; row++) {
        running_top_trim(&tops[row]);
        ranked *list = candidates_of(job, task / job->n_ranges, row, range);
        memcpy(list, tops[row].items, tops[row].count * sizeof *list);
        memset(list + tops[row].count, 0, (k - tops[row].count) * sizeof *list);
    }
}

static void merge_block(const void *argument, size_t block, int worker)
{
    (void)worker;
    const struct index_job *job = argument;
    const int k = job->op->selection.width;
    for (int row = 0; row < job->blocks[block].n_rows; row++) {
        ranked *list = candidates_of(job, block, row, 0);
        int count = 0;
        for (size_t i = 0; i < (size_t)job->n_ranges * k; i++)
            if (list[i])
                list[count++] = list[i];
        if (count > k)
            select_best(list, count, k);
        sort_by_index(list, k);
        int32_t *selection = i32_row(job->op->selection, job->blocks[block].first_row + row);
        for (int i = 0; i < k; i++)
            selection[i] = ranked_index(list[i]);
    }
}

void cpu_index_topk(struct call *call, const void *record)
{
    const struct index_topk_op *op = record;
    const size_t n_rows = (size_t)op->selection.n_rows;
    const size_t k = (size_t)op->selection.width;
    const int wanted_tasks = call_workers(call) * TASKS_PER_WORKER;
    struct index_job job = {.op = op, .device = call->device};
    job.blocks = call_take(call, n_rows, sizeof *job.blocks);
    job.first_list = call_take(call, n_rows, sizeof *job.first_list);
    job.candidates = call_take(call, (n_rows + (size_t)wanted_tasks * BLOCK_ROWS) * k, sizeof(ranked));
    job.queries =
        call_take_each(call, queries_floats(BLOCK_ROWS * op->weights.width, op->keys.width), sizeof(float));
    job.tops = call_take_each(call, k * 2 * BLOCK_ROWS, sizeof(ranked));
    if (call_is_measuring(call))
        return;

    job.n_blocks = list_row_blocks(job.blocks, op->batch, (int)k, INT_MAX, BLOCK_ROWS);
    if (job.n_blocks == 0)
        return;
    for (int i = 0, n_before = 0; i < job.n_blocks; n_before += job.blocks[i++].n_rows)
        job.first_list[i] = n_before;
    job.n_ranges = CEIL_DIV(wanted_tasks, job.n_blocks);
    pool_run(call->pool, (size_t)job.n_blocks * job.n_ranges, scan_range, &job);
    pool_run(call->pool, (size_t)job.n_blocks, merge_block, &job);
}
