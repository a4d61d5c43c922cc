#include "engine/engine.h"

#include <pthread.h>

#include "base/alloc.h"
#include "engine/disk/archive.h"
#include "engine/fingerprint.h"
#include "engine/groups.h"
#include "engine/profile/watch.h"

struct engine {
    const struct model *model;
    const struct device *device;
    struct budget budget;
    struct engine_options options;
    struct engine_identity identity;

    /* The engine's thread owns these. */
    struct group_services services;
    struct groups groups;
    struct trace_watch watch;
    uint64_t n_launched;

    pthread_t thread;
    bool has_thread;
    int most_jobs;

    /* The lock guards the rest. */
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool has_news, is_closing;
    struct sequence_list inbox;
    struct trace_job *new_trace;
    uint64_t n_requests;
    int n_jobs; /* submitted and not ended */
    struct engine_stats stats;
    struct rank_stats *lane_stats; /* the counts of each lane of each group */
};

static void wake_locked(struct engine *e)
{
    e->has_news = true;
    pthread_cond_signal(&e->woken);
}

void engine_wake(struct engine *e)
{
    pthread_mutex_lock(&e->lock);
    wake_locked(e);
    pthread_mutex_unlock(&e->lock);
}

static void wake(void *engine)
{
    engine_wake(engine);
}

static void on_failure(void *engine)
{
    struct engine *e = engine;
    if (e->options.on_failure)
        e->options.on_failure(e->options.context);
    engine_wake(e);
}

/* Returns false once the engine is closing. */
static bool take_news(struct engine *e, bool is_idle)
{
    struct sequence_list arrivals = TAILQ_HEAD_INITIALIZER(arrivals);
    pthread_mutex_lock(&e->lock);
    while (is_idle && !e->has_news)
        pthread_cond_wait(&e->woken, &e->lock);
    e->has_news = false;
    TAILQ_CONCAT(&arrivals, &e->inbox, link);
    if (e->new_trace)
        e->watch.job = e->new_trace;
    e->new_trace = NULL;
    const bool goes_on = !e->is_closing;
    pthread_mutex_unlock(&e->lock);
    for (struct sequence *q; (q = TAILQ_FIRST(&arrivals));) {
        TAILQ_REMOVE(&arrivals, q, link);
        groups_add(&e->groups, q);
    }
    return goes_on;
}

static void count_group(struct engine *e, const struct data_group *group, struct rank_stats *lanes)
{
    const struct scheduler *s = &group->scheduler;
    const struct engine_stats before = e->stats;
    scheduler_add_stats(s, &e->stats);
    e->stats.total_pictures += group->encoder.total_pictures;
    e->stats.total_picture_passes += group->encoder.total_passes;
    for (int lane = 0; lane < s->cache.pages.n_lanes; lane++)
        lanes[lane] = (struct rank_stats){.n_held_pages = s->cache.pages.lanes[lane].n_held,
                                          .n_cached_pages = s->cache.pages.lanes[lane].n_idle,
                                          .n_held_slots = e->stats.n_held_slots - before.n_held_slots,
                                          .n_cached_slots = e->stats.n_cached_slots - before.n_cached_slots,
                                          .n_running = s->stats.n_running};
    for (const struct sequence *q = TAILQ_FIRST(&s->ended); q; q = TAILQ_NEXT(q, link))
        e->n_jobs--;
}

/* The figures come first, so that whoever hears of an end finds it counted. Returns whether any job ended. */
static bool report(struct engine *e)
{
    struct groups *g = &e->groups;
    pthread_mutex_lock(&e->lock);
    e->stats = (struct engine_stats){.total_steps = g->total_steps};
    for (int i = 0; i < g->count; i++)
        count_group(e, &g->list[i], e->lane_stats + (size_t)i * e->budget.layout.cp);
    if (e->services.archive)
        archive_report(e->services.archive, &e->stats);
    pthread_mutex_unlock(&e->lock);
    bool any_ended = false;
    for (int i = 0; i < g->count; i++)
        for (struct sequence *q; (q = scheduler_take_ended(&g->list[i].scheduler)); any_ended = true)
            sequence_finish(q);
    if (any_ended)
        groups_balance(g);
    return any_ended;
}

/* Pictures and the disk have their turns while the first stage is free. Returns whether there may be more to
 * do at once; anything else will wake the engine. */
static bool take_turn(struct engine *e)
{
    struct groups *g = &e->groups;
    if (groups_land(g)) {
        report(e);
        groups_encode(g, true);
    }
    if (e->services.archive)
        archive_save(e->services.archive);
    const bool has_more = groups_plan(g);
    const bool any_ended = report(e); /* which may have freed a seat */
    trace_watch_turn(&e->watch, e->services.team, e->n_launched);
    if (pipeline_launch(&g->pipeline)) {
        e->n_launched++;
        return true;
    }
    if (e->services.archive)
        archive_save(e->services.archive);
    return (g->pipeline.n_flying == 0 && groups_encode(g, false)) || has_more || any_ended;
}

static void *run_steps(void *argument)
{
    struct engine *e = argument;
    for (bool is_idle = true; take_news(e, is_idle);)
        is_idle = !take_turn(e);
    return NULL;
}

uint64_t engine_own_bytes(struct engine_options options)
{
    return options.cache_dir ? archive_catalog_bytes(options.cache_dir_bytes) : 0;
}

static bool start(struct engine *e, struct model *m, struct error *err)
{
    const struct engine_options *o = &e->options;
    struct group_services *s = &e->services;
    const struct team_options team = {o->rank_timeout_s, o->chooses_threads, wake, on_failure, e};
    uint64_t weights = 0;
    if ((o->cache_dir && !(s->archive = archive_open(o, &e->budget, wake, e, err))) ||
        ((o->cache_dir || o->hands_over) && !weights_checksum(&m->weights, &weights, err)) ||
        !(s->team = team_open(m, e->device, &e->budget, team, err)) ||
        (m->vision && !(s->loader = loader_new(wake, e, err))))
        return false;
    e->identity = identity_take(m, e->device, &e->budget, weights);
    if (s->archive)
        s->fingerprint = fingerprint_of(&e->identity, e->device);
    groups_init(&e->groups, m, &e->budget, *s);
    report(e);
    const int failure = pthread_create(&e->thread, NULL, run_steps, e);
    e->has_thread = failure == 0;
    return e->has_thread || error_set(err, ERR_IO, "cannot start the engine's thread: %s", strerror(failure));
}

struct engine *engine_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct engine_options options, struct error *err)
{
    struct engine *e = xmalloc(sizeof *e);
    const int64_t n_seats = (int64_t)budget->step.n_sequences * budget->layout.dp;
    *e = (struct engine){.model = m,
                         .device = device,
                         .budget = *budget,
                         .options = options,
                         .most_jobs = (int)MIN(n_seats + options.max_waiting, INT32_MAX),
                         .lane_stats =
                             xcalloc((size_t)budget->layout.dp * budget->layout.cp, sizeof *e->lane_stats)};
    TAILQ_INIT(&e->inbox);
    pthread_mutex_init(&e->lock, NULL);
    pthread_cond_init(&e->woken, NULL);
    if (start(e, m, err))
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
    archive_close(e->services.archive);
    loader_free(e->services.loader);
    team_close(e->services.team);
    groups_free(&e->groups);
    pthread_cond_destroy(&e->woken);
    pthread_mutex_destroy(&e->lock);
    free(e->lane_stats);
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

void engine_trace(struct engine *e, struct trace_job *job)
{
    pthread_mutex_lock(&e->lock);
    e->new_trace = job;
    wake_locked(e);
    pthread_mutex_unlock(&e->lock);
}

struct engine_stats engine_stats(struct engine *e)
{
    pthread_mutex_lock(&e->lock);
    struct engine_stats stats = e->stats;
    stats.n_waiting = e->n_jobs - stats.n_running; /* the inbox too */
    pthread_mutex_unlock(&e->lock);
    return stats;
}

struct rank_stats engine_rank_stats(struct engine *e, int rank)
{
    const struct layout *l = &e->budget.layout;
    const struct place place = layout_place(l, rank);
    pthread_mutex_lock(&e->lock);
    struct rank_stats stats = e->lane_stats[place.data.index * l->cp + place.context.index];
    pthread_mutex_unlock(&e->lock);
    const struct rank_status status = team_status(e->services.team, rank);
    memcpy(stats.host, status.host, sizeof stats.host);
    stats.pid = status.pid;
    stats.stage = place.pipeline.index;
    stats.group = place.data.index;
    stats.memory_bytes = status.memory_bytes;
    const struct rank_report report = team_report(e->services.team, rank);
    stats.weight_bytes = report.weight_bytes;
    stats.streamed = report.streamed;
    stats.page_bytes = budget_page_bytes(e->model, e->device, &place);
    stats.slot_bytes = budget_slot_bytes(e->model, e->device, &place);
    stats.n_pages = e->budget.n_pages / l->cp;
    return stats;
}

bool engine_is_sound(struct engine *e, struct error *err)
{
    return team_is_sound(e->services.team, err);
}

const struct engine_identity *engine_identity(const struct engine *e)
{
    return &e->identity;
}
