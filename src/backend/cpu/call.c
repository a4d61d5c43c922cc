/* An operator's working memory, and the sharing out of its rows. */
#include "backend/cpu/operators.h"

/* Values that one task should touch: about two microseconds, or what it costs to involve another core. */
enum { TASK_COST = 16384 };

void *call_take(struct call *call, size_t count, size_t size_bytes)
{
    const size_t offset = call->used_bytes;
    call->used_bytes += ROUND_UP(count * size_bytes, CACHE_LINE_BYTES);
    if (call_is_measuring(call))
        return NULL;
    assert(call->used_bytes <= call->size_bytes);
    return call->workspace + offset;
}

struct tensor call_take_tensor(struct call *call, int n_rows, int width)
{
    return (struct tensor){.memory = call_take(call, (size_t)n_rows * width, sizeof(float)),
                           .stride = (size_t)width,
                           .n_rows = n_rows,
                           .width = width};
}

struct worker_areas call_take_each(struct call *call, size_t count, size_t size_bytes)
{
    const size_t stride_bytes = ROUND_UP(count * size_bytes, CACHE_LINE_BYTES);
    return (struct worker_areas){call_take(call, (size_t)call_workers(call), stride_bytes), stride_bytes};
}

struct row_tasks {
    struct row_job job;
    row_function *run;
    size_t n_rows, task_rows;
};

static void run_rows(const void *job, size_t task, int worker)
{
    const struct row_tasks *t = job;
    for (size_t row = task * t->task_rows; row < MIN((task + 1) * t->task_rows, t->n_rows); row++)
        t->run(&t->job, (int)row, worker);
}

void call_each_row(const struct call *call, row_function *run, const void *op, const void *extra, int n_rows,
                   size_t row_cost)
{
    if (call_is_measuring(call) || row_cost == 0)
        return;
    const struct row_tasks t = {
        {op, call->device->vector, extra}, run, n_rows, CEIL_DIV(TASK_COST, row_cost)};
    pool_run(call->pool, CEIL_DIV(t.n_rows, t.task_rows), run_rows, &t);
}

const struct batch_sequence *batch_sequence_of_row(const struct batch *batch, int row)
{
    size_t low = 0;
    for (size_t high = (size_t)batch->sequences.n_rows; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        if (batch_sequence_at(batch, middle)->first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return batch_sequence_at(batch, low);
}
