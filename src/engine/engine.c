#include "engine/engine.h"

#include <pthread.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "engine/disk/archive.h"
#include "engine/fingerprint.h"
#include "engine/scheduler.h"
#include "engine/vision/encoder.h"

struct engine {
    /* The engine's thread owns these. */
    struct scheduler scheduler;
    struct encoder encoder;
    struct runner *runner;
    struct step *step;
    float *logits;

    pthread_t thread;
    bool has_thread;
    int most_jobs;

    /* The lock guards the rest. */
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool has_news, is_closing;
    struct sequence_list inbox;
    uint64_t n_requests;
    int n_jobs; /* submitted and not ended */
    struct engine_stats stats;
};

static void wake_locked(struct engine *e)
{
    e->has_news = true;
    pthread_cond_signal(&e->woken);
}

static void wake(void *engine)
{
    struct engine *e = engine;
    pthread_mutex_lock(&e->lock);
    wake_locked(e);
    pthread_mutex_unlock(&e->lock);
}

/* Returns false once the engine is closing. */
static bool take_news(struct engine *e, bool is_idle)
{
    pthread_mutex_lock(&e->lock);
    while (is_idle && !e->has_news)
        pthread_cond_wait(&e->woken, &e->lock);
    e->has_news = false;
    for (struct sequence *q; (q = TAILQ_FIRST(&e->inbox));) {
        TAILQ_REMOVE(&e->inbox, q, link);
        scheduler_add(&e->scheduler, q);
    }
    const bool goes_on = !e->is_closing;
    pthread_mutex_unlock(&e->lock);
    return goes_on;
}

/* The figures come first, so that whoever hears of an end finds it counted. */
static void report(struct engine *e)
{
    struct engine_stats stats = scheduler_stats(&e->scheduler);
    stats.total_pictures = e->encoder.total_pictures;
    stats.total_picture_passes = e->encoder.total_passes;
    pthread_mutex_lock(&e->lock);
    e->stats = stats;
    for (const struct sequence *q = TAILQ_FIRST(&e->scheduler.ended); q; q = TAILQ_NEXT(q, link))
        e->n_jobs--;
    pthread_mutex_unlock(&e->lock);
    for (struct sequence *q; (q = scheduler_take_ended(&e->scheduler));)
        sequence_finish(q);
}

static void run_step(struct engine *e)
{
    const double started_s = clock_seconds();
    struct error failure;
    const bool ok = runner_run(e->runner, e->step, e->logits, &failure);
    scheduler_apply(&e->scheduler, e->logits, ok ? NULL : &failure, clock_seconds() - started_s);
}

static void *run_steps(void *argument)
{
    struct engine *e = argument;
    for (bool is_idle = true; take_news(e, is_idle);) {
        scheduler_plan(&e->scheduler, e->step);
        if (e->scheduler.archive)
            archive_save(e->scheduler.archive);
        const bool any_ended = !TAILQ_EMPTY(&e->scheduler.ended); /* which may have freed a seat */
        const bool has_step = e->step->count.n_rows > 0;
        report(e);
        if (has_step) {
            run_step(e);
            report(e);
        }
        const bool encoded =
            e->scheduler.gallery && encoder_work(&e->encoder, e->scheduler.gallery, e->runner,
                                                 policy_encoding_seconds(e->scheduler.pace, has_step));
        is_idle = !any_ended && !has_step && !encoded;
    }
    return NULL;
}

uint64_t engine_own_bytes(struct engine_options options)
{
    return options.cache_dir ? archive_catalog_bytes(options.cache_dir_bytes) : 0;
}

static bool start(struct engine *e, struct model *m, const struct device *device, const struct budget *budget,
                  const struct engine_options *options, struct error *err)
{
    struct scheduler *s = &e->scheduler;
    if (options->cache_dir && !(s->archive = archive_open(options, budget, wake, e, err)))
        return false;
    m->weights.wants_checksum = s->archive != NULL;
    if (!(e->runner = runner_open(m, device, budget, err)))
        return false;
    if (s->archive) {
        if (!fingerprint_take(&s->fingerprint, m, device, budget, e->runner, err))
            return false;
        archive_attach(s->archive, &s->cache, e->runner);
    }
    if (m->vision) {
        encoder_init(&e->encoder, m->vision, budget);
        if (!(s->gallery = gallery_new(budget, wake, e, err)))
            return false;
    }
    e->stats = scheduler_stats(s);
    const int failure = pthread_create(&e->thread, NULL, run_steps, e);
    e->has_thread = failure == 0;
    return e->has_thread || error_set(err, ERR_IO, "cannot start the engine's thread: %s", strerror(failure));
}

struct engine *engine_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct engine_options options, struct error *err)
{
    struct engine *e = xmalloc(sizeof *e);
    *e = (struct engine){.step = step_new(budget->step),
                         .logits = xcalloc((size_t)budget->step.n_outputs * m->vocab_size, sizeof *e->logits),
                         .most_jobs =
                             (int)MIN((int64_t)budget->step.n_sequences + options.max_waiting, INT32_MAX)};
    scheduler_init(&e->scheduler, budget, m->vocab_size);
    TAILQ_INIT(&e->inbox);
    pthread_mutex_init(&e->lock, NULL);
    pthread_cond_init(&e->woken, NULL);
    if (start(e, m, device, budget, &options, err))
        return e;
    engine_close(e);
    return NULL;
}

void engine_close(struct engine *e)
{
    if (!e)
        return;
    pthread_mutex_lock(&e->lock);
    e->is_closing = true;
    wake_locked(e);
    pthread_mutex_unlock(&e->lock);
    if (e->has_thread)
        pthread_join(e->thread, NULL);
    archive_close(e->scheduler.archive);
    gallery_free(e->scheduler.gallery);
    encoder_free(&e->encoder);
    scheduler_free(&e->scheduler);
    runner_close(e->runner);
    pthread_cond_destroy(&e->woken);
    pthread_mutex_destroy(&e->lock);
    free(e->logits);
    free(e->step);
    free(e);
}

bool engine_submit(struct engine *e, struct job *const *jobs, size_t n_jobs, struct error *err)
{
    pthread_mutex_lock(&e->lock);
    const int n_before = e->n_jobs;
    const bool has_room = n_before == 0 || n_before + n_jobs <= (size_t)e->most_jobs;
    for (size_t i = 0; has_room && i < n_jobs; i++) {
        struct sequence *q = sequence_new(jobs[i]);
        q->request = e->n_requests;
        TAILQ_INSERT_TAIL(&e->inbox, q, link);
        e->n_jobs++;
    }
    e->n_requests++;
    wake_locked(e);
    pthread_mutex_unlock(&e->lock);
    return has_room ||
           error_set(err, ERR_BUSY,
                     "the queue is full, with %d sequences running or waiting; try again shortly", n_before);
}

void engine_cancel(struct engine *e, struct job *job)
{
    job->cancelled = true;
    wake(e);
}

struct engine_stats engine_stats(struct engine *e)
{
    pthread_mutex_lock(&e->lock);
    struct engine_stats stats = e->stats;
    stats.n_waiting = e->n_jobs - stats.n_running; /* the inbox too */
    pthread_mutex_unlock(&e->lock);
    return stats;
}
