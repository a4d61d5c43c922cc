/* The decode server's end of a handover: the parcel sources of one call's jobs.
 *
 * When the engine asks one, a thread of its own orders the prompt and reads the parcels. A job asks only once
 * it has a seat, so the seats bound the threads. Whatever goes wrong, the engine hears only of a failure. */
#pragma once

#include "net/loop.h"
#include "server/handover/peers.h"

/* For each seat, besides parcels: buffers of libcurl and TLS, and a stack. */
enum { PICKUP_BYTES = 384 << 10 };

struct pickups;

/* Gives the requests their sources; they must outlive the pickups. `wanted` is a peer, or ANY_PEER. The alarm
 * rings when there is a thread to be joined. */
struct pickups *pickups_attach(struct handover *h, struct peers *peers, int wanted, struct request *requests,
                               size_t n_requests, struct alarm *alarm);

/* The rest take NULL. */

/* Joins the threads that have finished, and returns whether none is left. */
bool pickups_settle(struct pickups *all);

/* The name of the latest outcome, or NULL if there has been none. */
const char *pickups_outcome(const struct pickups *all);

/* Once the jobs have finished, and the pickups have settled. */
void pickups_free(struct pickups *all);
