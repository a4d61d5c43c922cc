/* The scheduler's other half: giving sequences their seats, and taking them back. */
#pragma once

#include "engine/scheduler.h"

/* Seats waiting sequences for as long as there are seats and pages. */
void seats_fill(struct scheduler *s);

/* Goes on with the running sequences' reads from the disk, and their parcels. Returns false if one failed,
 * and waits again. */
bool seats_restore(struct scheduler *s);

/* Sends one running sequence back to wait; or fails, if the one whose turn it is has something in flight. */
bool seats_preempt(struct scheduler *s);

/* Ends a running sequence, whose `end` is set, once it has nothing in flight. */
void seats_retire(struct scheduler *s, struct sequence *q, enum release how);

/* One of its steps or parcels has landed. */
void seats_land(struct scheduler *s, struct sequence *q);

bool seats_are_in_flight(const struct scheduler *s);

void seats_drop_cancelled(struct scheduler *s);
