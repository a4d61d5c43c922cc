#include "gateway/attempt.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "gateway/contact.h"
#include "gateway/health.h"

static void note(struct attempt *a, uint64_t key)
{
    a->memo.key = key;
    a->memo.n_tokens = (uint32_t)MIN(a->ticket.held_tokens, UINT32_MAX);
    affinity_note(&a->core->affinity, a->memo);
}

static void note_response(struct attempt *a)
{
    const char *id = a->reply.response_id;
    note(a, gist_pin((struct span){id, id + strlen(id)}));
}

void attempt_open(struct attempt *a, struct core *c, const struct errand *e, const struct ticket *t,
                  struct alarm *alarm)
{
    *a = (struct attempt){.core = c,
                          .errand = e,
                          .ticket = *t,
                          .reply.api = e->api,
                          .memo = ticket_memo(t, e->mark),
                          .n_beside = t->replica->load.n_requests,
                          .started_s = clock_seconds()};
    ticket_open(&a->ticket);
    note(a, e->mark);
    struct buffer headers = {0};
    buffer_add(&headers, e->headers.data, e->headers.length);
    if (e->wish.generates)
        contact_add_pairing(c, t, &headers);
    const struct upstream_request request = {.method = e->method,
                                             .url = e->target,
                                             .body = e->body,
                                             .length = e->length,
                                             .connect_s = c->config.settings.health_timeout_s};
    a->upstream = contact_open(c, t->replica, request, &headers, alarm);
    buffer_free(&headers);
}

static bool knows_tokens(const struct attempt *a)
{
    return a->reply.has_figures || a->reply.has_usage;
}

static int64_t prompt_tokens(const struct attempt *a)
{
    return knows_tokens(a) ? a->reply.figures.prompt_tokens : a->errand->wish.n_tokens;
}

static int64_t generated_tokens(const struct attempt *a)
{
    const struct figures *f = &a->reply.figures;
    return f->status || a->reply.has_usage ? f->generated_tokens
                                           : MAX(f->generated_tokens, a->reply.n_deltas);
}

void attempt_follow(struct attempt *a, bool expects_stream, double now_s)
{
    if (!a->errand->wish.generates)
        return;
    if (a->reply.has_token && a->first_token_s == 0)
        a->first_token_s = now_s;
    if (a->reply.has_token || knows_tokens(a))
        ticket_answer(&a->ticket, &a->core->shared.fleet, prompt_tokens(a) + generated_tokens(a), now_s);
    const struct replica *prefill = a->ticket.prefill;
    if (!expects_stream && prefill && prefill->report.is_known && prefill->report.time_s > a->started_s)
        ticket_trust_report(&a->ticket);
    if (*a->reply.response_id && a->memo.key == a->errand->mark)
        note_response(a);
}

/* A whole reply may take hours, so its silence means something only if the health checks meet it too. */
const char *attempt_stall(const struct attempt *a, bool expects_stream, double now_s)
{
    const struct settings *s = &a->core->config.settings;
    const double silent_s = now_s - a->upstream->heard_s;
    if (a->ticket.replica->n_misses >= MAX_MISSES && silent_s > MAX_MISSES * s->health_timeout_s)
        return "it has stopped answering";
    if ((expects_stream || a->upstream->status) && silent_s > s->stall_timeout_s)
        return "it was silent for longer than --stall-timeout";
    return NULL;
}

enum blame attempt_blame(const struct attempt *a)
{
    const int told = a->reply.figures.status;
    if (a->reply.has_error && told == 503 && a->was_held_back) /* the worker gave up on a slow reader */
        return BLAME_CLIENT;
    const int status = !a->reply.has_error ? a->upstream->status : told >= 400 ? told : 500;
    return status >= 500   ? BLAME_WORKER
           : status == 429 ? BLAME_LOAD
           : status >= 400 ? BLAME_CLIENT
                           : BLAME_NONE;
}

/* The gateway's own clock counts the network in. A worker's figure stands in where that cannot see the first
 * token, or would see the client's slowness. */
static void time_outcome(const struct attempt *a, struct request_outcome *o)
{
    const double took_s = o->ended_s - o->started_s;
    const bool was_told = a->reply.has_figures && a->reply.figures.status;
    o->first_token_s = o->generation_s = -1;
    if (a->first_token_s > 0) {
        o->first_token_s = a->first_token_s - o->started_s;
        o->generation_s = !a->was_held_back ? o->ended_s - a->first_token_s
                          : was_told        ? a->reply.figures.generation_s
                                            : -1;
    } else if (o->blame == BLAME_NONE && was_told) {
        o->generation_s = fmin(a->reply.figures.generation_s, took_s);
        o->first_token_s = took_s - o->generation_s;
    } else if (o->blame == BLAME_NONE) {
        o->first_token_s = took_s;
    }
}

static void tell(struct core *c, const struct request_outcome *o)
{
    statistics_count_outcome(&c->statistics, o);
    for (size_t i = 0; i < c->n_parts; i++)
        if (gateway_parts[i]->on_outcome)
            gateway_parts[i]->on_outcome(c->selves[i], o);
}

/* A replica that refused the request has computed none of it, so the conversation stays where it was. */
static void note_end(struct attempt *a, enum blame blame)
{
    const struct recall *before = &a->errand->wish.recall;
    if (a->upstream->status >= 400 || a->upstream->state == UPSTREAM_UNREACHED) {
        struct memo memo = before->memo;
        memo.key = a->errand->mark;
        memo.n_uses = 0;
        memo.is_ongoing = before->bond >= BOND_TURN;
        affinity_note(&a->core->affinity, memo);
        return;
    }
    /* A client that gave up will send the same again, and must find what has been computed. */
    a->memo.is_ongoing |= blame == BLAME_CLIENT;
    note(a, a->errand->mark);
    note_response(a);
}

struct request_outcome attempt_close(struct attempt *a, enum blame blame, double now_s)
{
    struct core *c = a->core;
    struct replica *r = a->ticket.replica, *prefill = fleet_get(&c->shared.fleet, a->memo.prefill);
    const bool counts_events = a->is_stream || knows_tokens(a);
    struct request_outcome o = {.replica = r,
                                .prefill = prefill,
                                .blame = blame,
                                .status = a->upstream->status,
                                .is_new = a->ticket.placement == PLACED_NEW,
                                .is_exact = knows_tokens(a),
                                .started_s = a->started_s,
                                .ended_s = now_s,
                                .prompt_tokens = prompt_tokens(a),
                                .cached_tokens = knows_tokens(a) ? a->reply.figures.cached_tokens : -1,
                                .generated_tokens = counts_events ? generated_tokens(a) : -1,
                                .n_beside = a->n_beside};
    time_outcome(a, &o);
    note_end(a, blame);
    if (prefill)
        prefill->n_served++;
    r->n_served++;
    r->n_failed += blame == BLAME_WORKER;
    ticket_close(&a->ticket, &c->shared.fleet, now_s);
    upstream_close(a->upstream);
    a->upstream = NULL;
    buffer_free(&a->pending);
    if (a->errand->wish.generates)
        tell(c, &o);
    return o;
}
