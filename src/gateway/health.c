#include "gateway/health.h"

#include <math.h>
#include <stdio.h>

#include "base/alloc.h"

static const double FIRST_EJECTION_S = 0.5, LONGEST_EJECTION_S = 30;
static const double FORGIVEN_S = 60; /* of being ready, after which ejections are short again */
static const double FULL_S = 1;      /* as the worker's Retry-After has it */

static void eject(struct fleet *f, struct replica *r, const char *why, double now_s)
{
    if (r->state == REPLICA_READY) {
        r->n_ejections = now_s - r->since_s > FORGIVEN_S ? 1 : r->n_ejections + 1;
        r->back_s = now_s + fmin(ldexp(FIRST_EJECTION_S, r->n_ejections - 1), LONGEST_EJECTION_S);
    }
    if (r->state < REPLICA_DRAINING)
        fleet_set_state(f, r, r->state == REPLICA_STARTING ? REPLICA_STARTING : REPLICA_EJECTED, why, now_s);
}

void health_pass(struct fleet *f, struct replica *r, const struct replica_report *report, double now_s)
{
    r->report = *report;
    r->report.time_s = now_s;
    r->n_misses = 0;
    r->passes_checks = true;
    r->n_foreign = MAX(report->n_running + report->n_waiting - r->load.n_requests, 0);
    r->foreign_tokens = r->n_foreign ? MAX(report->held_tokens - r->load.held_tokens, 0) : 0;
    if (r->state == REPLICA_STARTING || (r->state == REPLICA_EJECTED && now_s >= r->back_s))
        fleet_set_state(f, r, REPLICA_READY, "it passed a health check", now_s);
}

void health_fail(struct fleet *f, struct replica *r, const char *why, double now_s)
{
    r->n_misses = 0;
    r->passes_checks = false;
    eject(f, r, why, now_s);
}

void health_miss(struct fleet *f, struct replica *r, double now_s)
{
    r->passes_checks = false;
    r->n_misses = MIN(r->n_misses + 1, MAX_MISSES);
    if (r->n_misses == MAX_MISSES || r->state == REPLICA_STARTING)
        eject(f, r, "it does not answer its health checks", now_s);
}

void health_strike(struct fleet *f, struct replica *r, const char *why, double now_s)
{
    r->n_strikes = MIN(r->n_strikes + 1, MAX_STRIKES);
    if (r->n_strikes < MAX_STRIKES || r->state != REPLICA_READY ||
        fleet_count(f, NULL, r->pool, REPLICA_READY) < fleet_count(f, NULL, r->pool, REPLICA_EJECTED) + 2)
        return;
    char reason[sizeof r->reason];
    snprintf(reason, sizeof reason, "it failed %d requests in a row; at the last, %s", MAX_STRIKES, why);
    eject(f, r, reason, now_s);
}

void health_clear_strikes(struct replica *r)
{
    r->n_strikes = 0;
}

void health_note_full(struct replica *r, double now_s)
{
    r->full_until_s = now_s + FULL_S;
}
