/* Prefill apart from decode: what the two roles have in common.
 *
 *     decode server                                       prefill server
 *     engine <- pickup.h, a thread each <- wire.h <- dispatch.h, on the loop <- engine
 *               peers.h says from whom
 *
 * Each side holds a parcel in one block of memory, which room.h rations. Without room the receiver stops
 * reading, the sender's parcels stay where they are, and its engine makes no more. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "request/service.h"
#include "server/handover/pairing.h"
#include "server/handover/room.h"
#include "server/handover/wire.h"

struct handover_options {
    enum handover_role { HANDOVER_NONE, HANDOVER_PREFILL, HANDOVER_DECODE } role;
    const char *secret; /* empty if there is none */
    double timeout_s;

    /* A decode server's. */
    char *urls[MAX_PEERS]; /* each as url_base gives it */
    int n_urls;
    int least_tokens;
    bool takes_vouchers; /* the secret is one that clients do not have */
};

enum handover_outcome { HANDOVER_DONE, HANDOVER_FAILED, HANDOVER_REFUSED, HANDOVER_CANCELLED, N_OUTCOMES };

/* The statuses that mean that the two servers do not belong together. */
enum { STATUS_WRONG_KEY = 401, STATUS_NO_ROUTE = 404, STATUS_OTHER_MODEL = 409, STATUS_OTHER_PICTURES = 422 };

enum handover_outcome outcome_of_failure(int status);
const char *outcome_name(enum handover_outcome outcome);

/* Any thread may use it. */
struct handover {
    const struct handover_options *options;
    const struct service *service;
    struct identity identity;
    _Atomic uint64_t totals[N_OUTCOMES], total_bytes;

    pthread_mutex_t lock; /* of the room, and of whatever else a role shares between threads; held briefly */
    pthread_cond_t room_changed;
    struct room room;
    bool engine_waits; /* for room */
};

/* The service must have started. */
struct handover *handover_new(const struct handover_options *options, const struct service *service);
void handover_free(struct handover *h); /* takes NULL */

void handover_write_metrics(struct buffer *out, struct handover *h);

/* A parcel on its way. */
struct load {
    STAILQ_ENTRY(load) link;
    struct parcel *parcel;
};

STAILQ_HEAD(loads, load);

void loads_add(struct loads *list, struct parcel *parcel);
struct parcel *loads_take(struct loads *list); /* the first, or NULL */

/* These take the lock, and tell whoever waits for room. The first frees a parcel, and takes NULL. */
void handover_discard(struct handover *h, struct guest *guest, struct parcel *parcel);
void handover_discard_all(struct handover *h, struct guest *guest, struct loads *list);
void handover_leave(struct handover *h, struct guest *guest);
