#include "server/handover/peers.h"

#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/fleet_wire.h"
#include "net/metrics.h"
#include "net/url.h"

enum { MAX_GUESTS = 256 }; /* at once; they are numbered from MAX_PEERS */

static const double FIRST_REST_S = 0.25, LONGEST_REST_S = 120;
static const double LONGEST_GREETING_GAP_S = 2;
static const double WARNING_GAP_S = 60; /* between two about the same trouble */
static const double ERROR_BODY_S = 1;

struct peer {
    struct peers *all;
    char *url, *route;
    pthread_t watcher;
    _Atomic double heard_s;

    /* Under the lock. */
    LIST_HEAD(, peer_use) uses;
    struct peer_use *probe;
    enum handover_outcome trouble; /* that it rests for */
    double rest_s, gap_s, greet_at_s;
    int warned_status;
    double warned_s;

    /* A guest's, under the lock. */
    struct peer_standing standing;
    int n_holders;
    double chosen_s;
};

struct peers {
    struct handover *handover;
    uint64_t receiver;
    int n_watchers;
    struct peer peers[MAX_PEERS + MAX_GUESTS];

    /* Under the lock. */
    struct pairing pairing;
    pthread_cond_t changed;
    bool is_closing;
    double stranger_warned_s;
};

/* Calling. */

/* A refusal is not signed, so it is only ever logged. */
static void read_refusal(struct http_link *http, struct setback *setback)
{
    struct buffer body = {0};
    http_link_read_rest(http, &body, ERROR_BODY_S);
    json_t *json = json_parse_object(buffer_text(&body), body.length, "", &setback->err);
    const char *message = json_string_value(json_member(json_member(json, "error"), "message"));
    error_set(&setback->err, ERR_IO, "status %d%s%.400s", setback->status, message ? ": " : "",
              message ? message : "");
    json_decref(json);
    buffer_free(&body);
}

static bool call(struct peers *p, struct peer_use *use, struct proof *proof, const struct iovec *parts,
                 size_t n_parts, struct setback *setback)
{
    char *header = xasprintf("Authorization: %s",
                             proof_sign(proof, p->handover->options->secret, n_parts ? "POST" : "GET").text);
    const int status =
        http_link_send(use->http, p->peers[use->peer].route, header, parts, n_parts, &setback->err);
    free(header);
    setback->status = status == 200 ? 0 : status;
    if (setback->status)
        read_refusal(use->http, setback);
    return status == 200;
}

bool peers_greet(struct peers *p, struct peer_use *use, struct proof *proof, struct setback *setback)
{
    const struct handover *h = p->handover;
    *proof = (struct proof){.receiver = p->receiver,
                            .timeout_ms = (uint64_t)(h->options->timeout_s * 1000),
                            .identity = h->identity};
    struct greeting greeting;
    if (!call(p, use, proof, NULL, 0, setback) ||
        !http_link_read(use->http, &greeting, sizeof greeting, &setback->err) ||
        !greeting_check(&greeting, proof, h->options->secret, &setback->err))
        return false;
    proof->challenge = greeting.challenge;
    if (identity_check(&h->identity, &greeting.identity, &setback->err))
        return true;
    setback->status = STATUS_OTHER_MODEL;
    return false;
}

bool peers_order(struct peers *p, struct peer_use *use, struct proof *proof, const struct iovec *parts,
                 size_t n_parts, struct setback *setback)
{
    digest_parts(proof->digest, parts, n_parts);
    return call(p, use, proof, parts, n_parts, setback);
}

void peers_note_frame(struct peers *p, const struct peer_use *use)
{
    p->peers[use->peer].heard_s = clock_seconds();
}

/* Resting. */

static struct peer_standing *standing_of(struct peer *peer)
{
    const ptrdiff_t number = peer - peer->all->peers;
    return number < MAX_PEERS ? &peer->all->pairing.peers[number] : &peer->standing;
}

static void rest(struct peer *peer, int status, double rest_s)
{
    standing_of(peer)->is_resting = true;
    peer->trouble = outcome_of_failure(status);
    peer->greet_at_s = fmax(peer->greet_at_s, clock_seconds() + rest_s);
    pthread_cond_broadcast(&peer->all->changed);
}

static bool warning_is_due(struct peer *peer, int status)
{
    const double now_s = clock_seconds();
    if (status == peer->warned_status && now_s < peer->warned_s + WARNING_GAP_S)
        return false;
    peer->warned_status = status;
    peer->warned_s = now_s;
    return true;
}

static void warn(const struct peer *peer, const struct setback *setback)
{
    log_warning("a handover from %s %s, so prompts are prefilled here: %s", peer->url,
                outcome_of_failure(setback->status) == HANDOVER_REFUSED ? "is refused" : "failed",
                setback->err.message);
}

/* Lets go of the lock meanwhile. */
static void probe(struct peer *peer)
{
    struct peers *p = peer->all;
    struct handover *h = p->handover;
    pthread_mutex_unlock(&h->lock);
    struct peer_use use = {.peer = (int)(peer - p->peers), .http = http_link_new(h->options->timeout_s)};
    pthread_mutex_lock(&h->lock);
    peer->probe = &use;
    if (p->is_closing)
        peers_stop(p, &use);
    pthread_mutex_unlock(&h->lock);

    struct setback setback;
    const bool answers = peers_greet(p, &use, &(struct proof){0}, &setback);

    pthread_mutex_lock(&h->lock);
    peer->probe = NULL;
    const bool is_back = answers && standing_of(peer)->is_resting && clock_seconds() >= peer->greet_at_s;
    const bool warns = !answers && !p->is_closing && warning_is_due(peer, setback.status);
    peer->gap_s = answers ? 0 : fmin(fmax(2 * peer->gap_s, FIRST_REST_S), LONGEST_GREETING_GAP_S);
    if (!answers)
        rest(peer, setback.status, peer->gap_s);
    if (is_back) {
        standing_of(peer)->is_resting = false;
        peer->warned_status = -1;
    }
    pthread_mutex_unlock(&h->lock);

    if (warns)
        warn(peer, &setback);
    if (is_back)
        log_note("%s takes handovers now", peer->url);
    http_link_free(use.http);
    pthread_mutex_lock(&h->lock);
}

static void *watch(void *context)
{
    struct peer *peer = context;
    struct peers *p = peer->all;
    pthread_mutex_t *lock = &p->handover->lock;
    pthread_mutex_lock(lock);
    probe(peer);
    while (!p->is_closing) {
        const double at_s = peer->greet_at_s;
        if (!standing_of(peer)->is_resting)
            pthread_cond_wait(&p->changed, lock);
        else if (clock_seconds() < at_s)
            pthread_cond_clockwait(&p->changed, lock, CLOCK_MONOTONIC,
                                   &(struct timespec){(time_t)at_s, (long)(fmod(at_s, 1) * 1e9)});
        else
            probe(peer);
    }
    pthread_mutex_unlock(lock);
    return NULL;
}

static void seat(struct peers *p, struct peer *peer, const char *url)
{
    free(peer->url);
    free(peer->route);
    *peer = (struct peer){
        .all = p, .url = xstrdup(url), .route = xasprintf("%s" HANDOVER_PATH, url), .warned_status = -1};
}

struct peers *peers_open(struct handover *h, struct error *err)
{
    struct peers *p = xcalloc(1, sizeof *p);
    p->handover = h;
    p->stranger_warned_s = -WARNING_GAP_S;
    p->pairing.n_peers = h->options->n_urls;
    draw_random(&p->receiver, sizeof p->receiver);
    pthread_cond_init(&p->changed, NULL);
    for (; p->n_watchers < p->pairing.n_peers; p->n_watchers++) {
        struct peer *peer = &p->peers[p->n_watchers];
        seat(p, peer, h->options->urls[p->n_watchers]);
        if (pthread_create(&peer->watcher, NULL, watch, peer) != 0) {
            error_set(err, ERR_IO, "cannot start a thread");
            peers_close(p);
            return NULL;
        }
    }
    return p;
}

void peers_close(struct peers *p)
{
    if (!p)
        return;
    pthread_mutex_lock(&p->handover->lock);
    p->is_closing = true;
    for (int i = 0; i < p->n_watchers; i++)
        if (p->peers[i].probe)
            peers_stop(p, p->peers[i].probe);
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->handover->lock);
    for (int i = 0; i < p->n_watchers; i++)
        pthread_join(p->peers[i].watcher, NULL);
    for (size_t i = 0; i < COUNT_OF(p->peers); i++) {
        free(p->peers[i].url);
        free(p->peers[i].route);
    }
    pthread_cond_destroy(&p->changed);
    free(p);
}

/* Using. */

int peers_find(const struct handover_options *options, const char *url)
{
    char *base = url_base(url);
    int peer = base ? options->n_urls - 1 : -1;
    while (peer >= 0 && strcasecmp(options->urls[peer], base) != 0)
        peer--;
    free(base);
    return peer;
}

/* A newcomer takes the seat that has been unused for longest. */
static int invite(struct peers *p, const char *url)
{
    pthread_mutex_lock(&p->handover->lock);
    struct peer *guest = NULL, *spare = NULL;
    for (struct peer *peer = p->peers + MAX_PEERS; peer < p->peers + COUNT_OF(p->peers) && !guest; peer++) {
        if (peer->url && strcmp(peer->url, url) == 0)
            guest = peer;
        else if (!peer->n_holders && (!spare || peer->chosen_s < spare->chosen_s))
            spare = peer;
    }
    if (!guest && spare)
        seat(p, guest = spare, url);
    if (guest) {
        guest->n_holders++;
        guest->chosen_s = clock_seconds();
        if (guest->chosen_s >= guest->greet_at_s)
            guest->standing.is_resting = false;
    }
    pthread_mutex_unlock(&p->handover->lock);
    return guest ? (int)(guest - p->peers) : NO_PEER;
}

static void warn_of_stranger(struct peers *p)
{
    const double now_s = clock_seconds();
    pthread_mutex_lock(&p->handover->lock);
    const bool is_due = now_s >= p->stranger_warned_s + WARNING_GAP_S;
    if (is_due)
        p->stranger_warned_s = now_s;
    pthread_mutex_unlock(&p->handover->lock);
    if (is_due)
        log_warning("a gateway named a prefill server that is not in --prefill, so prompts are prefilled "
                    "here; give both the same --handover-key, and one that is not the API key");
}

bool peers_choose(struct peers *p, const char *url, const char *voucher, int *peer)
{
    const struct handover_options *o = p->handover->options;
    *peer = !url && o->n_urls ? ANY_PEER : NO_PEER;
    if (!url || strcmp(url, NO_PREFILL) == 0)
        return true;
    const int listed = peers_find(o, url);
    char *base = url_base(url);
    if (listed >= 0)
        *peer = listed;
    else if (base && voucher && o->takes_vouchers && voucher_check(o->secret, base, voucher))
        *peer = invite(p, base);
    else if (voucher)
        warn_of_stranger(p);
    free(base);
    return listed >= 0 || voucher;
}

void peers_release(struct peers *p, int peer)
{
    if (peer < MAX_PEERS)
        return;
    pthread_mutex_lock(&p->handover->lock);
    p->peers[peer].n_holders--;
    pthread_mutex_unlock(&p->handover->lock);
}

bool peers_begin(struct peers *p, struct peer_use *use, int wanted, const struct request *r,
                 enum handover_outcome *why)
{
    pthread_mutex_lock(&p->handover->lock);
    use->peer =
        wanted != ANY_PEER
            ? wanted
            : pairing_choose(&p->pairing, (struct prompt_key){&r->prompt, &r->message_ends, &r->salt});
    struct peer *peer = &p->peers[MAX(use->peer, 0)];
    const bool is_up = !standing_of(peer)->is_resting;
    if (is_up) {
        standing_of(peer)->n_handovers++;
        LIST_INSERT_HEAD(&peer->uses, use, link);
    } else {
        *why = peer->trouble;
    }
    pthread_mutex_unlock(&p->handover->lock);
    return is_up;
}

void peers_stop(struct peers *p, struct peer_use *use)
{
    use->is_stopped = true;
    http_link_interrupt(use->http);
    pthread_cond_broadcast(&p->handover->room_changed);
}

/* Other prompts may well succeed: this one is too large for the peer, or came when its queue was full. */
static bool lies_with_the_prompt(int status)
{
    return status == 400 || status == 413 || status == 429 || status == 500 ||
           status == STATUS_OTHER_PICTURES;
}

static void blame(struct peer *peer, int status, bool has_stalled)
{
    const double timeout_s = peer->all->handover->options->timeout_s;
    if (!standing_of(peer)->is_resting) {
        peer->rest_s = fmin(fmax(2 * peer->rest_s, has_stalled ? timeout_s : FIRST_REST_S), LONGEST_REST_S);
        rest(peer, status, peer->rest_s);
    }
    if (has_stalled && clock_seconds() - peer->heard_s > timeout_s / 2)
        for (struct peer_use *use = LIST_FIRST(&peer->uses); use; use = LIST_NEXT(use, link))
            peers_stop(peer->all, use);
}

void peers_end(struct peers *p, struct peer_use *use, enum handover_outcome outcome,
               const struct setback *setback)
{
    struct peer *peer = &p->peers[use->peer];
    pthread_mutex_lock(&p->handover->lock);
    LIST_REMOVE(use, link);
    standing_of(peer)->n_handovers--;
    if (outcome == HANDOVER_DONE)
        peer->rest_s = 0;
    const bool is_news = setback && !use->is_stopped;
    if (is_news && !lies_with_the_prompt(setback->status))
        blame(peer, setback->status, !setback->status && http_link_is_stalled(use->http));
    const bool warns = is_news && warning_is_due(peer, setback->status);
    pthread_mutex_unlock(&p->handover->lock);
    if (warns)
        warn(peer, setback);
}

void peers_write_metrics(struct buffer *out, struct peers *p)
{
    static const char up[] = "cairn_prefill_server_up", busy[] = "cairn_prefill_server_handovers";
    struct peer_standing standings[MAX_PEERS];
    pthread_mutex_lock(&p->handover->lock);
    memcpy(standings, p->pairing.peers, sizeof standings);
    pthread_mutex_unlock(&p->handover->lock);
    metrics_family(out, up, "gauge", "1 while a prefill server is in use, and 0 while it is rested.");
    for (int i = 0; i < p->n_watchers; i++)
        metrics_sample(out, up, (const char *const[]){"url", p->peers[i].url, NULL},
                       !standings[i].is_resting);
    metrics_family(out, busy, "gauge", "Handovers in progress from a prefill server.");
    for (int i = 0; i < p->n_watchers; i++)
        metrics_sample(out, busy, (const char *const[]){"url", p->peers[i].url, NULL},
                       standings[i].n_handovers);
}
