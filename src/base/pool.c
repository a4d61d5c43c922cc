/* A worker's mailbox moves like this. Only the marked steps can race, so they compare and swap.
 *
 *     IDLE -> INVITED -(worker)-> WORKING -> IDLE
 *                `-----(its inviter, when no task is left)-> IDLE
 *
 * Workers form a tree, in which each invites its own children and waits for them. So a run begins and ends in
 * a time that grows with the logarithm of their number. */
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"

enum mailbox { IDLE, INVITED, WORKING, DISMISSED };

/* Longer than the gap between two decode steps, since waking a sleeper costs some 50 microseconds. */
static const double SPIN_SECONDS = 2e-3;
enum { SPINS_BEFORE_YIELD = 512, CHILDREN = 8, RUN_SHIFT = 40 };

struct worker {
    _Alignas(CACHE_LINE_BYTES) atomic_int mailbox;
    _Alignas(CACHE_LINE_BYTES) atomic_size_t n_taken; /* of its tasks; above RUN_SHIFT, in which run */
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    pool_task *run;
    const void *job;
    size_t n_tasks, n_runs;
    int n_invited; /* the caller included */
    int n_workers;
    struct worker *workers;
    atomic_int n_sleeping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    _Alignas(CACHE_LINE_BYTES) atomic_int n_with_tasks; /* workers, some of whose tasks nobody has taken */
};

/* Returns whether it gave up the core. */
static bool spin(unsigned *n_spins)
{
    if (++*n_spins % SPINS_BEFORE_YIELD == 0) {
        sched_yield();
        return true;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return false;
}

/* Its own first, and then those that others have not yet reached. */
static void take_tasks(struct pool *pool, int self)
{
    const size_t n = (size_t)pool->n_invited;
    for (size_t i = 0; i < n && atomic_load_explicit(&pool->n_with_tasks, memory_order_relaxed); i++) {
        const size_t owner = (self + i) % n;
        atomic_size_t *n_taken = &pool->workers[owner].n_taken;
        const size_t first = pool->n_tasks * owner / n;
        const size_t count = pool->n_tasks * (owner + 1) / n - first;
        const size_t before = pool->n_runs << RUN_SHIFT;
        /* A count from an earlier run is below `before`, and means that none is taken. */
        for (size_t seen = atomic_load_explicit(n_taken, memory_order_relaxed); seen < before + count;) {
            const size_t taken = MAX(seen, before) - before;
            if (!atomic_compare_exchange_weak(n_taken, &seen, before + taken + 1))
                continue;
            if (taken + 1 == count)
                atomic_fetch_sub_explicit(&pool->n_with_tasks, 1, memory_order_relaxed);
            pool->run(pool->job, first + taken, self);
            seen = atomic_load_explicit(n_taken, memory_order_relaxed);
        }
    }
}

static void post(struct pool *pool, int first, int end, enum mailbox mail)
{
    for (int i = first; i < end; i++)
        atomic_store(&pool->workers[i].mailbox, mail);
    if (first < end && atomic_load(&pool->n_sleeping)) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void take_part(struct pool *pool, int self)
{
    const int first = self * CHILDREN + 1;
    const int end = MIN(first + CHILDREN, pool->n_invited);
    post(pool, first, end, INVITED);
    take_tasks(pool, self);
    for (int i = first; i < end; i++) {
        int mail = INVITED;
        if (!atomic_compare_exchange_strong(&pool->workers[i].mailbox, &mail, IDLE))
            for (unsigned n_spins = 0; atomic_load(&pool->workers[i].mailbox) != IDLE;)
                spin(&n_spins);
    }
}

static void await_mail(struct worker *self)
{
    struct pool *pool = self->pool;
    double deadline = 0;
    for (unsigned n_spins = 0; atomic_load(&self->mailbox) == IDLE;) {
        if (!spin(&n_spins))
            continue;
        if (deadline == 0)
            deadline = clock_seconds() + SPIN_SECONDS;
        if (clock_seconds() < deadline)
            continue;
        pthread_mutex_lock(&pool->lock);
        atomic_fetch_add(&pool->n_sleeping, 1);
        if (atomic_load(&self->mailbox) == IDLE)
            pthread_cond_wait(&pool->wake, &pool->lock);
        atomic_fetch_sub(&pool->n_sleeping, 1);
        pthread_mutex_unlock(&pool->lock);
        deadline = 0; /* though too late for this job, it stays awake for the next */
    }
}

static void *work(void *argument)
{
    struct worker *self = argument;
    for (;;) {
        await_mail(self);
        int mail = INVITED;
        if (atomic_compare_exchange_strong(&self->mailbox, &mail, WORKING)) {
            take_part(self->pool, (int)(self - self->pool->workers));
            atomic_store(&self->mailbox, IDLE);
        } else if (mail == DISMISSED) {
            return NULL;
        }
    }
}

void pool_run(struct pool *pool, size_t n_tasks, pool_task *run, const void *job)
{
    const int n = (int)MIN(n_tasks, (size_t)pool->n_workers);
    if (n <= 1) {
        for (size_t task = 0; task < n_tasks; task++)
            run(job, task, 0);
        return;
    }
    pool->run = run;
    pool->job = job;
    pool->n_invited = n;
    pool->n_tasks = n_tasks;
    if (++pool->n_runs >> (64 - RUN_SHIFT)) {
        pool->n_runs = 1;
        for (int i = 0; i < pool->n_workers; i++)
            atomic_store_explicit(&pool->workers[i].n_taken, 0, memory_order_relaxed);
    }
    atomic_store_explicit(&pool->n_with_tasks, n, memory_order_relaxed);
    take_part(pool, 0);
}

struct pool *pool_new(int n_workers, struct error *err)
{
    struct pool *pool = xcalloc_aligned(1, sizeof *pool);
    pool->workers = xcalloc_aligned((size_t)n_workers, sizeof *pool->workers);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->n_workers = 1; pool->n_workers < n_workers; pool->n_workers++) {
        struct worker *worker = &pool->workers[pool->n_workers];
        worker->pool = pool;
        const int failure = pthread_create(&worker->thread, NULL, work, worker);
        if (failure) {
            error_set(err, ERR_IO, "cannot start %d threads: %s; ask for fewer with --threads", n_workers,
                      strerror(failure));
            pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    post(pool, 1, pool->n_workers, DISMISSED);
    for (int i = 1; i < pool->n_workers; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}
