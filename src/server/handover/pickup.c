#include "server/handover/pickup.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "request/order.h"

enum { STRIDE_BYTES = 512 << 10 }; /* are checked while the processor's cache still has them */

static const double LAST_BYTES_S = 1; /* of a reply, which are read so that the peer sees a proper end */

struct pickup {
    struct parcel_source source;
    struct pickups *all;
    const struct request *request;
    struct transfer *transfer; /* from `ask` to `end` */
};

/* It lasts until its thread has been joined and the engine has ended it. */
struct transfer {
    LIST_ENTRY(transfer) link;
    struct pickup *pickup;
    pthread_t thread;
    struct parcel *lent; /* to the engine, whose thread alone uses this */

    /* The thread's. */
    int position; /* of the parcel that is due */
    bool has_peer;
    struct tagger *tagger;
    struct setback setback;

    /* Under the lock. */
    struct peer_use use;
    struct guest guest;
    struct loads arrived;
    enum handover_outcome failure; /* HANDOVER_DONE while there is none */
    bool is_ended, is_finished;    /* by the engine; the thread */
};

struct pickups {
    struct handover *handover;
    struct peers *peers;
    int wanted;
    struct alarm *alarm;
    const char *_Atomic outcome;
    LIST_HEAD(, transfer) transfers; /* under the lock */
    struct parcel_source **sources;
    struct pickup pickups[];
};

/* A transfer's thread. */

static bool read_bytes(struct transfer *t, void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += STRIDE_BYTES) {
        const size_t n = MIN(length - at, STRIDE_BYTES);
        if (!http_link_read(t->use.http, (char *)bytes + at, n, &t->setback.err))
            return false;
        tagger_add(t->tagger, (char *)bytes + at, n);
        peers_note_frame(t->pickup->all->peers, &t->use);
    }
    return true;
}

static bool read_tag(struct transfer *t)
{
    uint8_t tag[TAG_BYTES];
    return http_link_read(t->use.http, tag, sizeof tag, &t->setback.err) &&
           tagger_check(t->tagger, tag, &t->setback.err);
}

static bool unexpected(struct transfer *t)
{
    return error_set(&t->setback.err, ERR_CORRUPT, "a frame is damaged, or is not the one due at position %d",
                     t->position);
}

/* A large block is fresh from the system, which maps it about twice as fast at once as fault by fault. */
static void map_now(char *bytes, size_t length)
{
#ifdef MADV_POPULATE_WRITE
    const size_t skew = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    if (length >= STRIDE_BYTES)
        madvise(bytes - skew, length + skew, MADV_POPULATE_WRITE);
#else
    (void)bytes, (void)length;
#endif
}

/* Returns NULL if the transfer was stopped first. */
static struct parcel *make_room(struct transfer *t, struct parcel due)
{
    struct handover *h = t->pickup->all->handover;
    bool has_room = false;
    pthread_mutex_lock(&h->lock);
    while (!t->use.is_stopped && !(has_room = room_take(&h->room, &t->guest, due.size_bytes)))
        pthread_cond_wait(&h->room_changed, &h->lock);
    pthread_mutex_unlock(&h->lock);
    if (!has_room)
        return NULL;
    struct parcel *parcel = xmalloc(sizeof *parcel + due.size_bytes);
    *parcel = due;
    map_now(parcel->payload, due.size_bytes);
    return parcel;
}

/* All of the prompt but its last token. */
static int end_position(const struct transfer *t)
{
    return (int)t->pickup->request->prompt.count - 1;
}

/* Its head is not yet known to be genuine, so no size is taken from it. */
static bool read_parcel(struct transfer *t, const struct frame_head *head)
{
    struct handover *h = t->pickup->all->handover;
    struct parcel due = {.position = t->position,
                         .n_tokens = MIN(end_position(t) - t->position, PAGE_TOKENS)};
    due.has_state = h->identity.slot_bytes && due.position + due.n_tokens == end_position(t);
    due.size_bytes = (size_t)due.n_tokens * (h->identity.page_bytes / PAGE_TOKENS) +
                     (due.has_state ? h->identity.slot_bytes : 0);
    if (head->value != (uint32_t)due.position || head->n_tokens != due.n_tokens ||
        head->length != due.size_bytes)
        return unexpected(t);
    struct parcel *parcel = make_room(t, due);
    if (!parcel || !read_bytes(t, parcel->payload, due.size_bytes) || !read_tag(t)) {
        handover_discard(h, &t->guest, parcel);
        return false;
    }
    t->position += due.n_tokens;
    h->total_bytes += due.size_bytes;
    pthread_mutex_lock(&h->lock);
    loads_add(&t->arrived, parcel);
    pthread_mutex_unlock(&h->lock);
    engine_wake(h->service->engine);
    return true;
}

static bool read_failure(struct transfer *t, const struct frame_head *head)
{
    char message[sizeof t->setback.err.message];
    if (head->length > sizeof message)
        return unexpected(t);
    if (!read_bytes(t, message, head->length) || !read_tag(t))
        return false;
    t->setback.status = (int)head->value;
    return error_set(&t->setback.err, ERR_IO, "status %d: %.*s", t->setback.status, (int)head->length,
                     message);
}

static bool read_frames(struct transfer *t)
{
    bool ok = true;
    for (bool has_started = false; ok && t->position < end_position(t);) {
        struct frame_head head;
        if (!read_bytes(t, &head, sizeof head))
            return false;
        if (head.kind == FRAME_PARCEL && has_started) {
            ok = read_parcel(t, &head);
        } else if (head.kind == FRAME_FAILURE) {
            ok = read_failure(t, &head);
        } else if (head.kind == FRAME_ALIVE && !head.length) {
            ok = read_tag(t);
        } else if (head.kind == FRAME_START && !head.length && !has_started) {
            if ((ok = has_started = read_tag(t)))
                t->pickup->source.n_cached = (int)MIN(head.value, (uint32_t)end_position(t));
        } else {
            ok = unexpected(t);
        }
    }
    return ok;
}

/* A peer that turns us away at once has cost nothing, so the next best may be tried. */
static bool find_peer(struct transfer *t, struct proof *proof)
{
    const struct pickups *all = t->pickup->all;
    for (int n_tries = 1; !peers_greet(all->peers, &t->use, proof, &t->setback); n_tries++) {
        if (all->wanted != ANY_PEER || t->use.is_stopped || http_link_is_stalled(t->use.http) ||
            n_tries == all->handover->options->n_urls)
            return false;
        peers_end(all->peers, &t->use, outcome_of_failure(t->setback.status), &t->setback);
        if (!(t->has_peer = peers_begin(all->peers, &t->use, ANY_PEER, t->pickup->request,
                                        &(enum handover_outcome){0})))
            return false;
    }
    return true;
}

static bool fetch_parcels(struct transfer *t, struct order *order)
{
    const struct pickups *all = t->pickup->all;
    struct proof proof;
    if (!find_peer(t, &proof))
        return false;
    order_write(order, t->pickup->request, t->position);
    if (!peers_order(all->peers, &t->use, &proof, order->parts, order->n_parts, &t->setback))
        return false;
    t->tagger = tagger_new(&proof, all->handover->options->secret);
    return read_frames(t);
}

static void *carry(void *context)
{
    struct transfer *t = context;
    const struct pickups *all = t->pickup->all;
    struct handover *h = all->handover;
    struct order order = {0};
    const bool ok = fetch_parcels(t, &order);
    const enum handover_outcome outcome = ok ? HANDOVER_DONE : outcome_of_failure(t->setback.status);
    if (t->has_peer)
        peers_end(all->peers, &t->use, outcome, ok ? NULL : &t->setback);
    handover_leave(h, &t->guest);
    struct buffer rest = {0};
    if (ok)
        http_link_read_rest(t->use.http, &rest, LAST_BYTES_S);
    buffer_free(&rest);

    pthread_mutex_lock(&h->lock);
    struct http_link *http = t->use.http;
    t->use.http = NULL;
    t->failure = outcome;
    const bool is_unwanted = t->is_ended;
    pthread_mutex_unlock(&h->lock);
    if (is_unwanted)
        handover_discard_all(h, &t->guest, &t->arrived);
    else if (!ok)
        engine_wake(h->service->engine);
    http_link_free(http);
    order_free(&order);
    tagger_free(t->tagger);

    pthread_mutex_lock(&h->lock);
    t->is_finished = true;
    pthread_mutex_unlock(&h->lock);
    alarm_ring(all->alarm);
    return NULL;
}

/* The engine's thread. */

static void count(struct pickups *all, enum handover_outcome outcome)
{
    all->handover->totals[outcome]++;
    all->outcome = outcome_name(outcome);
}

static bool ask(struct parcel_source *source, const struct job *job, int first_position)
{
    (void)job;
    struct pickup *pickup = (struct pickup *)source;
    struct pickups *all = pickup->all;
    struct handover *h = all->handover;
    struct transfer *t = xmalloc(sizeof *t);
    *t = (struct transfer){
        .pickup = pickup, .position = first_position, .use.http = http_link_new(h->options->timeout_s)};
    STAILQ_INIT(&t->arrived);
    enum handover_outcome failure = HANDOVER_FAILED;
    const bool has_peer = t->has_peer =
        peers_begin(all->peers, &t->use, all->wanted, pickup->request, &failure);
    if (!has_peer || pthread_create(&t->thread, NULL, carry, t) != 0) {
        if (has_peer)
            peers_end(all->peers, &t->use, HANDOVER_CANCELLED, NULL);
        http_link_free(t->use.http);
        free(t);
        count(all, failure);
        return false;
    }
    pickup->transfer = t;
    pthread_mutex_lock(&h->lock);
    LIST_INSERT_HEAD(&all->transfers, t, link);
    pthread_mutex_unlock(&h->lock);
    return true;
}

static enum parcel_news poll_parcel(struct parcel_source *source, const struct parcel **parcel)
{
    const struct pickup *pickup = (struct pickup *)source;
    struct handover *h = pickup->all->handover;
    struct transfer *t = pickup->transfer;
    handover_discard(h, &t->guest, t->lent);
    pthread_mutex_lock(&h->lock);
    *parcel = t->lent = loads_take(&t->arrived);
    const bool has_failed = t->failure != HANDOVER_DONE;
    pthread_mutex_unlock(&h->lock);
    return t->lent ? PARCEL_ARRIVED : has_failed ? PARCEL_FAILED : PARCEL_NONE_YET;
}

static void end(struct parcel_source *source, bool is_complete)
{
    struct pickup *pickup = (struct pickup *)source;
    struct pickups *all = pickup->all;
    struct handover *h = all->handover;
    struct transfer *t = pickup->transfer;
    handover_discard(h, &t->guest, t->lent);

    pthread_mutex_lock(&h->lock);
    count(all, is_complete ? HANDOVER_DONE : t->failure != HANDOVER_DONE ? t->failure : HANDOVER_CANCELLED);
    if (!is_complete && t->use.http)
        peers_stop(all->peers, &t->use);
    t->is_ended = true;
    pthread_mutex_unlock(&h->lock);
    handover_discard_all(h, &t->guest, &t->arrived);

    pthread_mutex_lock(&h->lock);
    pickup->transfer = NULL;
    pthread_mutex_unlock(&h->lock);
    alarm_ring(all->alarm);
}

/* The relay's threads. */

struct pickups *pickups_attach(struct handover *h, struct peers *peers, int wanted, struct request *requests,
                               size_t n_requests, struct alarm *alarm)
{
    size_t n_choices = 0;
    for (size_t i = 0; i < n_requests; i++)
        n_choices += (size_t)requests[i].n_choices;
    struct pickups *all = xcalloc(1, sizeof *all + n_choices * sizeof(struct pickup));
    *all = (struct pickups){.handover = h,
                            .peers = peers,
                            .wanted = wanted,
                            .alarm = alarm,
                            .sources = xcalloc(n_choices, sizeof(struct parcel_source *))};
    const struct parcel_source source = {
        .least_tokens = h->options->least_tokens, .ask = ask, .poll = poll_parcel, .end = end};
    for (size_t i = 0, at = 0; i < n_requests; i++) {
        /* A prompt that is scored needs every token's logits, which no cache has. */
        requests[i].sources = requests[i].scores_prompt ? NULL : all->sources + at;
        for (int choice = 0; choice < requests[i].n_choices; choice++, at++) {
            all->pickups[at] = (struct pickup){source, all, &requests[i], NULL};
            all->sources[at] = &all->pickups[at].source;
        }
    }
    return all;
}

bool pickups_settle(struct pickups *all)
{
    if (!all)
        return true;
    LIST_HEAD(, transfer) over = LIST_HEAD_INITIALIZER(over);
    pthread_mutex_lock(&all->handover->lock);
    for (struct transfer *t = LIST_FIRST(&all->transfers), *next; t; t = next) {
        next = LIST_NEXT(t, link);
        if (t->is_finished && !t->pickup->transfer) {
            LIST_REMOVE(t, link);
            LIST_INSERT_HEAD(&over, t, link);
        }
    }
    const bool has_settled = LIST_EMPTY(&all->transfers);
    pthread_mutex_unlock(&all->handover->lock);
    for (struct transfer *t = LIST_FIRST(&over), *next; t; t = next) {
        next = LIST_NEXT(t, link);
        pthread_join(t->thread, NULL);
        free(t);
    }
    return has_settled;
}

const char *pickups_outcome(const struct pickups *all)
{
    return all ? all->outcome : NULL;
}

void pickups_free(struct pickups *all)
{
    if (all)
        free(all->sources);
    free(all);
}
