/* The scheduler's other half: giving sequences their seats, and taking them back. */
#pragma once

#include "engine/scheduler.h"

/* Seats waiting sequences for as long as there are seats and pages. */
void seats_fill(struct scheduler *s);

/* Goes on with the running sequences' reads from the disk. Returns false if one failed, and waits again. */
bool seats_restore(struct scheduler *s);

/* Sends one running sequence back to wait. */
void seats_preempt(struct scheduler *s);

/* Ends a running sequence, whose `end` is set. */
void seats_retire(struct scheduler *s, struct sequence *q, enum release how);

void seats_drop_cancelled(struct scheduler *s);
