/* This machine's ceilings for inference: the rate of reading memory, and of multiply-adds.
 *
 *     roofline [THREADS]
 *
 * Prints one JSON object. Each figure is the best of several rounds, by default on all cores.
 * The multiplying instructions are those of the kernel path that CAIRN_CPU names, or of the best. A type
 * for which that path has none is left out. */
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "kernels/cpu.h"
#include "kernels/peak.h"

enum { ROUNDS = 5, TURNS = 20000000, STREAMS = 4, MAX_THREADS = CPU_SETSIZE };

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
typedef uint32_t vector __attribute__((vector_size(VECTOR_BYTES)));

#ifdef __aarch64__
#define VECTOR_REGISTER "w"
#else
#define VECTOR_REGISTER "v"
#endif

static const size_t buffer_bytes = (size_t)2 << 30; /* far beyond any cache */
static const size_t huge_page_bytes = (size_t)2 << 20;

/* One thread's share of a round. */
struct worker {
    pthread_t thread;
    char *memory; /* STREAMS spans, one after another */
    size_t span_bytes;
    const struct peak_loop *loop;
};

/* Runs a job on every worker at once, and returns the seconds that took. */
static double run_round(void *(*job)(void *), struct worker *workers, size_t n_workers)
{
    const double start = clock_seconds();
    for (size_t i = 0; i < n_workers; i++) {
        if (pthread_create(&workers[i].thread, NULL, job, &workers[i]) != 0) {
            fputs("roofline: cannot start that many threads\n", stderr);
            exit(EXIT_FAILURE);
        }
    }
    for (size_t i = 0; i < n_workers; i++)
        pthread_join(workers[i].thread, NULL);
    return clock_seconds() - start;
}

/* Billions a second, where each worker's job does `units` of something. */
static double best_rate(void *(*job)(void *), double units, struct worker *workers, size_t n_workers)
{
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const double rate = units * (double)n_workers / run_round(job, workers, n_workers) / 1e9;
        best = MAX(best, rate);
    }
    return best;
}

static void *fill_memory(void *argument)
{
    const struct worker *worker = argument;
    memset(worker->memory, 1, STREAMS * worker->span_bytes);
    return NULL;
}

/* Several streams keep more cache misses in flight than one does. */
static void *read_memory(void *argument)
{
    const struct worker *worker = argument;
    vector sum = {0};
    for (size_t at = 0; at < worker->span_bytes; at += CACHE_LINE_BYTES) {
        for (size_t stream = 0; stream < STREAMS; stream++) {
            const vector *line = (const vector *)(worker->memory + stream * worker->span_bytes + at);
            for (size_t i = 0; i < CACHE_LINE_BYTES / VECTOR_BYTES; i++)
                sum += line[i];
        }
    }
    __asm__ volatile("" ::VECTOR_REGISTER(sum));
    return NULL;
}

static void *multiply(void *argument)
{
    const struct worker *worker = argument;
    worker->loop->run(TURNS);
    return NULL;
}

static const struct peak {
    const char *name;
    enum gemm_input input;
} peaks[] = {
    {"f32_gflops", INPUT_F32},
    {"bf16_gflops", INPUT_BF16},
    {"int16_gops", INPUT_I16},
    {"int8_gops", INPUT_I8},
};

static size_t count_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}

int main(int argc, char **argv)
{
    const size_t n_workers = argc > 1 ? strtoul(argv[1], NULL, 10) : count_cores();
    if (argc > 2 || n_workers < 1 || n_workers > MAX_THREADS) {
        fputs("Usage: roofline [THREADS]\n", stderr);
        return 2;
    }
    struct error err = {0};
    const struct cpu_path *path = cpu_path_choose(&err);
    if (!path) {
        fprintf(stderr, "roofline: %s\n", err.message);
        return 2;
    }
    char *buffer = aligned_alloc(huge_page_bytes, buffer_bytes);
    if (!buffer) {
        fputs("roofline: needs 2 GiB of free memory\n", stderr);
        return EXIT_FAILURE;
    }
    madvise(buffer, buffer_bytes, MADV_HUGEPAGE);

    static struct worker workers[MAX_THREADS];
    const size_t span_bytes = buffer_bytes / n_workers / STREAMS / CACHE_LINE_BYTES * CACHE_LINE_BYTES;
    for (size_t i = 0; i < n_workers; i++)
        workers[i] = (struct worker){.memory = buffer + i * STREAMS * span_bytes, .span_bytes = span_bytes};
    run_round(fill_memory, workers, n_workers);
    printf("{\"path\": \"%s\", \"threads\": %zu, \"read_gb_s\": %.1f", path->name, n_workers,
           best_rate(read_memory, (double)span_bytes * STREAMS, workers, n_workers));
    free(buffer);

    for (size_t i = 0; i < COUNT_OF(peaks); i++) {
        const struct peak_loop *loop = peak_choose(path->features, peaks[i].input);
        if (loop->input != peaks[i].input)
            continue;
        for (size_t w = 0; w < n_workers; w++)
            workers[w].loop = loop;
        printf(", \"%s\": %.0f", peaks[i].name,
               best_rate(multiply, (double)TURNS * loop->turn_operations, workers, n_workers));
    }
    puts("}");
    return EXIT_SUCCESS;
}
