/* When a replica is ejected, and when it comes back. It touches no socket or clock.
 *
 * One that takes no connection or says that it is not ready is ejected at once, and one that leaves its
 * checks unanswered after the second. One that passes its checks but fails requests gets *strikes*. Each
 * ejection lasts twice as long as the last, and ends with a check that passes. */
#pragma once

#include "gateway/fleet.h"

enum { MAX_STRIKES = 3, MAX_MISSES = 2 };

void health_pass(struct fleet *f, struct replica *r, const struct replica_report *report, double now_s);
void health_fail(struct fleet *f, struct replica *r, const char *why, double now_s);
void health_miss(struct fleet *f, struct replica *r, double now_s); /* no answer in time */

/* The fault may lie with the requests, so strikes never eject more than half of a pool. */
void health_strike(struct fleet *f, struct replica *r, const char *why, double now_s);
void health_clear_strikes(struct replica *r);

/* It has refused a request for want of room, which is no fault. */
void health_note_full(struct replica *r, double now_s);
