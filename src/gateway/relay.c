#include "gateway/relay.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "gateway/attempt.h"
#include "gateway/contact.h"
#include "gateway/health.h"

enum {
    MAX_TRIES = 8,
    MAX_RISKS = 2,            /* tries that the request itself may have made fail, or crash */
    INLINE_BYTES = 64 << 10,  /* a larger body is read on a thread of its own */
    BACKLOG_BYTES = 16 << 10, /* of a client, beyond which the worker is held back */
    HELD_BYTES = 256 << 10,   /* of a reply that is no stream, beyond which it is passed on as it comes */
};

static const double HELD_HEADERS_S =
    0.5; /* for a stream's first event, since a retry is possible until then */
static const double PATROL_S = 1, SETTLING_S = 0.02;

struct relay {
    LIST_ENTRY(relay) link;
    struct inquiry inquiry;
    struct alarm *alarm;
    const char *cut; /* why it must end now */

    /* The reader owns the gist and the body until it sets `is_read`. */
    pthread_t reader;
    bool has_reader;
    atomic_bool is_read;
    struct gist gist;
    struct errand errand;
    bool is_recalled;

    uint64_t tried[MAX_TRIES];
    const char *faults[MAX_TRIES]; /* of those that get a strike if another replica does better */
    int n_risks;
    struct attempt attempt;
    double head_s;  /* when the attempt's headers came, or 0 */
    bool has_begun; /* the client has been sent something */
    bool is_over;
};

static struct fleet *fleet_of(const struct relay *r)
{
    return &r->inquiry.core->shared.fleet;
}

/* The request. */

static void *read_body(void *context)
{
    struct relay *r = context;
    struct errand *e = &r->errand;
    if (http_call_body_length(r->inquiry.call) || strcmp(e->method, "POST") == 0) {
        e->body = http_call_take_body(r->inquiry.call, &e->length);
        r->gist = gist_of_body(e->body, e->length);
    }
    r->is_read = true;
    alarm_ring(r->alarm);
    return NULL;
}

/* Counts the body, while it is needed, and what is held of the reply. */
static bool hold_memory(struct relay *r)
{
    const size_t held_bytes = r->attempt.pending.length > BACKLOG_BYTES ? r->attempt.pending.capacity : 0;
    return http_call_hold(r->inquiry.call, (r->errand.body ? r->errand.length : 0) + held_bytes,
                          &(struct error){0});
}

/* A client that times out may send the same again before its hang-up has been noticed. */
static bool repeats_one_given_up(const struct relay *r)
{
    const struct errand *e = &r->errand;
    if (e->wish.recall.bond != BOND_HINT || e->wish.recall.memo.key != e->mark)
        return false;
    const struct relay *latest = LIST_FIRST(&r->inquiry.core->relays);
    while (latest && !(latest->attempt.upstream && latest->errand.mark == e->mark))
        latest = LIST_NEXT(latest, link);
    return latest && http_call_has_hung_up(latest->inquiry.call);
}

static void recall(struct relay *r)
{
    static const char stored[] = "/v1/responses/";
    const char *path = http_call_path(r->inquiry.call);
    struct gist *d = &r->gist;
    struct errand *e = &r->errand;
    if (!d->pin && strncmp(path, stored, strlen(stored)) == 0) {
        const char *id = path + strlen(stored);
        d->pin = gist_pin((struct span){id, id + strcspn(id, "/")});
    }
    if (!e->wish.generates)
        d->n_marks = 0;
    e->wish.recall = affinity_recall(&r->inquiry.core->affinity, d);
    e->wish.n_tokens = d->n_tokens + (d->is_addition ? e->wish.recall.memo.n_tokens : 0);
    e->mark = d->n_marks ? d->marks[d->n_marks - 1] : 0;
    if (repeats_one_given_up(r))
        e->wish.recall.bond = BOND_TURN;
    r->is_recalled = true;
    gist_free(d);
    hold_memory(r);
}

static bool place(struct relay *r, struct ticket *t, double now_s)
{
    struct core *c = r->inquiry.core;
    return balancer_place(&c->balancer, fleet_of(r), &r->errand.wish, now_s, t);
}

static void start_attempt(struct relay *r, const struct ticket *t)
{
    struct core *c = r->inquiry.core;
    if (r->errand.wish.n_tried)
        c->statistics.n_retries++;
    else if (r->errand.wish.generates)
        c->statistics.placements[t->placement]++;
    r->tried[r->errand.wish.n_tried++] = t->replica->id;
    r->head_s = 0;
    attempt_open(&r->attempt, c, &r->errand, t, r->alarm);
}

static void refuse(struct relay *r, int status, const char *message)
{
    inquiry_refuse(&r->inquiry, status, message);
    r->is_over = true;
}

/* As when a reload has replaced all workers: one has yet to be checked, or its version to be given a share.
 */
static bool expects_replica(const struct relay *r, double now_s)
{
    const struct fleet *f = fleet_of(r);
    if (now_s - http_call_started_s(r->inquiry.call) > r->inquiry.core->config.settings.health_timeout_s)
        return false;
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *w = f->replicas[i];
        if ((w->state == REPLICA_STARTING && !w->was_checked) ||
            (w->state == REPLICA_READY && now_s - w->since_s < 3 * GATEWAY_TICK_S))
            return true;
    }
    return false;
}

static void start_first_attempt(struct relay *r, double now_s)
{
    struct core *c = r->inquiry.core;
    struct ticket t;
    if (!c->shared.has_settled) {
        alarm_set(r->alarm, SETTLING_S);
        return;
    }
    if (!r->is_recalled)
        recall(r);
    if (place(r, &t, now_s)) {
        start_attempt(r, &t);
    } else if (expects_replica(r, now_s)) {
        alarm_set(r->alarm, SETTLING_S);
    } else {
        c->shared.n_unplaced++;
        refuse(r, 503, "no worker is ready; try again soon");
    }
}

/* Ends. */

/* Closes the attempt, and returns its line for the log, which the caller frees. */
static char *close_attempt(struct relay *r, enum blame blame, const char *why, double now_s)
{
    const enum placement placement = r->attempt.ticket.placement;
    const struct request_outcome o = attempt_close(&r->attempt, blame, now_s);
    struct buffer line = {0};
    buffer_printf(&line, "worker=%s version=%s", o.replica->url, o.replica->version);
    if (o.prefill)
        buffer_printf(&line, " prefill=%s", o.prefill->url);
    if (r->errand.wish.generates)
        buffer_printf(&line, " conversation=%s", placement_names[placement]);
    if (o.is_exact)
        buffer_printf(&line, " prompt=%" PRId64 " cached=%" PRId64 " generated=%" PRId64, o.prompt_tokens,
                      o.cached_tokens, o.generated_tokens);
    if (r->errand.wish.n_tried > 1)
        buffer_printf(&line, " tries=%zu", r->errand.wish.n_tried);
    if (why)
        buffer_printf(&line, " (%s)", why);
    r->inquiry.remark = line.data;
    return line.data;
}

static void send_bytes(struct relay *r, struct buffer *bytes)
{
    http_call_write(r->inquiry.call, bytes->data, bytes->length);
    buffer_free(bytes);
}

/* Ends the call with an error, in the way that is still open. */
static void break_off(struct relay *r, enum blame blame, int status, const char *message, double now_s)
{
    struct buffer events = {0};
    const bool takes_events = r->has_begun && r->attempt.is_stream;
    if (takes_events) {
        reply_add_error(&r->attempt.reply, &events, r->inquiry.dialect, status, message,
                        http_call_id(r->inquiry.call));
        send_bytes(r, &events);
    }
    char *line = r->attempt.upstream ? close_attempt(r, blame, message, now_s) : NULL;
    r->inquiry.core->statistics.n_cut += r->has_begun && status != STATUS_CLIENT_LEFT;
    if (takes_events)
        inquiry_end_stream(&r->inquiry, status);
    else if (r->has_begun || status == STATUS_CLIENT_LEFT)
        inquiry_drop(&r->inquiry, status);
    else
        inquiry_refuse(&r->inquiry, status, message);
    r->is_over = true;
    free(line);
}

/* That one replica served the request shows that the others' failures were their own. */
static void judge_replicas(struct relay *r, enum blame blame, double now_s)
{
    struct replica *last = r->attempt.ticket.replica;
    if (blame == BLAME_LOAD)
        health_note_full(last, now_s);
    if (blame == BLAME_WORKER && r->attempt.reply.has_error)
        health_strike(fleet_of(r), last, "its stream ended in an error", now_s);
    if (blame != BLAME_NONE || !r->errand.wish.generates)
        return;
    health_clear_strikes(last);
    for (size_t i = 0; i + 1 < r->errand.wish.n_tried; i++) {
        struct replica *failed = fleet_get(fleet_of(r), r->tried[i]);
        if (failed && r->faults[i])
            health_strike(fleet_of(r), failed, r->faults[i], now_s);
    }
}

static const char *content_type(const struct upstream *u)
{
    const char *type = headers_find(&u->headers, "Content-Type");
    return type ? type : "application/octet-stream";
}

static void give_headers(struct relay *r)
{
    const struct attempt *a = &r->attempt;
    if (a->upstream->status == 429 || a->upstream->status == 503)
        http_call_add_header(r->inquiry.call, "Retry-After", "1"); /* unless the worker has its own */
    contact_give_headers(a->upstream, a->ticket.replica, r->inquiry.call);
}

/* The worker's reply has been passed on, or lies whole in `pending`. */
static void complete(struct relay *r, double now_s)
{
    struct attempt *a = &r->attempt;
    const enum blame blame = attempt_blame(a);
    const int status = !a->reply.has_error     ? a->upstream->status
                       : blame == BLAME_WORKER ? 502
                                               : a->reply.figures.status;
    const bool has_body = status != 204 && status != 304;
    char *type = xstrdup(content_type(a->upstream));
    const char *declared = headers_find(&a->upstream->headers, "Content-Length");
    const bool is_head = strcmp(r->errand.method, "HEAD") == 0;
    struct buffer body = a->pending;
    const size_t length = !has_body ? 0 : is_head && declared ? strtoull(declared, NULL, 10) : body.length;
    a->pending = (struct buffer){0};
    if (!r->has_begun)
        give_headers(r);
    judge_replicas(r, blame, now_s);
    char *line = close_attempt(r, blame, NULL, now_s);
    if (r->has_begun)
        inquiry_end_stream(&r->inquiry, status);
    else
        inquiry_reply(&r->inquiry, status, has_body ? type : NULL, body.data, length);
    r->is_over = true;
    buffer_free(&body);
    free(type);
    free(line);
}

/* Moves to another replica, if that is allowed and there is one. A stored response is on this one alone. */
static bool retry(struct relay *r, const char *fault, bool is_risk, double now_s)
{
    const struct wish *w = &r->errand.wish;
    struct ticket t;
    if (r->has_begun || w->n_tried == MAX_TRIES || (r->n_risks += is_risk) >= MAX_RISKS ||
        (w->recall.bond == BOND_PIN && r->attempt.upstream->state != UPSTREAM_UNREACHED) ||
        !place(r, &t, now_s))
        return false;
    r->faults[w->n_tried - 1] = fault;
    attempt_close(&r->attempt, BLAME_WORKER, now_s);
    start_attempt(r, &t);
    return true;
}

/* The worker gave no reply, or only a part of one. */
static void fail(struct relay *r, const char *why, double now_s)
{
    struct replica *replica = r->attempt.ticket.replica;
    const enum upstream_state state = r->attempt.upstream->state;
    if (state == UPSTREAM_NO_SOCKET) {
        break_off(r, BLAME_LOAD, 503, "the gateway is out of descriptors; see `ulimit -n`", now_s);
        return;
    }
    const bool was_reached = state != UPSTREAM_UNREACHED;
    replica->check_at_s = 0;
    if (!was_reached)
        health_fail(fleet_of(r), replica, why, now_s);
    else if (r->has_begun)
        health_strike(fleet_of(r), replica, why, now_s);
    if (retry(r, was_reached ? why : NULL, was_reached, now_s))
        return;
    char *message = xasprintf("the worker failed%s: %s; send the request again",
                              r->has_begun ? " in the middle of its reply" : "", why);
    break_off(r, BLAME_WORKER, was_reached ? 502 : 503, message, now_s);
    free(message);
}

/* The reply. */

/* Returns whether the reply is to be passed on. */
static bool take_head(struct relay *r, double now_s)
{
    struct attempt *a = &r->attempt;
    const int status = a->upstream->status;
    const char *figures = headers_find(&a->upstream->headers, FIGURES_HEADER);
    r->head_s = now_s;
    a->is_stream = status == 200 && strcasestr(content_type(a->upstream), "text/event-stream");
    a->reply.has_figures = figures && figures_parse(figures, strlen(figures), &a->reply.figures);
    if (status == 401 && r->inquiry.core->shared.worker_key) { /* so the client's key is not the cause */
        if (!retry(r, "it refused the gateway's --worker-key", false, now_s))
            break_off(r, BLAME_WORKER, 502, "the worker refused the gateway's own key; see --worker-key",
                      now_s);
        return false;
    }
    const bool is_declined = status == 502 || status == 503;
    if (is_declined)
        a->ticket.replica->check_at_s = 0; /* it may be draining */
    if (is_declined || status == 500 || status == 504)
        return !retry(r, is_declined ? "it declined the request" : "it gave a server error", !is_declined,
                      now_s);
    return true;
}

static void begin(struct relay *r)
{
    const struct upstream *u = r->attempt.upstream;
    const char *length = headers_find(&u->headers, "Content-Length");
    give_headers(r);
    /* With it, even a client of HTTP/1.0 can tell a reply that was cut. */
    if (length && !r->attempt.is_stream && !headers_find(&u->headers, "Transfer-Encoding"))
        http_call_add_header(r->inquiry.call, "Content-Length", length);
    http_call_stream(r->inquiry.call, u->status, content_type(u));
    r->has_begun = true;
}

/* Each of these two returns whether the reply is whole. */

static bool pass_stream(struct relay *r, bool has_ended, double now_s)
{
    struct attempt *a = &r->attempt;
    struct buffer events = {0};
    reply_sift(&a->reply, &a->pending, &events);
    const bool is_framed = a->upstream->state == UPSTREAM_WHOLE && upstream_is_framed(a->upstream);
    const bool is_whole = has_ended && reply_end_stream(&a->reply, &a->pending, &events, is_framed);
    if (!r->has_begun && (events.length || is_whole || (!has_ended && now_s >= r->head_s + HELD_HEADERS_S)))
        begin(r);
    if (r->has_begun)
        send_bytes(r, &events);
    return is_whole;
}

/* Where HTTP cannot tell that a body was cut, its JSON can. */
static bool is_cut_json(const struct attempt *a)
{
    struct span rest = skim_text(buffer_text(&a->pending), a->pending.length), value;
    return !upstream_is_framed(a->upstream) && a->upstream->status == 200 &&
           strcasestr(content_type(a->upstream), "json") && !skim_next(&rest, &value);
}

static bool pass_body(struct relay *r, bool has_ended)
{
    struct attempt *a = &r->attempt;
    const bool is_whole = has_ended && a->upstream->state == UPSTREAM_WHOLE;
    const bool is_large = a->pending.length > HELD_BYTES && upstream_is_framed(a->upstream);
    if (!r->has_begun && (is_whole || is_large))
        reply_read_body(&a->reply, &a->pending);
    if (!r->has_begun && is_large && !has_ended)
        begin(r);
    if (r->has_begun)
        send_bytes(r, &a->pending);
    return is_whole && (r->has_begun || strcmp(r->errand.method, "HEAD") == 0 || !is_cut_json(a));
}

static void tend_attempt(struct relay *r, double now_s)
{
    struct attempt *a = &r->attempt;
    const struct upstream *u = a->upstream;
    if (u->status && r->head_s == 0 && !take_head(r, now_s))
        return;
    if (http_call_backlog(r->inquiry.call) > BACKLOG_BYTES && r->has_begun) {
        a->was_held_back = true;
        return;
    }
    const bool has_ended = u->state != UPSTREAM_OPEN;
    upstream_take(a->upstream, &a->pending);
    const bool is_whole =
        u->status && (a->is_stream ? pass_stream(r, has_ended, now_s) : pass_body(r, has_ended));
    attempt_follow(a, r->gist.is_stream, now_s);
    if (r->has_begun && r->errand.body && upstream_has_sent(u)) {
        free(r->errand.body);
        r->errand.body = NULL;
    }
    const char *stall = has_ended ? NULL : attempt_stall(a, r->gist.is_stream, now_s);
    if (is_whole || (stall && a->reply.is_over))
        complete(r, now_s);
    else if (has_ended || stall)
        fail(r, stall ? stall : u->state == UPSTREAM_WHOLE ? "its reply stopped short" : u->failure, now_s);
    else if (!hold_memory(r))
        break_off(r, BLAME_LOAD, 503, "the reply outgrew the gateway's --request-memory", now_s);
}

static void relay_free(struct relay *r)
{
    LIST_REMOVE(r, link);
    r->inquiry.core->n_relays--;
    alarm_free(r->alarm);
    gist_free(&r->gist);
    buffer_free(&r->errand.headers);
    free(r->errand.target);
    free(r->errand.body);
    free(r);
}

/* The reader, the worker, the client and the clock all ring the one alarm, and this does whatever is due. */
static void advance(void *context)
{
    struct relay *r = context;
    if (!r->is_read)
        return;
    if (r->has_reader)
        pthread_join(r->reader, NULL);
    r->has_reader = false;
    const double now_s = clock_seconds();
    const bool has_left = http_call_is_abandoned(r->inquiry.call);
    if ((has_left || r->cut) && r->attempt.reply.is_over) /* clients hang up on the closing event */
        complete(r, now_s);
    else if (has_left)
        break_off(r, BLAME_CLIENT, STATUS_CLIENT_LEFT, "the client left", now_s);
    else if (r->cut)
        break_off(r, BLAME_LOAD, 503, r->cut, now_s);
    else if (r->attempt.upstream)
        tend_attempt(r, now_s);
    else
        start_first_attempt(r, now_s);
    if (r->is_over)
        relay_free(r);
    else if (r->attempt.upstream)
        alarm_set(r->alarm, fmin(r->has_begun ? PATROL_S : HELD_HEADERS_S,
                                 r->inquiry.core->config.settings.stall_timeout_s));
}

void gateway_relay(const struct inquiry *q)
{
    struct relay *r = xcalloc(1, sizeof *r);
    r->inquiry = *q;
    r->alarm = alarm_new(q->core->shared.loop, advance, r);
    r->errand = (struct errand){.method = http_call_method(q->call),
                                .target = contact_target(q->call),
                                .api = q->api,
                                .wish = {.generates = q->api != API_OTHER, .tried = r->tried}};
    contact_take_headers(q->core, q->call, &r->errand.headers);
    LIST_INSERT_HEAD(&q->core->relays, r, link);
    q->core->n_relays++;
    http_call_watch(q->call, r->alarm);
    if (http_call_body_length(q->call) <= INLINE_BYTES) {
        read_body(r);
    } else if (!(r->has_reader = pthread_create(&r->reader, NULL, read_body, r) == 0)) {
        inquiry_refuse(q, 503, "the gateway cannot start another thread now; try again soon");
        relay_free(r);
    }
}

void gateway_cut_relays(struct core *c, const char *why)
{
    for (struct relay *r = LIST_FIRST(&c->relays); r; r = LIST_NEXT(r, link)) {
        r->cut = why;
        alarm_ring(r->alarm);
    }
}
