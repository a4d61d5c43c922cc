/* A persistent thread pool for jobs that last microseconds.
 *
 * The calling thread is worker 0. Each worker starts on its own contiguous share of the tasks, which
 * keeps its reads sequential, and then helps with the others' shares. A worker that the system has not
 * scheduled is never waited for unless it has begun, though those that it would invite stay idle with it.
 * Idle workers spin briefly, and then sleep. One thread at a time may run jobs. */
#pragma once

#include <stddef.h>

#include "base/error.h"

struct pool;

struct pool *pool_new(int n_workers, struct error *err);
void pool_free(struct pool *pool);

typedef void pool_task(const void *job, size_t task, int worker);

/* Runs tasks 0 to n_tasks - 1, each once, and returns when all have ended. */
void pool_run(struct pool *pool, size_t n_tasks, pool_task *run, const void *job);
