/* This machine's ceilings for inference: the rate of reading memory, and of multiply-adds.
 *
 *     roofline [THREADS]
 *
 * Prints one JSON object. Each figure is the best of several rounds, by default on all cores. */
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"

enum { ROUNDS = 7, STEPS = 20000000, CHAINS = 12, STREAMS = 4, LINE_BYTES = 64, MAX_THREADS = CPU_SETSIZE };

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
        best = rate > best ? rate : best;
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
    for (size_t at = 0; at < worker->span_bytes; at += LINE_BYTES) {
        for (size_t stream = 0; stream < STREAMS; stream++) {
            const vector *line = (const vector *)(worker->memory + stream * worker->span_bytes + at);
            for (size_t i = 0; i < LINE_BYTES / VECTOR_BYTES; i++)
                sum += line[i];
        }
    }
    __asm__ volatile("" ::VECTOR_REGISTER(sum));
    return NULL;
}

/* Defines a job that repeats an instruction on enough registers to hide its latency. */
#define DEFINE_PEAK_JOB(name, instruction)                                              \
    static void *name(void *unused)                                                     \
    {                                                                                   \
        vector x = {0}, sums[CHAINS] = {0};                                             \
        for (int step = 0; step < STEPS; step++) {                                      \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) __asm__ volatile( \
                "\t" instruction : "+" VECTOR_REGISTER(sums[i]) : VECTOR_REGISTER(x));  \
        }                                                                               \
        return unused;                                                                  \
    }

#if defined(__FMA__)
DEFINE_PEAK_JOB(f32_job, "vfmadd231ps %1, %1, %0")
#elif defined(__aarch64__)
DEFINE_PEAK_JOB(f32_job, "fmla %0.4s, %1.4s, %1.4s")
#else
#define f32_job NULL
#endif

#if defined(__AVX512BF16__)
DEFINE_PEAK_JOB(bf16_job, "vdpbf16ps %1, %1, %0")
#else
#define bf16_job NULL
#endif

#if defined(__AVX512VNNI__)
DEFINE_PEAK_JOB(int8_job, "vpdpbusd %1, %1, %0")
#elif defined(__ARM_FEATURE_DOTPROD)
DEFINE_PEAK_JOB(int8_job, "sdot %0.4s, %1.16b, %1.16b")
#else
#define int8_job NULL
#endif

static const struct peak {
    const char *name;
    void *(*job)(void *); /* NULL where this CPU lacks the instruction */
    int element_bytes;
} peaks[] = {{"f32_gflops", f32_job, 4}, {"bf16_gflops", bf16_job, 2}, {"int8_gops", int8_job, 1}};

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
    char *buffer = aligned_alloc(huge_page_bytes, buffer_bytes);
    if (!buffer) {
        fputs("roofline: needs 2 GiB of free memory\n", stderr);
        return EXIT_FAILURE;
    }
    madvise(buffer, buffer_bytes, MADV_HUGEPAGE);

    static struct worker workers[MAX_THREADS];
    const size_t span_bytes = buffer_bytes / n_workers / STREAMS / LINE_BYTES * LINE_BYTES;
    for (size_t i = 0; i < n_workers; i++)
        workers[i] = (struct worker){.memory = buffer + i * STREAMS * span_bytes, .span_bytes = span_bytes};
    run_round(fill_memory, workers, n_workers);
    printf("{\"threads\": %zu, \"read_gb_s\": %.1f", n_workers,
           best_rate(read_memory, (double)span_bytes * STREAMS, workers, n_workers));
    free(buffer);

    for (size_t i = 0; i < sizeof peaks / sizeof *peaks; i++) {
        const double operations = 2.0 * STEPS * CHAINS * VECTOR_BYTES / peaks[i].element_bytes;
        if (peaks[i].job)
            printf(", \"%s\": %.0f", peaks[i].name, best_rate(peaks[i].job, operations, workers, n_workers));
    }
    puts("}");
    return EXIT_SUCCESS;
}
