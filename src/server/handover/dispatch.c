#include "server/handover/dispatch.h"

#include <math.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "request/order.h"
#include "server/footprint.h"

enum {
    BATCH_BYTES = 512 << 10, /* are tagged in one turn of the loop, and must leave within the timeout */
    KEEP_ALIVES = 4,         /* in the receiver's timeout */
};

static const double LEAST_KEEP_ALIVE_S = 0.01;

struct dispatch {
    struct parcel_sink sink;
    LIST_ENTRY(dispatch) link;
    struct visit visit; /* its call is NULL once it has ended */
    struct handover *handover;
    struct proof proof;
    struct alarm *alarm;
    int status; /* with which the call must end now; 0 while it goes on */
    struct error why;

    /* The opener owns these until it sets `is_open`. */
    pthread_t opener;
    atomic_bool is_open, is_unwanted;
    struct body_footprint footprint;
    struct request request;
    struct generation *generation;
    struct error refusal;

    /* Under the lock. */
    struct guest guest;
    struct loads made;

    bool has_begun, has_started, has_written_all;
    struct tagger *tagger;
    struct parcel *parcel; /* whose frame is being written */
    size_t written_bytes;  /* of that */
    struct loads written;  /* which the socket may still read */
    int n_loans;
    double wrote_s;
};

/* The engine's thread. */

static bool reserve(struct parcel_sink *sink, size_t size_bytes)
{
    struct dispatch *d = (struct dispatch *)sink;
    struct handover *h = d->handover;
    pthread_mutex_lock(&h->lock);
    const bool has_room = room_take(&h->room, &d->guest, size_bytes);
    h->engine_waits |= !has_room;
    pthread_mutex_unlock(&h->lock);
    return has_room;
}

static void take(struct parcel_sink *sink, struct parcel *parcel, bool is_valid)
{
    struct dispatch *d = (struct dispatch *)sink;
    if (!is_valid) {
        handover_discard(d->handover, &d->guest, parcel);
        return;
    }
    pthread_mutex_lock(&d->handover->lock);
    loads_add(&d->made, parcel);
    pthread_mutex_unlock(&d->handover->lock);
    alarm_ring(d->alarm);
}

static void wake(void *alarm)
{
    alarm_ring(alarm);
}

/* The opener. */

static bool allow_files(void *context, const struct file_usage *files, struct error *err)
{
    struct dispatch *d = context;
    return http_call_hold(d->visit.call, footprint_with_files(&d->footprint, files), err);
}

static bool check_digest(const struct dispatch *d, const struct iovec *body, struct error *err)
{
    uint8_t digest[MAC_BYTES];
    digest_parts(digest, body, 1);
    return memcmp(digest, d->proof.digest, sizeof digest) == 0 ||
           error_set(err, ERR_INVALID, "the order was damaged on its way");
}

static void *open_order(void *context)
{
    struct dispatch *d = context;
    const struct service *service = d->handover->service;
    struct http_call *call = d->visit.call;
    struct error *err = &d->refusal;
    size_t length;
    char *body = http_call_take_body(call, &length);
    d->footprint = footprint_of_order(length);
    const bool ok = http_call_hold(call, d->footprint.size_bytes, err) &&
                    check_digest(d, &(struct iovec){body, length}, err) &&
                    order_read(&d->request, &d->sink.first_position, service, body, length,
                               (struct meter){.allows = allow_files, .context = d}, err);
    free(body);
    d->request.sink = &d->sink;
    if (ok && !d->is_unwanted && http_call_hold(call, footprint_of_request(&d->request), err))
        d->generation = generation_start(service, &d->request, 1, wake, d->alarm, err);
    d->is_open = true;
    alarm_ring(d->alarm);
    return NULL;
}

/* The loop's thread. */

/* The first reason stands. */
static void stop(struct dispatch *d, int status, const char *why)
{
    if (d->status)
        return;
    d->status = status;
    d->is_unwanted = true;
    error_set(&d->why, ERR_IO, "%s", why);
    alarm_ring(d->alarm);
}

static void write_head(struct dispatch *d, struct frame_head head)
{
    tagger_add(d->tagger, &head, sizeof head);
    http_call_write(d->visit.call, &head, sizeof head);
}

static void write_tag(struct dispatch *d)
{
    uint8_t tag[TAG_BYTES];
    tagger_end(d->tagger, tag);
    http_call_write(d->visit.call, tag, sizeof tag);
}

static void write_short_frame(struct dispatch *d, enum frame_kind kind, int value, const char *text)
{
    write_head(d, (struct frame_head){.kind = kind, .value = value, .length = strlen(text)});
    tagger_add(d->tagger, text, strlen(text));
    http_call_write(d->visit.call, text, strlen(text));
    write_tag(d);
    d->wrote_s = clock_seconds();
}

static void end_loan(void *context)
{
    struct dispatch *d = context;
    d->n_loans--;
    alarm_ring(d->alarm);
}

static bool begin_parcel(struct dispatch *d)
{
    pthread_mutex_lock(&d->handover->lock);
    const struct parcel *p = d->parcel = loads_take(&d->made);
    pthread_mutex_unlock(&d->handover->lock);
    d->written_bytes = 0;
    if (p)
        write_head(d, (struct frame_head){FRAME_PARCEL, p->n_tokens, p->position, p->size_bytes});
    return p != NULL;
}

static void write_batch(struct dispatch *d)
{
    for (size_t room = BATCH_BYTES; room > 0 && (d->parcel || begin_parcel(d));) {
        const struct parcel *p = d->parcel;
        const size_t n = MIN(room, p->size_bytes - d->written_bytes);
        if (n) {
            tagger_add(d->tagger, p->payload + d->written_bytes, n);
            d->n_loans++;
            http_call_lend(d->visit.call, p->payload + d->written_bytes, n, end_loan, d);
        }
        room -= n;
        d->handover->total_bytes += n;
        d->wrote_s = clock_seconds();
        if ((d->written_bytes += n) == p->size_bytes) {
            write_tag(d);
            d->has_written_all = p->position + p->n_tokens == (int)d->request.prompt.count - 1;
            loads_add(&d->written, d->parcel);
            d->parcel = NULL;
        }
    }
}

/* Its other orders would each take a seat and room in turn, and keep them for as long again. */
static void stop_receiver(const struct dispatch *stalled)
{
    for (struct dispatch *d = LIST_FIRST(&stalled->visit.server->dispatches); d; d = LIST_NEXT(d, link))
        if (d->proof.receiver == stalled->proof.receiver)
            stop(d, 408, "the decode server stopped reading (--handover-timeout)");
}

static bool is_sending(const struct dispatch *d)
{
    return d->n_loans > 0 || http_call_backlog(d->visit.call) > 0;
}

/* Sends what there is, breaks a silence, and gives up on a receiver that does not read. */
static void tend_stream(struct dispatch *d)
{
    const double timeout_s = d->handover->options->timeout_s;
    const double keep_alive_s =
        fmin(d->visit.server->options->keep_alive_s,
             fmax((double)d->proof.timeout_ms / 1000 / KEEP_ALIVES, LEAST_KEEP_ALIVE_S));
    if (is_sending(d)) {
        if (clock_seconds() > d->wrote_s + timeout_s)
            stop_receiver(d);
    } else if (d->has_written_all) {
        stop(d, 200, "");
    } else {
        if (d->has_started)
            write_batch(d);
        if (!d->parcel && clock_seconds() >= d->wrote_s + keep_alive_s)
            write_short_frame(d, FRAME_ALIVE, 0, "");
    }
    alarm_set(d->alarm, d->wrote_s + (is_sending(d) ? timeout_s : keep_alive_s) - clock_seconds());
}

static int status_of(enum error_code code)
{
    return code == ERR_BUSY                              ? 429
           : code == ERR_NO_ROOM                         ? 413
           : code == ERR_UNSUPPORTED                     ? STATUS_OTHER_PICTURES
           : code == ERR_INVALID || code == ERR_TOO_LONG ? 400
                                                         : 500;
}

static void begin(struct dispatch *d)
{
    pthread_join(d->opener, NULL);
    d->has_begun = true;
    if (!d->generation)
        stop(d, status_of(d->refusal.code), d->refusal.message);
}

static void take_events(struct dispatch *d)
{
    for (struct event *event; (event = generation_poll(d->generation)); free(event)) {
        if (event->kind == EVENT_START && !d->status) {
            d->visit.usage = event->usage;
            d->has_started = true;
            write_short_frame(d, FRAME_START, event->usage.cached_tokens, "");
        }
        if (event->kind == EVENT_END && event->reason == FINISH_FAILED) {
            notice_failure(d->visit.server);
            stop(d, 500, event->text);
        }
    }
}

/* Behind unsent parcels, a reason would keep their room for as long as the receiver likes. */
static void end_call(struct dispatch *d)
{
    d->handover->totals[d->status == 200                  ? HANDOVER_DONE
                        : d->status == STATUS_CLIENT_LEFT ? HANDOVER_CANCELLED
                                                          : outcome_of_failure(d->status)]++;
    if (d->status != 200) {
        d->visit.remark = d->why.message;
        if (d->generation)
            generation_cancel(d->generation);
    }
    if (d->parcel || d->n_loans > 0) {
        visit_drop(&d->visit, d->status);
    } else {
        if (d->status != 200)
            write_short_frame(d, FRAME_FAILURE, d->status, d->why.message);
        visit_end_stream(&d->visit, d->status);
    }
    d->visit.call = NULL;
}

static void free_parcels(struct dispatch *d)
{
    if (!d->visit.call)
        handover_discard_all(d->handover, &d->guest, &d->made);
    if (d->n_loans > 0)
        return;
    handover_discard_all(d->handover, &d->guest, &d->written);
    if (!d->visit.call) {
        handover_discard(d->handover, &d->guest, d->parcel);
        d->parcel = NULL;
    }
}

static void dispatch_free(struct dispatch *d)
{
    LIST_REMOVE(d, link);
    handover_leave(d->handover, &d->guest);
    generation_free(d->generation);
    request_free(&d->request);
    tagger_free(d->tagger);
    alarm_free(d->alarm);
    free(d);
}

/* The opener, the engine, the socket and the clock all ring the one alarm, and this does whatever is due. */
static void advance(void *context)
{
    struct dispatch *d = context;
    if (d->visit.call && http_call_is_abandoned(d->visit.call))
        stop(d, STATUS_CLIENT_LEFT, "the decode server left");
    if (d->is_open && !d->has_begun)
        begin(d);
    if (d->has_begun && d->generation)
        take_events(d);
    if (d->has_begun && d->visit.call && d->status)
        end_call(d);
    free_parcels(d);
    if (!d->status)
        tend_stream(d);
    else if (!d->visit.call && d->n_loans == 0 && (!d->generation || generation_is_over(d->generation)))
        dispatch_free(d);
}

/* Letting in. */

static bool is_order(const struct http_call *call)
{
    return strcmp(http_call_method(call), "POST") == 0;
}

static bool read_proof(struct proof *proof, const struct server *s, const struct http_call *call,
                       struct error *err)
{
    return proof_read(proof, http_call_header(call, "Authorization"), s->options->handover.secret,
                      http_call_method(call), err);
}

static int judge_peer(const struct server *s, const struct http_call *call, struct error *err)
{
    if (s->options->handover.role != HANDOVER_PREFILL) {
        error_set(err, ERR_NOT_FOUND, "it hands nothing over; start it with --role prefill");
        return STATUS_NO_ROUTE;
    }
    if (strcmp(http_call_path(call), HANDOVER_PATH) != 0) {
        error_set(err, ERR_NOT_FOUND,
                  "the servers differ in the wire version (" HANDOVER_VERSION
                  " there, %.20s here); run the same cairn on both",
                  http_call_path(call) + strlen(HANDOVER_PREFIX));
        return STATUS_NO_ROUTE;
    }
    struct proof proof;
    if (!read_proof(&proof, s, call, err))
        return STATUS_WRONG_KEY;
    if (why_not_ready(s)) {
        error_set(err, ERR_BUSY, "%s", why_not_ready(s));
        return 503;
    }
    if (is_order(call) && !ledger_check(s->ledger, &proof, err))
        return STATUS_WRONG_KEY;
    if (is_order(call) && !identity_check(&proof.identity, &s->handover->identity, err))
        return STATUS_OTHER_MODEL;
    return 200;
}

int dispatch_judge(struct server *s, const struct http_call *call, struct error *err)
{
    const int status = judge_peer(s, call, err);
    if (s->ledger && outcome_of_failure(status) == HANDOVER_REFUSED)
        s->handover->totals[HANDOVER_REFUSED]++;
    return status;
}

static void greet(const struct visit *v, const struct proof *proof)
{
    const struct server *s = v->server;
    struct greeting greeting = {.identity = s->handover->identity, .challenge = s->ledger->challenge};
    greeting_sign(&greeting, proof, s->options->handover.secret);
    struct visit routine = *v;
    routine.is_routine = true;
    http_call_add_header(v->call, "Cache-Control", "no-store");
    visit_reply(&routine, 200, "application/octet-stream", &greeting, sizeof greeting);
}

void dispatch_start(const struct visit *v)
{
    struct server *s = v->server;
    struct proof proof;
    read_proof(&proof, s, v->call, &(struct error){0});
    if (!is_order(v->call)) {
        greet(v, &proof);
        return;
    }
    ledger_add(s->ledger, &proof);
    struct dispatch *d = xmalloc(sizeof *d);
    *d = (struct dispatch){.sink = {.reserve = reserve, .take = take},
                           .visit = *v,
                           .handover = s->handover,
                           .proof = proof,
                           .alarm = alarm_new(s->loop, advance, d),
                           .tagger = tagger_new(&proof, s->options->handover.secret),
                           .wrote_s = clock_seconds()};
    STAILQ_INIT(&d->made);
    STAILQ_INIT(&d->written);
    LIST_INSERT_HEAD(&s->dispatches, d, link);
    http_call_watch(v->call, d->alarm);
    http_call_stream(v->call, 200, "application/octet-stream");
    if (pthread_create(&d->opener, NULL, open_order, d) != 0) {
        d->has_begun = true;
        stop(d, 503, "the server cannot start another thread now");
    }
    alarm_ring(d->alarm);
}

void dispatches_cut(struct server *s, const char *why)
{
    for (struct dispatch *d = LIST_FIRST(&s->dispatches); d; d = LIST_NEXT(d, link))
        stop(d, 503, why);
}
