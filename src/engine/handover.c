#include "engine/handover.h"

#include "base/alloc.h"
#include "engine/port.h"
#include "engine/seats.h"

/* A parcel that ranks are still filling. It keeps its sequence in flight. */
struct outgoing {
    struct parcel *parcel;
    struct receipt receipt;
    STAILQ_ENTRY(outgoing) link;
};

/* The parcel that is due at a position, without its payload. */
static struct parcel parcel_at(const struct scheduler *s, const struct sequence *q, int position)
{
    const int left = q->job->n_prompt - 1 - position;
    struct parcel p = {position, MIN(left, PAGE_TOKENS), left <= PAGE_TOKENS && cache_has_state(&s->cache),
                       0};
    p.size_bytes = port_bytes(s->port, p.n_tokens, p.has_state);
    return p;
}

static bool export_next(struct scheduler *s, struct sequence *q)
{
    const struct lease *lease = &q->lease;
    const struct parcel due = parcel_at(s, q, q->n_sent);
    if (q->is_over || q->stored_length || lease->n_tokens < due.position + due.n_tokens ||
        !q->job->sink->reserve(q->job->sink, due.size_bytes))
        return false;
    struct outgoing *out = xcalloc(1, sizeof *out);
    out->parcel = memcpy(xmalloc(sizeof due + due.size_bytes), &due, sizeof due);
    STAILQ_INSERT_TAIL(&q->outgoing, out, link);
    q->n_in_flight++;

    const bool is_shared = lease->shared && due.n_tokens < PAGE_TOKENS;
    const struct cache_item item = {
        .page = is_shared ? block_page(&s->cache.pages, lease->shared)
                          : lease->pages.ids[due.position / PAGE_TOKENS],
        .slot = due.has_state ? snapshot_slot(&s->cache.slots, lease->source ? lease->source : lease->own)
                              : NO_SLOT,
        .n_tokens = due.n_tokens};
    port_export(s->port, item, out->parcel->payload, &out->receipt);
    if ((q->n_sent += due.n_tokens) == sequence_goal(q)) {
        q->end = JOB_STOPPED;
        seats_retire(s, q, RELEASE_KEEP);
    }
    return true;
}

static bool deliver_next(struct scheduler *s, struct sequence *q)
{
    struct outgoing *out = STAILQ_FIRST(&q->outgoing);
    if (!out || !team_is_done(s->port->team, &out->receipt))
        return false;
    STAILQ_REMOVE_HEAD(&q->outgoing, link);
    struct error failure;
    if (team_wait(s->port->team, &out->receipt, &failure) || sequence_fail(q, &failure))
        s->stats.total_sent_tokens += (uint64_t)out->parcel->n_tokens;
    else
        seats_retire(s, q, RELEASE_DISCARD);
    q->job->sink->take(q->job->sink, out->parcel, !q->failure);
    free(out);
    seats_land(s, q);
    return true;
}

void handover_send(struct scheduler *s)
{
    for (struct sequence *q = TAILQ_FIRST(&s->running), *next; q; q = next) {
        next = TAILQ_NEXT(q, link);
        while (q->job->sink && (deliver_next(s, q) || export_next(s, q))) {
        }
    }
}

bool handover_is_wanted(const struct sequence *q, int n_at_hand)
{
    const struct parcel_source *source = q->job->source;
    const int length = q->job->n_prompt - 1;
    return source && q->handover == HANDOVER_UNASKED && !q->has_started &&
           length - n_at_hand >= MAX(1, source->least_tokens) && sequence_reusable(q) == length &&
           sequence_sure_length(q, length) == length;
}

static bool import_parcel(struct scheduler *s, struct sequence *q, const struct parcel *p)
{
    const struct parcel due = parcel_at(s, q, q->lease.n_tokens);
    if (p->position != due.position || p->n_tokens != due.n_tokens || p->has_state != due.has_state ||
        p->size_bytes != due.size_bytes)
        return false;
    s->stats.total_received_tokens += (uint64_t)p->n_tokens;
    return port_import(
        s->port, &q->lease,
        (struct arrival){sequence_labels(q), p->n_tokens, p->has_state, SNAPSHOT_PROMPT_END, p->payload},
        &(struct error){0});
}

/* A batch at a time, so that steps go on however fast parcels come. */
static bool import_parcels(struct scheduler *s, struct sequence *q)
{
    struct parcel_source *source = q->job->source;
    if (!port_is_clear(s->port))
        return true;
    for (size_t size_bytes = 0; q->lease.n_tokens < q->stored_length;) {
        if (size_bytes &&
            size_bytes + parcel_at(s, q, q->lease.n_tokens).size_bytes > s->port->batch_bytes / 2)
            return s->has_more = true;
        const struct parcel *parcel;
        const enum parcel_news news = source->poll(source, &parcel);
        if (news != PARCEL_ARRIVED)
            return news == PARCEL_NONE_YET;
        if (!import_parcel(s, q, parcel))
            return false;
        size_bytes += parcel->size_bytes;
    }
    q->handover = HANDOVER_OVER;
    q->n_at_hand = MAX(q->n_at_hand, source->n_cached);
    s->stats.total_handovers++;
    source->end(source, true);
    return true;
}

bool handover_receive(struct scheduler *s, struct sequence *q)
{
    struct parcel_source *source = q->job->source;
    if (q->handover == HANDOVER_WANTED)
        q->handover = source->ask(source, q->job, q->lease.n_tokens) ? HANDOVER_OPEN : HANDOVER_OVER;
    const bool ok = q->handover == HANDOVER_OPEN && import_parcels(s, q);
    s->stats.total_handover_failures += !ok;
    return ok;
}

void handover_abandon(struct sequence *q)
{
    if (q->handover == HANDOVER_OPEN)
        q->job->source->end(q->job->source, false);
    if (q->handover != HANDOVER_UNASKED)
        q->handover = HANDOVER_OVER;
}
