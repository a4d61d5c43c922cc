/* Attention: causal or not, dense or sparse, grouped or latent, in prefill or decode. This file divides it
 * into the sweeps of sweep.h. */
#include <limits.h>
#include <math.h>

#include "backend/cpu/sweep.h"

enum {
    TASKS_PER_WORKER = 4,
    /* Queries times spans, where each span is a task. */
    LEAST_PARTS = 2048,
    PARTS_PER_WORKER = 128,
    PART_WIDTH = 512, /* of wider values there are fewer */
};

struct attention_job {
    struct attention_setting setting;
    bool is_partial;
    struct row_block *blocks;
    int n_blocks;
    int task_heads, n_head_runs; /* counted as if the skipped heads were there */
    int n_spans;                 /* 1 where a task takes all of its own */
    struct worker_areas sweeps, totals, spans;
    struct attended parts; /* [row][head][span] */
};

static size_t attended_floats(const struct attention_setting *s, size_t count)
{
    return count * ((size_t)s->padded_width + 2);
}

/* `count` of them, in attended_floats of memory. */
static struct attended attended_in(const struct attention_setting *s, float *memory, size_t count)
{
    return (struct attended){(struct running_softmax *)(memory + count * s->padded_width), memory};
}

static struct attended attended_at(const struct attention_setting *s, struct attended list, size_t index)
{
    return (struct attended){list.softmax + index, list.values + index * s->padded_width};
}

static void store_result(const struct attention_job *job, int row, int head, struct attended result)
{
    const int width = job->setting.value_width;
    float *y = f32_row(job->setting.op->y, row) + (size_t)head * (width + job->is_partial);
    if (result.softmax->sum != 0)
        job->setting.device->vector->scale(y, result.values, 1 / result.softmax->sum, width);
    else
        memset(y, 0, width * sizeof *y);
    if (job->is_partial)
        y[width] = result.softmax->level + logf(result.softmax->sum);
}

static void attend(const void *argument, size_t task, int worker)
{
    const struct attention_job *job = argument;
    const struct attention_setting *s = &job->setting;
    const int span = (int)(task % job->n_spans);
    task /= job->n_spans;
    const int run_start = (int)(task / job->n_blocks) * job->task_heads - s->op->n_skipped_heads;
    struct sweep p = {.setting = s,
                      .block =
                          job->blocks[job->n_blocks - 1 - task % job->n_blocks], /* the long ones first */
                      .first_head = MAX(0, run_start)};
    p.n_heads = MIN(s->op->n_heads, run_start + job->task_heads) - p.first_head;
    if (p.n_heads <= 0)
        return;
    sweep_begin(&p, area_of(job->sweeps, worker));

    const int n_queries = p.n_heads * p.block.n_rows;
    const struct attended totals = attended_in(s, area_of(job->totals, worker), SWEEP_QUERIES);
    const struct attended later = attended_in(s, area_of(job->spans, worker), SWEEP_QUERIES);
    int64_t first = 0;
    for (int i = 0; i < span; i++)
        first = span_end(first);
    sweep_span(&p, (int)first, totals);
    while (job->n_spans == 1 && (first = span_end(first)) < p.n_keys) {
        sweep_span(&p, (int)first, later);
        for (int i = 0; i < n_queries; i++)
            attended_fold(s, attended_at(s, totals, i), attended_at(s, later, i));
    }

    for (int i = 0; i < n_queries; i++) {
        const int row = p.block.first_row + i % p.block.n_rows;
        const int head = p.first_head + i / p.block.n_rows;
        if (job->n_spans == 1) {
            store_result(job, row, head, attended_at(s, totals, i));
            continue;
        }
        const struct attended part =
            attended_at(s, job->parts, ((size_t)row * s->op->n_heads + head) * job->n_spans + span);
        *part.softmax = totals.softmax[i];
        memcpy(part.values, attended_at(s, totals, i).values, s->value_width * sizeof(float));
    }
}

static void fold_spans(const struct row_job *row_job, int index, int worker)
{
    (void)worker;
    const struct attention_job *job = row_job->op;
    const struct attention_setting *s = &job->setting;
    const struct attended total = attended_at(s, job->parts, (size_t)index * job->n_spans);
    for (int span = 1; span < job->n_spans; span++)
        attended_fold(s, total, attended_at(s, total, span));
    store_result(job, index / s->op->n_heads, index % s->op->n_heads, total);
}

static size_t most_parts(const struct attention_setting *s, int n_workers)
{
    return MAX(LEAST_PARTS, (size_t)n_workers * PARTS_PER_WORKER) * PART_WIDTH /
           MAX(PART_WIDTH, s->padded_width);
}

/* Whole groups, if that many heads are at least one; or else an even part of a group. */
static int round_heads(int most_heads, int group_heads)
{
    return most_heads >= group_heads ? most_heads / group_heads * group_heads
                                     : CEIL_DIV(group_heads, CEIL_DIV(group_heads, most_heads));
}

/* A task is best with all heads, as it then reads whole rows of the cache. Where that leaves workers idle,
 * tasks take a span each; then fewer key heads; and last of all parts of a group, which each pack its keys.
 */
static void divide(struct attention_job *job, int n_workers)
{
    const struct attention_setting *s = &job->setting;
    const int n_heads = s->op->n_skipped_heads + s->op->n_heads;
    int most_rows = 1;
    int most_keys = 0;
    for (const struct row_block *block = job->blocks; block < job->blocks + job->n_blocks; block++) {
        most_rows = MAX(most_rows, block->n_rows);
        most_keys = MAX(most_keys, count_keys(s, *block));
    }
    int n_spans = 1;
    for (int64_t end = span_end(0); end < most_keys; end = span_end(end))
        n_spans++;

    const int wanted = n_workers > 1 ? n_workers * TASKS_PER_WORKER : 1;
    job->task_heads = round_heads(SWEEP_QUERIES / most_rows, s->group_heads);
    const bool few = job->n_blocks * CEIL_DIV(n_heads, job->task_heads) < wanted;
    job->n_spans =
        few && (size_t)s->op->q.n_rows * s->op->n_heads * n_spans <= most_parts(s, n_workers) ? n_spans : 1;
    const int n_pieces = job->n_blocks * job->n_spans;
    const int for_balance = job->n_spans > 1 ? n_heads : CEIL_DIV(n_heads, CEIL_DIV(wanted, n_pieces));
    const int for_all_workers = CEIL_DIV(n_heads, MAX(1, n_workers / n_pieces));
    const int most_heads = MIN(MAX(for_balance, s->group_heads), for_all_workers);
    job->task_heads = round_heads(MIN(job->task_heads, most_heads), s->group_heads);
    job->n_head_runs = CEIL_DIV(n_heads, job->task_heads);
}

static void run_attention(struct call *call, const struct attention_op *op, bool is_partial)
{
    struct attention_job job = {
        .setting = {.op = op,
                    .device = call->device,
                    .key_width = op->keys.width / op->n_kv_heads,
                    .value_width = op->values.width / op->n_kv_heads,
                    .padded_width = ROUND_UP(op->values.width / op->n_kv_heads, PANEL_OUTPUTS),
                    .group_heads = op->heads_per_key ? op->heads_per_key : op->n_heads / op->n_kv_heads,
                    .dense_end = tensor_exists(op->selection) ? op->selection.width : INT_MAX},
        .is_partial = is_partial};
    const struct attention_setting *s = &job.setting;
    const size_t n_queries = (size_t)op->q.n_rows * op->n_heads;
    job.blocks = call_take(call, (size_t)op->q.n_rows, sizeof *job.blocks);
    job.sweeps = call_take_each(call, sweep_floats(s), sizeof(float));
    job.totals = call_take_each(call, attended_floats(s, SWEEP_QUERIES), sizeof(float));
    job.spans = call_take_each(call, attended_floats(s, SWEEP_QUERIES), sizeof(float));
    float *parts = call_take(call, attended_floats(s, most_parts(s, call_workers(call))), sizeof(float));
    if (call_is_measuring(call) || op->q.n_rows == 0)
        return;

    job.parts = attended_in(s, parts, most_parts(s, call_workers(call)));
    job.n_blocks =
        list_row_blocks(job.blocks, op->batch, 0, s->dense_end, MAX(1, SWEEP_QUERIES / s->group_heads));
    job.n_blocks += list_row_blocks(job.blocks + job.n_blocks, op->batch, s->dense_end, INT_MAX, 1);
    divide(&job, call_workers(call));
    pool_run(call->pool, (size_t)job.n_blocks * job.n_head_runs * job.n_spans, attend, &job);
    if (job.n_spans > 1)
        call_each_row(call, fold_spans, &job, NULL, (int)n_queries, (size_t)job.n_spans * s->value_width);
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
