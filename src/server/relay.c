#include "server/relay.h"

#include <malloc.h>
#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/fleet_wire.h"
#include "server/footprint.h"
#include "server/handover/pickup.h"
#include "server/prefill_progress.h"

enum {
    EVENTS_PER_TURN = 256, /* and then other calls get theirs */
    LARGE_FOOTPRINT_BYTES = 16 << 20,
    BACKLOG_SHARE = 32, /* one stream's unsent bytes may fill one part in so many of the requests' memory */
    MAX_BACKLOG_BYTES = 8 << 20,
};

static const double BACKLOG_GRACE_S = 2; /* one event may be larger than the limit */
static const double COMMENT_INTERVAL_S = 1;

struct relay {
    LIST_ENTRY(relay) link;
    struct visit visit; /* its call is NULL once it has ended */
    const struct endpoint *endpoint;
    struct alarm *alarm;
    int peer;        /* as peers_choose gave it, or NO_PEER */
    const char *cut; /* why the reply must end now */

    /* The opener owns these until it sets `is_open`. */
    pthread_t opener;
    atomic_bool is_open, is_unwanted;
    struct body_footprint footprint;
    struct file_usage files;
    struct exchange *exchange;
    struct pickups *pickups; /* on a decode server */
    struct generation *generation;
    struct error refusal;

    bool has_begun, wants_figures;
    double first_token_s; /* when it came, or 0 */
    bool has_lost_rank;   /* so it ends as a cut reply does, whether the engine or the server heard first */
    struct choice {
        bool is_first; /* of those that share a prompt */
        int n_prompt_done;
        double token_s;
    } * choices;
    struct prefill_progress progress;
    double wrote_s, kept_up_s;
};

static void wake(void *alarm)
{
    alarm_ring(alarm);
}

/* The first refusal stands. */
static bool hold_footprint(struct relay *r, struct error *err)
{
    if (!r->refusal.code &&
        http_call_hold(r->visit.call, footprint_with_files(&r->footprint, &r->files), &r->refusal))
        return true;
    *err = r->refusal;
    return false;
}

static bool allow_files(void *context, const struct file_usage *files, struct error *err)
{
    struct relay *r = context;
    r->files = *files;
    return hold_footprint(r, err);
}

static bool allow_json(void *context, const char *json, size_t length, struct error *err)
{
    struct relay *r = context;
    footprint_add_json(&r->footprint, json, length);
    return hold_footprint(r, err);
}

static bool allow_reply(void *context, uint64_t length, struct error *err)
{
    struct relay *r = context;
    r->footprint.size_bytes += footprint_of_reply(length);
    return hold_footprint(r, err);
}

static void *open_exchange(void *context)
{
    struct relay *r = context;
    const struct server *s = r->visit.server;
    struct http_call *call = r->visit.call;
    size_t length;
    char *body = http_call_take_body(call, &length);
    r->footprint = footprint_of_body(body, length, s->service->tokenizer);
    if (http_call_hold(call, r->footprint.size_bytes, &r->refusal))
        r->exchange = r->endpoint->open(
            &(struct exchange_input){.service = s->service,
                                     .model_name = s->options->model_name,
                                     .request_id = http_call_id(call),
                                     .path_rest = http_call_path(call) + strlen(r->endpoint->path),
                                     .dialect = r->visit.dialect,
                                     .body = body,
                                     .length = length,
                                     .meter = {allow_files, allow_json, allow_reply, r}});
    free(body);
    if (r->exchange && r->refusal.code) { /* it is the server that refuses, with a status of its own */
        r->endpoint->close(r->exchange);
        r->exchange = NULL;
    }
    if (r->footprint.size_bytes > LARGE_FOOTPRINT_BYTES)
        malloc_trim(0); /* or this thread's arena would keep what the next request is counted for again */

    struct exchange *x = r->exchange;
    if (x && x->n_requests && r->peer != NO_PEER)
        r->pickups = pickups_attach(s->handover, s->peers, r->peer, x->requests, x->n_requests, r->alarm);
    if (x && x->n_requests && !r->is_unwanted && http_call_hold(call, footprint_of_exchange(x), &r->refusal))
        r->generation = generation_start(s->service, x->requests, x->n_requests, wake, r->alarm, &r->refusal);
    r->is_open = true;
    alarm_ring(r->alarm);
    return NULL;
}

static void write_stream(struct relay *r)
{
    struct buffer *out = &r->exchange->out;
    if (!out->length)
        return;
    http_call_write(r->visit.call, out->data, out->length);
    buffer_truncate(out, 0);
    r->wrote_s = clock_seconds();
}

static void start_stream(struct relay *r)
{
    http_call_stream(r->visit.call, 200, "text/event-stream; charset=utf-8");
    r->wrote_s = r->kept_up_s = clock_seconds();
    write_stream(r);
}

/* For a gateway. In a stream they go ahead of the events that have not been written yet. */
static void give_figures(struct relay *r, int status)
{
    if (!r->wants_figures)
        return;
    const struct usage *u = &r->visit.usage;
    const double now_s = clock_seconds(), first_s = r->first_token_s > 0 ? r->first_token_s : now_s;
    const struct figures_text figures =
        figures_format(&(struct figures){status, u->prompt_tokens, u->cached_tokens, u->completion_tokens,
                                         first_s - http_call_started_s(r->visit.call), now_s - first_s});
    if (r->exchange->streamed) {
        char *comment = xasprintf(FIGURES_COMMENT "%s\n\n", figures.text);
        http_call_write(r->visit.call, comment, strlen(comment));
        free(comment);
    } else if (status) {
        http_call_add_header(r->visit.call, FIGURES_HEADER, figures.text);
    }
}

static void end_call(struct relay *r)
{
    const struct exchange *x = r->exchange;
    r->visit.handover = pickups_outcome(r->pickups);
    if (r->generation)
        give_figures(r, x->status);
    if (x->streamed) {
        write_stream(r);
        visit_end_stream(&r->visit, x->status);
    } else {
        visit_reply(&r->visit, x->status, "application/json", x->out.data, x->out.length);
    }
    r->visit.call = NULL;
}

static void list_choices(struct relay *r)
{
    const struct exchange *x = r->exchange;
    size_t n_choices = 0;
    for (size_t i = 0; i < x->n_requests; i++)
        n_choices += (size_t)x->requests[i].n_choices;
    r->choices = xcalloc(n_choices, sizeof *r->choices);
    for (size_t i = 0, first = 0; i < x->n_requests; first += (size_t)x->requests[i++].n_choices) {
        r->choices[first].is_first = true;
        r->progress.n_total += (int64_t)x->requests[i].prompt.count;
    }
}

static void begin(struct relay *r)
{
    pthread_join(r->opener, NULL);
    r->has_begun = true;
    const struct exchange *x = r->exchange;
    if (!x || (x->n_requests && !r->generation)) {
        const enum error_code code = r->refusal.code;
        const int status = code == ERR_BUSY ? 429 : code == ERR_NO_ROOM ? 413 : 503;
        visit_refuse(&r->visit, status, !code && r->cut ? r->cut : r->refusal.message);
        r->visit.call = NULL;
        return;
    }
    if (x->streamed)
        start_stream(r);
    if (r->generation)
        list_choices(r);
    else
        end_call(r);
}

static void measure(struct relay *r, const struct event *event)
{
    struct statistics *statistics = &r->visit.server->statistics;
    struct choice *choice = &r->choices[event->choice];
    if (event->kind == EVENT_START && choice->is_first) {
        r->visit.usage.prompt_tokens += event->usage.prompt_tokens;
        r->visit.usage.cached_tokens += event->usage.cached_tokens;
        choice->n_prompt_done = event->usage.cached_tokens;
        prefill_start(&r->progress, event->usage.cached_tokens, event->time_s);
    }
    /* A prompt that was pre-empted may go over some of its tokens again. */
    if (event->kind == EVENT_PROGRESS && choice->is_first && event->n_prompt_done > choice->n_prompt_done) {
        r->progress.n_done += event->n_prompt_done - choice->n_prompt_done;
        choice->n_prompt_done = event->n_prompt_done;
        prefill_log(&r->progress, http_call_id(r->visit.call), event->time_s);
    }
    if (event->kind != EVENT_TOKEN || event->token.in_prompt)
        return;
    r->visit.usage.completion_tokens++;
    if (r->first_token_s == 0) {
        histogram_add(&statistics->first_token, event->time_s - http_call_started_s(r->visit.call));
        r->first_token_s = event->time_s;
        give_figures(r, 0);
    }
    if (choice->token_s > 0)
        histogram_add(&statistics->between_tokens, event->time_s - choice->token_s);
    choice->token_s = event->time_s;
}

static void take_events(struct relay *r)
{
    for (int i = 0; i < EVENTS_PER_TURN; i++) {
        struct event *event = generation_poll(r->generation);
        if (!event)
            return;
        if (event->kind == EVENT_END && event->reason == FINISH_FAILED) {
            notice_failure(r->visit.server);
            r->has_lost_rank = r->visit.server->phase == PHASE_FAILED;
        }
        if (r->visit.call && !r->has_lost_rank) {
            measure(r, event);
            r->endpoint->take(r->exchange, event);
            if (!http_call_grow(r->visit.call, footprint_of_event(r->exchange, event)))
                r->cut = "the reply outgrew --request-memory; stream it, or ask for less";
        }
        free(event);
    }
    alarm_ring(r->alarm);
}

/* Clients drop a comment before their timers see it, so it does not stand in for a keep-alive. */
static void write_progress(struct relay *r, double now_s)
{
    struct buffer comment = {0};
    prefill_comment(&r->progress, &comment, now_s,
                    MIN(COMMENT_INTERVAL_S, r->visit.server->options->keep_alive_s));
    if (comment.length)
        http_call_write(r->visit.call, comment.data, comment.length);
    buffer_free(&comment);
}

/* Sends what there is, breaks a silence, and gives up on a client that does not keep up. */
static void tend_stream(struct relay *r)
{
    const struct server *s = r->visit.server;
    const double now_s = clock_seconds(), keep_alive_s = s->options->keep_alive_s;
    if (http_call_backlog(r->visit.call) <= MIN(s->memory.limit_bytes / BACKLOG_SHARE, MAX_BACKLOG_BYTES))
        r->kept_up_s = now_s;
    else if (now_s - r->kept_up_s > BACKLOG_GRACE_S)
        r->cut = "the client did not read the stream as fast as it was made";
    if (!r->exchange->out.length && now_s >= r->wrote_s + keep_alive_s) {
        r->endpoint->keep_alive(r->exchange);
        r->wrote_s = now_s;
    }
    write_stream(r);
    write_progress(r, now_s);
    alarm_set(r->alarm, r->wrote_s + keep_alive_s - now_s);
}

static void tend_call(struct relay *r)
{
    if (generation_is_over(r->generation) && !r->has_lost_rank) {
        r->endpoint->finish(r->exchange, NULL);
        histogram_add(&r->visit.server->statistics.duration,
                      clock_seconds() - http_call_started_s(r->visit.call));
        end_call(r);
        return;
    }
    if (r->exchange->streamed)
        tend_stream(r);
    if (r->cut) {
        generation_cancel(r->generation);
        r->visit.remark = r->cut;
        r->endpoint->finish(r->exchange, r->cut);
        end_call(r);
    }
}

static void relay_free(struct relay *r)
{
    LIST_REMOVE(r, link);
    generation_free(r->generation);
    pickups_free(r->pickups);
    peers_release(r->visit.server->peers, r->peer);
    if (r->exchange)
        r->endpoint->close(r->exchange);
    alarm_free(r->alarm);
    free(r->choices);
    free(r);
}

/* The opener, the engine, the socket and the clock all ring the one alarm, and this does whatever is due. */
static void advance(void *context)
{
    struct relay *r = context;
    if (r->visit.call && http_call_is_abandoned(r->visit.call))
        r->cut = "the client left";
    r->is_unwanted = r->cut != NULL;
    if (!r->is_open)
        return;
    if (!r->has_begun)
        begin(r);
    if (r->generation)
        take_events(r);
    if (r->visit.call)
        tend_call(r);
    const bool has_settled = pickups_settle(r->pickups);
    if (has_settled && (!r->generation || generation_is_over(r->generation)))
        relay_free(r);
}

void relay_start(const struct visit *v, const struct endpoint *endpoint)
{
    int peer = NO_PEER;
    if (v->server->peers && !peers_choose(v->server->peers, http_call_header(v->call, PREFILL_HEADER),
                                          http_call_header(v->call, VOUCHER_HEADER), &peer)) {
        visit_refuse(v, 400, PREFILL_HEADER " must be one of the server's --prefill URLs");
        return;
    }
    struct relay *r = xcalloc(1, sizeof *r);
    r->peer = peer;
    r->wants_figures = http_call_header(v->call, FIGURES_HEADER) != NULL;
    r->visit = *v;
    r->endpoint = endpoint;
    r->alarm = alarm_new(v->server->loop, advance, r);
    LIST_INSERT_HEAD(&v->server->relays, r, link);
    http_call_watch(v->call, r->alarm);
    if (pthread_create(&r->opener, NULL, open_exchange, r) != 0) {
        visit_refuse(v, 503, "the server cannot start another thread now; try again soon");
        relay_free(r);
    }
}

void relays_cut(struct server *s, const char *why)
{
    for (struct relay *r = LIST_FIRST(&s->relays); r; r = LIST_NEXT(r, link)) {
        r->cut = why;
        alarm_ring(r->alarm);
    }
}
