/* What the pool's threads can read from memory, and multiply. Each figure is the best of a few rounds. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/cpu/operators.h"
#include "base/clock.h"
#include "base/units.h"
#include "kernels/peak.h"

enum {
    ROUNDS = 5,
    WORKER_TASKS = 16,
    TASK_TURNS = 200000,
    TASK_BYTES = 1 << 20,
    LEAST_READ_TASKS = 256, /* with those of each worker, far more than the caches hold */
    STREAMS = 4,            /* keep more misses in flight than one would */
};

static double best_rate(struct pool *pool, size_t n_tasks, pool_task *run, const void *job, double task_units)
{
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const double started_s = clock_seconds();
        pool_run(pool, n_tasks, run, job);
        const double rate = (double)n_tasks * task_units / (clock_seconds() - started_s);
        best = MAX(best, rate);
    }
    return best;
}

static void fill_memory(const void *memory, size_t task, int worker)
{
    (void)worker;
    memset((char *)memory + task * TASK_BYTES, 1, TASK_BYTES);
}

/* One byte brings its whole line. */
static void read_memory(const void *memory, size_t task, int worker)
{
    (void)worker;
    const volatile char *start = (const char *)memory + task * TASK_BYTES;
    for (size_t at = 0; at < TASK_BYTES / STREAMS; at += CACHE_LINE_BYTES)
        for (size_t stream = 0; stream < STREAMS; stream++)
            (void)start[stream * (TASK_BYTES / STREAMS) + at];
}

static void multiply(const void *loop, size_t task, int worker)
{
    (void)task, (void)worker;
    ((const struct peak_loop *)loop)->run(TASK_TURNS);
}

bool cpu_measure(const struct cpu_device *device, struct pool *pool, struct ceilings *out, struct error *err)
{
    const size_t n_tasks = (size_t)device->device.options.n_threads * WORKER_TASKS;
    const size_t size_bytes = (LEAST_READ_TASKS + n_tasks) * TASK_BYTES;
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return error_set(err, ERR_NO_ROOM, "the system refused the %s in which to measure its memory: %s",
                         format_bytes(size_bytes).text, strerror(errno));
    madvise(memory, size_bytes, MADV_HUGEPAGE);
    pool_run(pool, size_bytes / TASK_BYTES, fill_memory, memory);
    out->bytes_per_s = best_rate(pool, size_bytes / TASK_BYTES, read_memory, memory, TASK_BYTES);
    munmap(memory, size_bytes);
    for (enum gemm_input input = INPUT_F32; input <= INPUT_I8; input++) {
        const struct peak_loop *loop = peak_choose(device->features, input);
        out->operations_per_s[input] =
            loop->input == input
                ? best_rate(pool, n_tasks, multiply, loop, (double)TASK_TURNS * loop->turn_operations)
                : out->operations_per_s[IN_F32];
    }
    return true;
}
