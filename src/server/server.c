/* The server's life: loading, and draining. */
#include <malloc.h>
#include <math.h>
#include <pthread.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/units.h"
#include "protocol/responses/store.h"
#include "server/footprint.h"
#include "server/relay.h"
#include "server/routes.h"

enum {
    MEMORY_SHARE = 8, /* by default, requests get one part in so many */
    LEAST_REQUEST_BYTES = 16 << 20,
    USUAL_REQUEST_BYTES = 256 << 20,
    MAPPED_BLOCK_BYTES = 256 << 10, /* larger blocks go back to the system when they are freed */
};

static const double DRAIN_CHECK_S = 0.02;
static const double LAST_WORDS_S = 2; /* for the errors of cut replies to be read */

struct loader {
    struct server *server;
    const char *model;
    struct service_options options;
    uint64_t request_bytes, least_request_bytes;
    pthread_t thread;
    struct alarm *done;
    bool is_running;
    struct service *service; /* NULL after a failure */
    struct error err;
};

/* Enough for the largest body and as many usual ones as are likely, if the memory is there. */
static uint64_t request_memory(const struct server_options *o)
{
    if (o->request_bytes)
        return o->request_bytes;
    const uint64_t memory = o->service.memory_bytes ? o->service.memory_bytes : machine_spare_memory("");
    const uint64_t wanted = footprint_of_text(o->http.max_body_bytes) / 4 * 5;
    return MAX(LEAST_REQUEST_BYTES, MIN(MAX(wanted, USUAL_REQUEST_BYTES), memory / MEMORY_SHARE));
}

/* The default share for requests gives way to a model that would not fit beside it. */
static struct service *open_service(struct loader *l)
{
    for (;; l->request_bytes = MAX(l->request_bytes / 2, l->least_request_bytes)) {
        l->options.caller_bytes = l->request_bytes + STORE_BYTES;
        struct service *service = service_open(l->model, &l->options, &l->err);
        if (service || l->err.code != ERR_NO_ROOM || l->request_bytes == l->least_request_bytes)
            return service;
    }
}

static void *load(void *context)
{
    struct loader *l = context;
    l->service = open_service(l);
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
    log_note("a context of %d tokens, %lld tokens of cache, %d sequences at once", b->context_tokens,
             (long long)b->n_pages * PAGE_TOKENS, b->step.n_sequences);
    if (b->slot_bytes)
        log_note("%d snapshots of recurrent state, %s each", b->n_slots - b->step.n_sequences,
                 format_bytes(b->slot_bytes).text);
    log_note("%s of memory at most, of which %s for requests", format_bytes(s->service->memory_bytes).text,
             format_bytes(s->memory.limit_bytes).text);
}

static void on_loaded(void *context)
{
    struct loader *l = context;
    struct server *s = l->server;
    pthread_join(l->thread, NULL);
    l->is_running = false;
    if (!(s->service = l->service)) {
        io_loop_stop(s->loop);
        return;
    }
    s->memory.limit_bytes = l->request_bytes;
    fetch_offer(s->service, &s->options->fetch);
    s->phase = PHASE_READY;
    log_capacity(s);
    s->options->on_ready(http_server_url(s->http), s->service);
}

static void check_drain(void *context)
{
    struct server *s = context;
    const double overdue_s = clock_seconds() - s->deadline_s;
    if (overdue_s >= 0)
        relays_cut(s, "the server is shutting down, and the time to finish ran out; send the request again");
    if (LIST_EMPTY(&s->relays) && (http_server_is_quiet(s->http) || overdue_s > LAST_WORDS_S))
        io_loop_stop(s->loop);
    else
        alarm_set(s->drain_check, DRAIN_CHECK_S);
}

static void on_signal(void *context)
{
    struct server *s = context;
    if (s->phase == PHASE_LOADING) {
        io_loop_stop(s->loop);
    } else if (s->phase == PHASE_READY) {
        log_note("draining for up to %g s; a second signal ends the replies now", s->options->drain_s);
        s->phase = PHASE_DRAINING;
        s->deadline_s = clock_seconds() + s->options->drain_s;
        alarm_ring(s->drain_check);
    } else {
        s->deadline_s = fmin(s->deadline_s, clock_seconds());
    }
}

static bool load_and_serve(struct server *s, bool *still_loading, struct error *err)
{
    struct loader *l = xmalloc(sizeof *l);
    *l = (struct loader){.server = s,
                         .model = s->options->model,
                         .options = s->options->service,
                         .done = alarm_new(s->loop, on_loaded, l)};
    l->request_bytes = s->memory.limit_bytes;
    l->least_request_bytes = s->options->request_bytes ? l->request_bytes : LEAST_REQUEST_BYTES;
    l->is_running = pthread_create(&l->thread, NULL, load, l) == 0;
    if (l->is_running)
        io_loop_run(s->loop);
    else
        error_set(&l->err, ERR_IO, "cannot start a thread");
    if ((*still_loading = l->is_running))
        return true; /* NOLINT(clang-analyzer-unix.Malloc): the thread still uses it */

    if (!s->service)
        *err = l->err;
    if (!s->service && err->code == ERR_NO_ROOM && l->request_bytes > LEAST_REQUEST_BYTES)
        error_set(err, ERR_NO_ROOM, "%s. Requests are given %s, which --request-memory can lower",
                  l->err.message, format_bytes(l->request_bytes).text);
    alarm_free(l->done);
    free(l);
    return s->service != NULL;
}

bool server_run(const struct server_options *options, bool *still_loading, struct error *err)
{
    *still_loading = false;
    /* Left to itself, glibc raises this limit to 32 MB, and each thread's arena keeps the pixels that it
     * freed. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
    struct server s = {.options = options, .memory.limit_bytes = request_memory(options)};
    if (!(s.loop = io_loop_new(err)))
        return false;
    s.drain_check = alarm_new(s.loop, check_drain, &s);
    io_loop_catch_signals(s.loop, on_signal, &s);
    s.http = http_server_open(s.loop, &options->http, &s.memory, routes_handlers(&s), err);
    if (s.http)
        log_note("listening on %s", http_server_url(s.http));
    const bool ok = s.http && load_and_serve(&s, still_loading, err);
    if (*still_loading)
        return true;
    http_server_close(s.http);
    alarm_free(s.drain_check);
    io_loop_free(s.loop); /* so a further signal ends the process, should the cache be slow to save */
    service_close(s.service);
    statistics_free(&s.statistics);
    return ok;
}
