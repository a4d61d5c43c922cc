/* The indexer's top-k. No matrix of scores exists: each tile's scores go straight into a running top-k.
 *
 * A task takes a block of rows, which share the keys that they read. The last blocks of a step, or its only
 * one, have several tasks each, which take runs of tiles from one counter. So one long sequence uses every
 * core, and all end together. Each row then merges the candidates of its tasks, in rounds, and in the same
 * way those of several ranks. The best k are the same whichever task met which keys.
 *
 * The workspace does not depend on the context. It is k candidates of 8 bytes for each row, and for each
 * worker a tile and four times k for each row of a block. */
#include <limits.h>
#include <math.h>
#include <stdatomic.h>

#include "backend/cpu/scorer.h"
#include "backend/cpu/top_k.h"

enum {
    TASKS_PER_WORKER = 2,
    LEAST_BLOCK_ROWS = 8,
    MOST_HELD_ROWS = 256,
    MOST_RUN_TILES = 32,
    MERGED_LISTS = 8, /* by one task, in each round */
};

/* A block's pass over its keys. */
struct scan {
    int n_tasks;
    int first_list; /* each of its rows has one for each task */
    int n_keys, run_tiles;
    atomic_int next_tile;
};

struct index_job {
    const struct index_topk_op *op;
    const struct cpu_device *device;
    struct row_block *blocks;
    struct scan *scans;
    int k, block_rows, n_blocks;
    int n_unshared, n_sharers; /* the first blocks have one task; the others, this many */
    int merged;                /* the tasks that each list already stands for */
    bool is_partial;
    ranked *candidates; /* [row][task][k], padded with zeros, which rank below any score */
    struct worker_areas scorers, tops;
};

static ranked *candidates_of(const struct index_job *job, size_t block, int row, int task)
{
    const struct scan *scan = &job->scans[block];
    return job->candidates + ((size_t)scan->first_list + (size_t)row * scan->n_tasks + task) * job->k;
}

/* Returns the new floor. Keys come in the order of their positions, so one that only equals it cannot win. */
static float offer_tile(struct running_top *top, const struct index_scores *tile, int n_visible, int position)
{
    uint64_t keys = n_visible < TILE_KEYS ? tile->above & ((1ULL << MAX(0, n_visible)) - 1) : tile->above;
    for (; keys; keys &= keys - 1)
        running_top_offer(top, rank(tile->scores[__builtin_ctzll(keys)], position + __builtin_ctzll(keys)));
    return top->floor ? ranked_score(top->floor) : NAN;
}

/* The tiles that a task has taken. It takes more before it needs them, so that it can fetch ahead. */
struct tile_run {
    int next, end;
};

static int take_tile(struct tile_run *run, struct scan *scan)
{
    if (run->next == run->end) {
        run->next = atomic_fetch_add_explicit(&scan->next_tile, scan->run_tiles, memory_order_relaxed);
        run->end = run->next + scan->run_tiles;
    }
    return run->next++;
}

/* Starts to fetch a tile's scales. Returns its keys, which the kernel fetches as it goes. */
static const void *announce_tile(const struct index_topk_op *op, const struct row_block *block, int first)
{
    if (op->keys.scales) {
        const char *scales = cache_row(*op->keys.scales, op->batch, block->sequence, first);
        for (size_t at = 0; at < TILE_KEYS * row_bytes(*op->keys.scales); at += CACHE_LINE_BYTES)
            __builtin_prefetch(scales + at);
    }
    return cache_row(op->keys, op->batch, block->sequence, first);
}

static void scan_keys(const void *argument, size_t task, int worker)
{
    const struct index_job *job = argument;
    const struct index_topk_op *op = job->op;
    const int shared_task = MAX(0, (int)task - job->n_unshared);
    const size_t block_number =
        MIN(task, (size_t)job->n_unshared) + shared_task % (job->n_blocks - job->n_unshared);
    const struct row_block *block = &job->blocks[block_number];
    struct scan *scan = &job->scans[block_number];
    const int k = job->k;

    struct scorer scorer;
    scorer_start(&scorer, job->device, op, area_of(job->scorers, worker));
    struct running_top tops[MOST_SCORER_ROWS];
    int n_visible[MOST_SCORER_ROWS];
    float floors[MOST_SCORER_ROWS];
    struct index_scores scores[MOST_SCORER_ROWS];
    for (int row = 0; row < block->n_rows; row++) {
        tops[row] =
            (struct running_top){.items = (ranked *)area_of(job->tops, worker) + (size_t)row * 2 * k, .k = k};
        floors[row] = NAN; /* which no score is at or below */
        n_visible[row] = row_places(op->batch, *block, row);
        scorer_set_row(&scorer, row, f32_row(op->queries, block->first_row + row),
                       f32_row(op->weights, block->first_row + row));
    }

    const int n_tiles = CEIL_DIV(scan->n_keys, TILE_KEYS);
    struct tile_run run = {0};
    for (int next = take_tile(&run, scan); next < n_tiles;) {
        const int first = next * TILE_KEYS;
        const int position = context_position(op->batch->context, first);
        next = take_tile(&run, scan);
        const void *next_page = next < n_tiles ? announce_tile(op, block, next * TILE_KEYS) : scorer.keys;
        struct key_tile tile;
        tile_gather(&tile, op->keys, op->batch, block->sequence, NULL, first,
                    MIN(TILE_KEYS, scan->n_keys - first));
        scorer_set_keys(&scorer, &tile);
        scorer_run(&scorer, scores, floors, block->n_rows, next_page);
        for (int row = 0; row < block->n_rows; row++)
            if (scores[row].above)
                floors[row] = offer_tile(&tops[row], &scores[row], n_visible[row] - first, position);
    }

    for (int row = 0; row < block->n_rows; row++) {
        running_top_trim(&tops[row]);
        ranked *list = candidates_of(job, block_number, row, shared_task / (job->n_blocks - job->n_unshared));
        memcpy(list, tops[row].items, tops[row].count * sizeof *list);
        memset(list + tops[row].count, 0, (k - tops[row].count) * sizeof *list);
    }
}

/* Leaves the best k of n first, or all of them and then zeros. */
static void keep_best(ranked *list, size_t n, int k)
{
    int count = 0;
    for (size_t i = 0; i < n; i++)
        if (list[i])
            list[count++] = list[i];
    if (count > k)
        select_best(list, count, k);
    else
        memset(list + count, 0, (k - count) * sizeof *list);
}

static void list_own_places(int32_t *selection, ranked *best, int k, struct rank_group context)
{
    int count = 0;
    for (int i = 0; i < k; i++)
        if (context_has(context, ranked_index(best[i])))
            best[count++] = best[i];
    sort_by_index(best, count);
    for (int i = 0; i < k; i++)
        selection[i] = i < count ? context_places_before(context, ranked_index(best[i])) : -1;
}

/* A list that stands for several tasks lies in the place of the first. The last round writes the result. */
static void merge_lists(const void *argument, size_t task, int worker)
{
    (void)worker;
    const struct index_job *job = argument;
    const size_t k = (size_t)job->k;
    const int stride = job->merged * MERGED_LISTS;
    const size_t n_merges = (size_t)CEIL_DIV(job->n_sharers, stride);
    const int first = (int)(task % n_merges) * stride;
    const size_t block = task / n_merges / job->block_rows;
    const int row = (int)(task / n_merges % job->block_rows);
    const int end = MIN(first + stride, job->scans[block].n_tasks);
    if (row >= job->blocks[block].n_rows || first >= end)
        return;
    ranked *list = candidates_of(job, block, row, first);
    size_t n_lists = 1;
    for (int other = first + job->merged; other < end; other += job->merged)
        memmove(list + n_lists++ * k, candidates_of(job, block, row, other), k * sizeof *list);
    keep_best(list, n_lists * k, job->k);
    if (n_merges > 1)
        return;
    int32_t *selection = i32_row(job->op->selection, job->blocks[block].first_row + row);
    if (job->is_partial)
        memcpy(selection, list, k * sizeof *list);
    else
        list_own_places(selection, list, job->k, job->op->batch->context);
}

/* Returns the number of tasks. */
static size_t plan_scans(struct index_job *job, int n_workers)
{
    const int n_shared = MIN(job->n_blocks, n_workers);
    job->n_unshared = job->n_blocks - n_shared;
    int most_keys = 0;
    for (int i = 0; i < job->n_blocks; i++) {
        job->scans[i].n_keys = row_places(job->op->batch, job->blocks[i], job->blocks[i].n_rows - 1);
        most_keys = MAX(most_keys, job->scans[i].n_keys);
    }
    /* With fewer keys, a task would cost more to merge than to score. */
    job->n_sharers = MIN(MIN(n_workers, CEIL_DIV(n_workers * TASKS_PER_WORKER, n_shared)),
                         MAX(1, most_keys / MAX(TILE_KEYS, job->k / 4)));
    for (int i = 0, n_lists = 0; i < job->n_blocks; i++) {
        struct scan *scan = &job->scans[i];
        scan->n_tasks = i < job->n_unshared ? 1 : job->n_sharers;
        scan->first_list = n_lists;
        scan->run_tiles = MAX(1, MIN(MOST_RUN_TILES, scan->n_keys / TILE_KEYS / scan->n_tasks / 16));
        atomic_init(&scan->next_tile, 0);
        n_lists += scan->n_tasks * job->blocks[i].n_rows;
    }
    return (size_t)job->n_unshared + (size_t)n_shared * job->n_sharers;
}

static void run_indexer(struct call *call, const struct index_topk_op *op, bool is_partial)
{
    const size_t n_rows = (size_t)op->selection.n_rows;
    const size_t k = (size_t)op->selection.width / (is_partial ? 2 : 1);
    const int wanted_tasks = call_workers(call) * TASKS_PER_WORKER;
    struct index_job job = {.op = op, .device = call->device, .k = (int)k, .is_partial = is_partial};
    /* Fewer where there are many workers, each of which holds candidates for a block. */
    job.block_rows =
        MIN(scorer_rows(op->weights.width), MAX(LEAST_BLOCK_ROWS, MOST_HELD_ROWS / wanted_tasks));
    job.blocks = call_take(call, n_rows, sizeof *job.blocks);
    job.scans = call_take(call, n_rows, sizeof *job.scans);
    job.candidates = call_take(
        call, (n_rows + (size_t)wanted_tasks * MIN(n_rows, (size_t)job.block_rows)) * k, sizeof(ranked));
    job.scorers = call_take_each(call, scorer_start(&(struct scorer){0}, call->device, op, NULL), 1);
    job.tops = call_take_each(call, k * 2 * MIN(n_rows, (size_t)job.block_rows), sizeof(ranked));
    if (call_is_measuring(call))
        return;

    job.n_blocks = list_row_blocks(job.blocks, op->batch, (int)k, INT_MAX, job.block_rows);
    if (job.n_blocks == 0)
        return;
    pool_run(call->pool, plan_scans(&job, call_workers(call)), scan_keys, &job);
    for (job.merged = 1; job.merged == 1 || job.merged < job.n_sharers; job.merged *= MERGED_LISTS)
        pool_run(call->pool,
                 (size_t)job.n_blocks * job.block_rows * CEIL_DIV(job.n_sharers, job.merged * MERGED_LISTS),
                 merge_lists, &job);
}

void cpu_index_topk(struct call *call, const void *op)
{
    run_indexer(call, op, false);
}

void cpu_index_candidates(struct call *call, const void *op)
{
    run_indexer(call, op, true);
}

static void merge_ranks(const struct row_job *job, int row, int worker)
{
    const struct merge_candidates_op *op = job->op;
    const int k = op->selection.width;
    if (row_position(batch_sequence_of_row(op->batch, row), row) < k)
        return;
    ranked *list = area_of(*(const struct worker_areas *)job->extra, worker);
    memcpy(list, i32_row(op->candidates, row), row_bytes(op->candidates));
    keep_best(list, row_bytes(op->candidates) / sizeof *list, k);
    list_own_places(i32_row(op->selection, row), list, k, op->batch->context);
}

void cpu_merge_candidates(struct call *call, const void *op)
{
    const struct tensor candidates = ((const struct merge_candidates_op *)op)->candidates;
    const struct worker_areas lists = call_take_each(call, row_bytes(candidates), 1);
    call_each_row(call, merge_ranks, op, &lists, candidates.n_rows, (size_t)candidates.width * 8);
}
