/* The server's life: loading, draining, and failing. */
#include <malloc.h>
#include <math.h>
#include <pthread.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "protocol/responses/store.h"
#include "server/footprint.h"
#include "server/handover/dispatch.h"
#include "server/handover/pickup.h"
#include "server/relay.h"
#include "server/routes.h"
#include "server/tracing.h"

enum {
    USUAL_REQUEST_BYTES = 256 << 20,
    MAPPED_BLOCK_BYTES = 256 << 10, /* larger blocks go back to the system when they are freed */
};

static const double END_CHECK_S = 0.02;
static const double FAILURE_SHOWN_S = 1; /* so that a probe or a client can learn the cause */
static const double LAST_WORDS_S = 2;    /* for the errors of cut replies to be read */

struct loader {
    struct server *server;
    const char *model;
    struct service_options options;
    pthread_t thread;
    struct alarm *done;
    bool is_running;
    struct service *service; /* NULL after a failure */
    struct error err;
};

struct service_options server_service_options(const struct server_options *o)
{
    /* Enough for the largest body and as many usual ones as are likely. */
    const uint64_t wanted_bytes = footprint_of_text(o->http.max_body_bytes) / 4 * 5;
    struct service_options s = o->service;
    s.engine.hands_over = o->handover.role != HANDOVER_NONE;
    s.caller_bytes = STORE_BYTES;
    s.seat_bytes = o->handover.role == HANDOVER_DECODE ? PICKUP_BYTES : 0;
    s.requests = (struct request_wish){o->request_bytes, MAX(wanted_bytes, USUAL_REQUEST_BYTES)};
    return s;
}

/* Until the model has been planned. */
static uint64_t request_memory(const struct server_options *o)
{
    const bool is_limited = o->service.memory_bytes && o->service.device.kind == DEVICE_CPU;
    return request_share(server_service_options(o).requests,
                         is_limited ? o->service.memory_bytes : service_spare_memory(&o->service));
}

static void *load(void *context)
{
    struct loader *l = context;
    l->service = service_open(l->model, &l->options, &l->err);
    if (l->service && !service_start(l->service, &l->err)) {
        service_close(l->service);
        l->service = NULL;
    }
    alarm_ring(l->done);
    return NULL;
}

static void log_capacity(const struct server *s)
{
    const struct budget *b = &s->service->budget;
    const struct capacity c = capacity_of(b);
    const bool has_ranks = layout_ranks(&b->layout) > 1;
    if (has_ranks)
        log_note("%d ranks, as %s", layout_ranks(&b->layout), layout_flags(&b->layout).text);
    log_note("a context of %d tokens, %lld tokens of cache, %d sequences at once", b->context_tokens,
             (long long)c.cache_tokens, c.n_sequences);
    if (b->slot_bytes)
        log_note("%d snapshots of recurrent state, %s each", c.n_slots - c.n_sequences,
                 format_bytes(b->slot_bytes).text);
    log_note(s->service->device->memory_bytes
                 ? "%s of the device's memory at most%s, and %s of the host's for requests"
                 : "%s of memory at most%s, of which %s for requests",
             format_bytes(s->service->memory_bytes).text, has_ranks ? " for each rank" : "",
             format_bytes(s->memory.limit_bytes).text);
}

static bool take_role(struct server *s, struct error *err)
{
    const struct handover_options *o = &s->options->handover;
    if (o->role == HANDOVER_NONE)
        return true;
    s->handover = handover_new(o, s->service);
    if (o->role == HANDOVER_DECODE)
        return (s->peers = peers_open(s->handover, err)) != NULL;
    s->ledger = xcalloc(1, sizeof *s->ledger);
    draw_random(s->ledger->challenge.run, sizeof s->ledger->challenge.run);
    return true;
}

const char *why_not_ready(const struct server *s)
{
    return s->phase == PHASE_LOADING    ? "the model is still loading; try again soon"
           : s->phase == PHASE_DRAINING ? "the server is shutting down"
           : s->phase == PHASE_FAILED   ? s->failure.message
                                        : NULL;
}

static void cut_calls(struct server *s, const char *why)
{
    relays_cut(s, why);
    dispatches_cut(s, why);
}

static bool has_calls(const struct server *s)
{
    return !LIST_EMPTY(&s->relays) || !LIST_EMPTY(&s->dispatches) || s->tracing;
}

/* Once the cause is in `failure`. */
static void fail(struct server *s)
{
    log_error("%s", s->failure.message);
    s->phase = PHASE_FAILED;
    s->rank_has_failed = true;
    s->deadline_s = clock_seconds() + FAILURE_SHOWN_S;
    cut_calls(s, s->failure.message);
    alarm_ring(s->end_check);
}

static void on_rank_failure(void *context)
{
    struct server *s = context;
    s->rank_has_failed = true;
    alarm_ring(s->failure_bell);
}

/* During loading the cause comes with the loader's failure, which soon follows. */
void notice_failure(struct server *s)
{
    if (s->service && s->phase != PHASE_FAILED && !engine_is_sound(s->service->engine, &s->failure))
        fail(s);
}

static void on_failure_bell(void *server)
{
    notice_failure(server);
}

static void on_loaded(void *context)
{
    struct loader *l = context;
    struct server *s = l->server;
    pthread_join(l->thread, NULL);
    l->is_running = false;
    s->service = l->service;
    if (!s->service && s->rank_has_failed) {
        s->failure = l->err;
        fail(s);
        return;
    }
    if (!s->service || !take_role(s, &l->err)) {
        io_loop_stop(s->loop);
        return;
    }
    notice_failure(s);
    if (s->phase == PHASE_FAILED)
        return;
    s->memory.limit_bytes = s->service->request_bytes;
    fetch_offer(s->service, &s->options->fetch);
    s->phase = PHASE_READY;
    log_capacity(s);
    s->options->on_ready(http_server_url(s->http), s->service);
}

static void check_end(void *context)
{
    struct server *s = context;
    tracing_stop(s);
    const double overdue_s = clock_seconds() - s->deadline_s;
    if (s->phase == PHASE_DRAINING && overdue_s >= 0)
        cut_calls(s, "the server is shutting down, and the time to finish ran out; send the request again");
    const bool is_quiet = !has_calls(s) && http_server_is_quiet(s->http);
    const bool is_over = s->phase == PHASE_FAILED ? overdue_s > (is_quiet ? 0 : LAST_WORDS_S)
                                                  : is_quiet || (!has_calls(s) && overdue_s > LAST_WORDS_S);
    if (is_over)
        io_loop_stop(s->loop);
    else
        alarm_set(s->end_check, END_CHECK_S);
}

/* mpirun sends SIGTERM to the ranks that outlive one, which must not pass for an orderly stop. */
static void on_signal(void *context)
{
    struct server *s = context;
    notice_failure(s);
    if (s->rank_has_failed)
        return;
    if (s->phase == PHASE_LOADING) {
        io_loop_stop(s->loop);
    } else if (s->phase == PHASE_READY) {
        log_note("draining for up to %g s; a second signal ends the replies now", s->options->drain_s);
        s->phase = PHASE_DRAINING;
        s->deadline_s = clock_seconds() + s->options->drain_s;
        alarm_ring(s->end_check);
    } else {
        s->deadline_s = fmin(s->deadline_s, clock_seconds());
    }
}

static bool load_and_serve(struct server *s, bool *still_loading, struct error *err)
{
    struct loader *l = xmalloc(sizeof *l);
    *l = (struct loader){.server = s,
                         .model = s->options->model,
                         .options = server_service_options(s->options),
                         .done = alarm_new(s->loop, on_loaded, l)};
    l->options.engine.on_failure = on_rank_failure;
    l->options.engine.context = s;
    l->is_running = pthread_create(&l->thread, NULL, load, l) == 0;
    if (l->is_running)
        io_loop_run(s->loop);
    else
        error_set(&l->err, ERR_IO, "cannot start a thread");
    if ((*still_loading = l->is_running))
        return true; /* NOLINT(clang-analyzer-unix.Malloc): the thread still uses it */

    const bool has_loaded = s->phase != PHASE_LOADING;
    if (!has_loaded)
        *err = l->err;
    if (!has_loaded && err->code == ERR_NO_ROOM && s->options->request_bytes > LEAST_REQUEST_BYTES)
        error_set(err, ERR_NO_ROOM, "%s. Requests are given %s, which --request-memory can lower",
                  l->err.message, format_bytes(s->options->request_bytes).text);
    alarm_free(l->done);
    free(l);
    return has_loaded;
}

/* A rank may fail until the service has closed, so its bell goes last. */
static void close_all(struct server *s)
{
    http_server_close(s->http);
    if (s->phase != PHASE_FAILED)
        io_loop_release_signals(
            s->loop); /* so a further one ends the process, should the cache be slow to save */
    peers_close(s->peers);
    service_close(s->service);
    handover_free(s->handover);
    free(s->ledger);
    tallies_free(&s->statistics.tallies);
    alarm_free(s->end_check);
    alarm_free(s->failure_bell);
    if (!s->rank_has_failed) /* or else it stays, so that no signal can change the exit status */
        io_loop_free(s->loop);
}

bool server_run(const struct server_options *options, bool *has_threads, struct error *err)
{
    *has_threads = false;
    /* Left to itself, glibc raises this limit to 32 MB, and each thread's arena keeps the pixels that it
     * freed. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
    struct io_loop *loop = io_loop_new(err);
    if (!loop)
        return false;
    struct server *s = xmalloc(sizeof *s);
    *s = (struct server){.options = options,
                         .loop = loop,
                         .memory.limit_bytes = request_memory(options),
                         .end_check = alarm_new(loop, check_end, s),
                         .failure_bell = alarm_new(loop, on_failure_bell, s)};
    io_loop_catch_signals(loop, on_signal, s);
    s->http = http_server_open(loop, &options->http, &s->memory, routes_handlers(s), err);
    if (s->http)
        log_note("listening on %s", http_server_url(s->http));
    bool ok = s->http && load_and_serve(s, has_threads, err);
    if (*has_threads)
        log_note("stopped while loading");
    notice_failure(s);
    *has_threads |= has_calls(s);
    if (!*has_threads)
        close_all(s);
    if (ok && s->rank_has_failed)
        ok = error_set(err, ERR_IO, "the server has stopped, since a rank failed");
    if (!*has_threads)
        free(s);
    return ok; /* NOLINT(clang-analyzer-unix.Malloc): any threads that are left still use it */
}
