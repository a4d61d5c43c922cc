/* A worker's mailbox moves like this. Only the marked steps can race, so they compare and swap.
 *
 *     IDLE -> INVITED -(worker)-> WORKING -> IDLE
 *                `-----(caller, when no task is left)-> IDLE */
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
enum { SPINS_BEFORE_YIELD = 512 };

struct worker {
    _Alignas(CACHE_LINE_BYTES) atomic_int mailbox;
    _Alignas(CACHE_LINE_BYTES) atomic_size_t next_task;
    size_t end_task;
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    pool_task *run;
    const void *job;
    int n_invited; /* the caller included */
    int n_workers;
    struct worker *workers;
    atomic_int n_sleeping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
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

static void take_tasks(struct pool *pool, int self)
{
    for (int i = 0; i < pool->n_invited; i++) {
        struct worker *owner = &pool->workers[(self + i) % pool->n_invited];
        while (atomic_load_explicit(&owner->next_task, memory_order_relaxed) < owner->end_task) {
            const size_t task = atomic_fetch_add_explicit(&owner->next_task, 1, memory_order_relaxed);
            if (task < owner->end_task)
                pool->run(pool->job, task, self);
        }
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
            take_tasks(self->pool, (int)(self - self->pool->workers));
            atomic_store(&self->mailbox, IDLE);
        } else if (mail == DISMISSED) {
            return NULL;
        }
    }
}

static void post(struct pool *pool, int n_workers, enum mailbox mail)
{
    for (int i = 1; i < n_workers; i++)
        atomic_store(&pool->workers[i].mailbox, mail);
    if (atomic_load(&pool->n_sleeping)) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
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
    for (int i = 0; i < n; i++) {
        atomic_store_explicit(&pool->workers[i].next_task, n_tasks * i / n, memory_order_relaxed);
        pool->workers[i].end_task = n_tasks * (i + 1) / n;
    }
    post(pool, n, INVITED);
    take_tasks(pool, 0);
    for (int i = 1; i < n; i++) {
        int mail = INVITED;
        if (!atomic_compare_exchange_strong(&pool->workers[i].mailbox, &mail, IDLE))
            for (unsigned n_spins = 0; atomic_load(&pool->workers[i].mailbox) != IDLE;)
                spin(&n_spins);
    }
}

struct pool *pool_new(int n_workers, struct error *err)
{
    struct pool *pool = xcalloc(1, sizeof *pool);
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
    post(pool, pool->n_workers, DISMISSED);
    for (int i = 1; i < pool->n_workers; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}
