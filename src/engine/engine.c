/* Runs one job at a time, its prompt in chunks. */
#include "engine/engine.h"

#include <pthread.h>

#include "base/alloc.h"
#include "engine/runner.h"

struct engine {
    struct runner *runner;
    struct step *step;
    int vocab_size;
    int32_t *pages;
    float *logits;
    struct scored_token *candidates;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct job *first, **last;
    bool closing;
};

struct sequence {
    struct job *job;
    struct id_list ids;
    int n_computed;
    struct sampler sampler;
    enum job_end end;
    struct error failure;
};

static bool end_with(struct sequence *q, enum job_end end)
{
    q->end = end;
    return false;
}

/* Takes the logits that follow `position`. Returns whether the sequence goes on. */
static bool take_logits(struct engine *e, struct sequence *q, int position, float *logits)
{
    struct job *job = q->job;
    if (!logits_are_finite(logits, e->vocab_size)) {
        error_set(&q->failure, ERR_NUMERIC,
                  "the model computed NaN or infinity at position %d; the weights may be damaged, or may "
                  "need --precision exact",
                  position);
        return end_with(q, JOB_FAILED);
    }
    struct token_report report = {.in_prompt = position + 1 < job->n_prompt};
    if (!report.in_prompt && job->max_tokens == 0)
        return end_with(q, JOB_OUT_OF_TOKENS);
    float *adjusted = memcpy(e->logits, logits, e->vocab_size * sizeof *logits);
    if (job->forbid && !report.in_prompt)
        job->forbid(job, adjusted);
    report.token.id =
        report.in_prompt ? job->prompt[position + 1] : sampler_choose(&q->sampler, adjusted, e->candidates);
    if (report.in_prompt || job->wants_logprobs) {
        const double normalizer = logits_normalizer(logits, e->vocab_size);
        report.token.value = (float)(logits[report.token.id] - normalizer);
        report.n_top = MIN(job->n_top, e->vocab_size);
        logits_top(report.top, report.n_top, logits, e->vocab_size);
        for (int i = 0; i < report.n_top; i++)
            report.top[i].value = (float)(report.top[i].value - normalizer);
    }
    if (!job->take_token(job, &report))
        return end_with(q, JOB_STOPPED);
    if (report.in_prompt)
        return true;
    id_list_add(&q->ids, report.token.id);
    return (int)q->ids.count < job->n_prompt + job->max_tokens || end_with(q, JOB_OUT_OF_TOKENS);
}

static bool advance(struct engine *e, struct sequence *q)
{
    if (q->job->cancelled)
        return end_with(q, JOB_CANCELLED);
    const bool scoring = q->job->scores_prompt;
    const int left = (int)q->ids.count - q->n_computed;
    const int n_rows = MIN(left, scoring ? e->step->limits.n_outputs : e->step->limits.n_rows);
    const int n_outputs = scoring ? n_rows : n_rows == left;
    step_clear(e->step);
    step_add(e->step, (struct step_part){q->ids.ids + q->n_computed, n_rows, q->n_computed, n_outputs,
                                         e->pages, q->n_computed ? 0 : NO_SLOT, 0});
    struct fence fence;
    float *logits = e->logits + e->vocab_size;
    runner_submit(e->runner, e->step, logits, &fence);
    if (!runner_collect(e->runner, &fence, &q->failure))
        return end_with(q, JOB_FAILED);
    q->n_computed += n_rows;
    if (q->n_computed <= q->job->n_prompt)
        q->job->progress(q->job, q->n_computed);
    for (int i = 0; i < n_outputs; i++)
        if (!take_logits(e, q, q->n_computed - n_outputs + i, logits + (size_t)i * e->vocab_size))
            return false;
    return true;
}

static struct job *next_job(struct engine *e)
{
    pthread_mutex_lock(&e->lock);
    while (!e->first && !e->closing)
        pthread_cond_wait(&e->wake, &e->lock);
    struct job *job = e->first;
    if (job && !(e->first = job->next))
        e->last = &e->first;
    pthread_mutex_unlock(&e->lock);
    return job;
}

static void *run_jobs(void *argument)
{
    struct engine *e = argument;
    for (struct job *job; (job = next_job(e));) {
        struct sequence q = {.job = job};
        id_list_extend(&q.ids, job->prompt, (size_t)job->n_prompt);
        sampler_init(&q.sampler, job->sampling, e->vocab_size, job->prompt, (size_t)job->n_prompt);
        if (job->start)
            job->start(job, 0);
        while (advance(e, &q)) {
        }
        sampler_free(&q.sampler);
        id_list_free(&q.ids);
        job->finish(job, q.end, q.end == JOB_FAILED ? &q.failure : NULL);
    }
    return NULL;
}

struct engine *engine_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct engine_options options, struct error *err)
{
    (void)options;
    struct runner *runner = runner_open(m, device, budget, err);
    if (!runner)
        return NULL;
    struct engine *e = xcalloc(1, sizeof *e);
    *e = (struct engine){
        .runner = runner, .step = step_new(budget->step), .vocab_size = m->vocab_size, .last = &e->first};
    e->pages = xcalloc((size_t)budget->n_pages, sizeof *e->pages);
    for (int i = 0; i < budget->n_pages; i++)
        e->pages[i] = i;
    e->logits = xcalloc(((size_t)budget->step.n_outputs + 1) * m->vocab_size, sizeof *e->logits);
    e->candidates = xcalloc((size_t)m->vocab_size, sizeof *e->candidates);
    pthread_mutex_init(&e->lock, NULL);
    pthread_cond_init(&e->wake, NULL);
    const int failure = pthread_create(&e->thread, NULL, run_jobs, e);
    if (!failure)
        return e;
    error_set(err, ERR_IO, "cannot start the engine's thread: %s", strerror(failure));
    e->closing = true;
    engine_close(e);
    return NULL;
}

void engine_close(struct engine *e)
{
    if (!e)
        return;
    pthread_mutex_lock(&e->lock);
    const bool running = !e->closing;
    e->closing = true;
    pthread_cond_signal(&e->wake);
    pthread_mutex_unlock(&e->lock);
    if (running)
        pthread_join(e->thread, NULL);
    pthread_cond_destroy(&e->wake);
    pthread_mutex_destroy(&e->lock);
    runner_close(e->runner);
    free(e->candidates);
    free(e->logits);
    free(e->pages);
    free(e->step);
    free(e);
}

bool engine_submit(struct engine *e, struct job *const *jobs, size_t n_jobs, struct error *err)
{
    (void)err;
    pthread_mutex_lock(&e->lock);
    for (size_t i = 0; i < n_jobs; i++) {
        jobs[i]->next = NULL;
        *e->last = jobs[i];
        e->last = &jobs[i]->next;
    }
    pthread_cond_signal(&e->wake);
    pthread_mutex_unlock(&e->lock);
    return true;
}

void engine_cancel(struct engine *e, struct job *job)
{
    (void)e;
    job->cancelled = true;
}

struct engine_stats engine_stats(struct engine *e)
{
    (void)e;
    return (struct engine_stats){0};
}
