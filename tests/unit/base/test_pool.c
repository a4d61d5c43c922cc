#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/pool.h"
#include "support/check.h"

enum { MAX_TASKS = 1000, MAX_WORKERS = 256 };

struct tally {
    int n_workers;
    pthread_t caller;
    int runs[MAX_TASKS + 1]; /* not atomic, since the pool must make a task's writes visible */
    atomic_bool busy[MAX_WORKERS];
    atomic_int n_faults; /* cmocka's checks work on one thread only */
};

static void count_task(const void *job, size_t task, int worker)
{
    struct tally *t = (struct tally *)job;
    const bool is_caller = pthread_equal(pthread_self(), t->caller);
    if (worker >= t->n_workers || is_caller != (worker == 0) || atomic_exchange(&t->busy[worker], true)) {
        t->n_faults++;
        return;
    }
    t->runs[MIN(task, MAX_TASKS)]++;
    t->busy[worker] = false;
}

static void check_job(struct pool *pool, int n_workers, size_t n_tasks)
{
    struct tally t = {.n_workers = n_workers, .caller = pthread_self()};
    pool_run(pool, n_tasks, count_task, &t);
    assert_int_equal(t.n_faults, 0);
    for (size_t task = 0; task <= n_tasks; task++)
        assert_int_equal(t.runs[task], task < n_tasks);
}

static struct pool *start(int n_workers)
{
    struct error err;
    struct pool *pool = pool_new(n_workers, &err);
    assert_ok(pool, &err);
    return pool;
}

static void every_task_runs_once_even_with_more_workers_than_cores(void **state)
{
    (void)state;
    const int sizes[] = {1, 2, 3, 7, 9, 10, 74, MAX_WORKERS};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int n = sizes[i];
        struct pool *pool = start(n);
        const int counts[] = {0, 1, n - 1, n, n + 1, 3 * n - 1, MAX_TASKS};
        for (size_t j = 0; j < COUNT_OF(counts); j++)
            check_job(pool, n, (size_t)counts[j]);
        pool_free(pool);
    }
}

static void short_jobs_do_not_run_into_each_other(void **state)
{
    (void)state;
    struct pool *pool = start(4);
    for (size_t job = 0; job < 50000; job++)
        check_job(pool, 4, job * 7 % 23);
    pool_free(pool);
}

struct meeting {
    int n_expected;
    double deadline;
    atomic_int n_arrived, n_met;
};

/* Waits for all the other tasks, so each needs a worker of its own. The caller's task ends first. */
static void meet(const void *job, size_t task, int worker)
{
    (void)task;
    struct meeting *m = (struct meeting *)job;
    m->n_arrived++;
    while (m->n_arrived < m->n_expected && clock_seconds() < m->deadline)
        usleep(1000);
    const bool met = m->n_arrived == m->n_expected;
    usleep(worker ? 5000 : 0);
    m->n_met += met;
}

static void meet_after_sleep(int n_workers)
{
    struct pool *pool = start(n_workers);
    for (int round = 0; round < 3; round++) {
        usleep(50000);
        struct meeting m = {.n_expected = n_workers, .deadline = clock_seconds() + 30};
        pool_run(pool, (size_t)n_workers, meet, &m);
        assert_int_equal(m.n_met, n_workers);
    }
    usleep(50000);
    pool_free(pool);
}

static void sleeping_workers_wake_and_are_waited_for(void **state)
{
    (void)state;
    meet_after_sleep(5);
    meet_after_sleep(90); /* the last are invited by the caller's grandchildren */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_even_with_more_workers_than_cores),
        cmocka_unit_test(short_jobs_do_not_run_into_each_other),
        cmocka_unit_test(sleeping_workers_wake_and_are_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
