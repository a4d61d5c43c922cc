#include "server/handover/handover.h"

#include "base/alloc.h"
#include "net/metrics.h"

enum handover_outcome outcome_of_failure(int status)
{
    return status == STATUS_WRONG_KEY || status == STATUS_NO_ROUTE || status == STATUS_OTHER_MODEL ||
                   status == STATUS_OTHER_PICTURES
               ? HANDOVER_REFUSED
               : HANDOVER_FAILED;
}

const char *outcome_name(enum handover_outcome outcome)
{
    static const char *const names[N_OUTCOMES] = {"done", "failed", "refused", "cancelled"};
    return names[outcome];
}

struct handover *handover_new(const struct handover_options *options, const struct service *service)
{
    const struct engine_identity *e = engine_identity(service->engine);
    struct handover *h = xmalloc(sizeof *h);
    *h = (struct handover){.options = options,
                           .service = service,
                           .identity = {e->config, e->weights, e->page_bytes, e->slot_bytes, e->precision,
                                        e->quantization, e->cache_type, e->int4_experts},
                           .room = {.capacity_bytes = service->budget.handover_bytes,
                                    .page_bytes = e->page_bytes,
                                    .slot_bytes = e->slot_bytes}};
    pthread_mutex_init(&h->lock, NULL);
    pthread_cond_init(&h->room_changed, NULL);
    return h;
}

void handover_free(struct handover *h)
{
    if (!h)
        return;
    pthread_cond_destroy(&h->room_changed);
    pthread_mutex_destroy(&h->lock);
    free(h);
}

void handover_write_metrics(struct buffer *out, struct handover *h)
{
    static const char name[] = "cairn_handovers_total";
    metrics_family(out, name, "counter", "Handovers of a prompt's cache that have ended.");
    for (enum handover_outcome outcome = 0; outcome < N_OUTCOMES; outcome++)
        metrics_sample(out, name, (const char *const[]){"outcome", outcome_name(outcome), NULL},
                       (double)h->totals[outcome]);

    const struct engine_stats e = engine_stats(h->service->engine);
    if (h->options->role == HANDOVER_PREFILL) {
        metrics_counter(out, "cairn_handover_sent_tokens_total", "Tokens whose cache was handed over.",
                        (double)e.total_sent_tokens);
        metrics_counter(out, "cairn_handover_sent_bytes_total", "Size of the parcels that were sent.",
                        (double)h->total_bytes);
    } else {
        metrics_counter(out, "cairn_handover_received_tokens_total", "Tokens whose cache was taken over.",
                        (double)e.total_received_tokens);
        metrics_counter(out, "cairn_handover_received_bytes_total", "Size of the parcels that came sound.",
                        (double)h->total_bytes);
    }

    pthread_mutex_lock(&h->lock);
    const struct room room = h->room;
    pthread_mutex_unlock(&h->lock);
    metrics_gauge(out, "cairn_handover_memory_bytes", "Size of the parcels that are held.",
                  (double)room.used_bytes);
    metrics_gauge(out, "cairn_handover_memory_limit_bytes", "Memory for parcels.",
                  (double)room.capacity_bytes);
}

void loads_add(struct loads *list, struct parcel *parcel)
{
    struct load *load = xmalloc(sizeof *load);
    load->parcel = parcel;
    STAILQ_INSERT_TAIL(list, load, link);
}

struct parcel *loads_take(struct loads *list)
{
    struct load *load = STAILQ_FIRST(list);
    if (!load)
        return NULL;
    STAILQ_REMOVE_HEAD(list, link);
    struct parcel *parcel = load->parcel;
    free(load);
    return parcel;
}

static void announce_and_unlock(struct handover *h)
{
    const bool engine_waits = h->engine_waits;
    h->engine_waits = false;
    pthread_cond_broadcast(&h->room_changed);
    pthread_mutex_unlock(&h->lock);
    if (engine_waits)
        engine_wake(h->service->engine);
}

void handover_discard(struct handover *h, struct guest *guest, struct parcel *parcel)
{
    if (!parcel)
        return;
    const size_t size_bytes = parcel->size_bytes;
    free(parcel);
    pthread_mutex_lock(&h->lock);
    room_give_back(&h->room, guest, size_bytes);
    announce_and_unlock(h);
}

void handover_discard_all(struct handover *h, struct guest *guest, struct loads *list)
{
    for (bool is_empty = false; !is_empty;) {
        pthread_mutex_lock(&h->lock);
        struct parcel *parcel = loads_take(list);
        pthread_mutex_unlock(&h->lock);
        is_empty = !parcel;
        handover_discard(h, guest, parcel);
    }
}

void handover_leave(struct handover *h, struct guest *guest)
{
    pthread_mutex_lock(&h->lock);
    room_leave(&h->room, guest);
    announce_and_unlock(h);
}
