#include "request/generation.h"

#include <pthread.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "request/choice.h"

struct generation {
    struct engine *engine;
    struct job **jobs; /* one for each choice */
    size_t n_jobs, n_ends_taken;
    void (*wake)(void *context);
    void *context;

    pthread_mutex_t lock;
    pthread_cond_t posted;
    struct event *first, **last;
};

const char *finish_reason_name(enum finish_reason reason)
{
    static const char *const names[] = {"stop", "length", "tool_calls", "cancelled", "error"};
    return names[reason];
}

/* Once the lock is let go after the last end, the generation may be freed. So the waking is done under it. */
static void post(void *context, const struct event *fields, const char *text, size_t length)
{
    struct generation *g = context;
    struct event *event = xmalloc(sizeof *event + length + 1);
    *event = *fields;
    event->time_s = clock_seconds();
    event->length = length;
    memcpy(event->text, text, length);
    event->text[length] = 0;
    pthread_mutex_lock(&g->lock);
    *g->last = event;
    g->last = &event->next;
    pthread_cond_signal(&g->posted);
    if (g->wake && g->first == event)
        g->wake(g->context);
    pthread_mutex_unlock(&g->lock);
}

/* The first choice has the request's seed, and so is what the request would get alone. */
static void add_choices(struct generation *g, const struct service *s, const struct request *r)
{
    struct random seeds = {r->sampling.seed};
    g->jobs = xreallocarray(g->jobs, g->n_jobs + (size_t)r->n_choices, sizeof(struct job *));
    for (int i = 0; i < r->n_choices; i++, g->n_jobs++) {
        const uint64_t seed = i == 0 ? r->sampling.seed : random_bits(&seeds);
        g->jobs[g->n_jobs] = choice_new(s, r, (int)g->n_jobs, seed, post, g);
        g->jobs[g->n_jobs]->source = r->sources ? r->sources[i] : NULL;
        g->jobs[g->n_jobs]->sink = r->sink;
    }
}

struct generation *generation_start(const struct service *s, const struct request *requests,
                                    size_t n_requests, void (*wake)(void *context), void *context,
                                    struct error *err)
{
    struct generation *g = xmalloc(sizeof *g);
    *g = (struct generation){.engine = s->engine, .wake = wake, .context = context, .last = &g->first};
    pthread_mutex_init(&g->lock, NULL);
    pthread_cond_init(&g->posted, NULL);
    for (size_t i = 0; i < n_requests; i++)
        add_choices(g, s, &requests[i]);
    if (engine_submit(s->engine, g->jobs, g->n_jobs, err))
        return g;
    generation_free(g);
    return NULL;
}

static struct event *take(struct generation *g, bool wait)
{
    pthread_mutex_lock(&g->lock);
    while (wait && !g->first)
        pthread_cond_wait(&g->posted, &g->lock);
    struct event *event = g->first;
    if (event && !(g->first = event->next))
        g->last = &g->first;
    pthread_mutex_unlock(&g->lock);
    g->n_ends_taken += event && event->kind == EVENT_END;
    return event;
}

struct event *generation_next(struct generation *g)
{
    return take(g, true);
}

struct event *generation_poll(struct generation *g)
{
    return take(g, false);
}

bool generation_is_over(const struct generation *g)
{
    return g->n_ends_taken == g->n_jobs;
}

void generation_cancel(struct generation *g)
{
    for (size_t i = 0; i < g->n_jobs; i++)
        engine_cancel(g->engine, g->jobs[i]);
}

void generation_free(struct generation *g)
{
    if (!g)
        return;
    for (size_t i = 0; i < g->n_jobs; i++)
        choice_free(g->jobs[i]);
    free(g->jobs);
    pthread_cond_destroy(&g->posted);
    pthread_mutex_destroy(&g->lock);
    free(g);
}
