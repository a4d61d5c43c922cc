/* The scheduler's two ends of a handover; see parcel.h. */
#pragma once

#include "engine/scheduler.h"

/* Passes on what the running senders have computed, in steps that have been launched. */
void handover_send(struct scheduler *s);

/* Whether to ask for a prompt of which the caches have so many tokens. */
bool handover_is_wanted(const struct sequence *q, int n_at_hand);

/* Brings a lease nearer to its `stored_length`, as archive_restore does. */
bool handover_receive(struct scheduler *s, struct sequence *q);

/* For a sequence that loses its seat. */
void handover_abandon(struct sequence *q);
