#include "comm/mpi/pulse.h"

#include <math.h>

#include "base/clock.h"
#include "base/environment.h"

double pulse_period_s(double timeout_s)
{
    return fmax(0.01, fmin(1, timeout_s / 8));
}

bool join_timeout_read(double *timeout_s, struct error *err)
{
    const char *text = environment_or("CAIRN_JOIN_TIMEOUT", "60");
    char *end;
    *timeout_s = strtod(text, &end);
    return (!*end && *timeout_s > 0) ||
           error_set(err, ERR_USAGE,
                     "CAIRN_JOIN_TIMEOUT is \"%.40s\", but must be a number of seconds above 0", text);
}

double waking_seconds(struct waking_clock *c, double period_s)
{
    const double real_s = clock_seconds();
    if (c->read_at_s > 0)
        c->now_s += fmin(real_s - c->read_at_s, 2 * period_s);
    c->read_at_s = real_s;
    return c->now_s;
}

/* Follows the waiting to its end, or until it has gone round a circle. */
static struct verdict blame_awaited(const struct vitals *ranks, int n_ranks, int waiter)
{
    for (int i = 0; i < n_ranks && ranks[ranks[waiter].pulse.awaited].pulse.activity == RANK_WAITING; i++)
        waiter = ranks[waiter].pulse.awaited;
    return (struct verdict){FOUND_AWAITED, ranks[waiter].pulse.awaited, waiter};
}

struct verdict judge_ranks(const struct vitals *ranks, int n_ranks, double now_s, double timeout_s)
{
    int quietest = -1, busy = -1, waiting = -1;
    double advanced_s = 0;
    for (int i = n_ranks; i-- > 0;) {
        const struct vitals *v = &ranks[i];
        if (v->pulse.activity == RANK_ABSENT)
            continue;
        quietest = quietest < 0 || v->heard_s <= ranks[quietest].heard_s ? i : quietest;
        busy = v->pulse.activity == RANK_BUSY ? i : busy;
        waiting = v->pulse.activity == RANK_WAITING ? i : waiting;
        advanced_s = fmax(advanced_s, v->advanced_s);
    }
    const double silence_s = quietest < 0 ? 0 : now_s - ranks[quietest].heard_s;
    if (silence_s >= timeout_s)
        return (struct verdict){.finding = FOUND_SILENT, .rank = quietest};
    /* A rank that has missed several beats may be the cause, whatever it said last: wait and see. */
    if ((busy < 0 && waiting < 0) || now_s - advanced_s < timeout_s || silence_s > timeout_s / 2)
        return (struct verdict){.finding = FOUND_NOTHING};
    if (busy >= 0)
        return (struct verdict){.finding = FOUND_STUCK, .rank = busy};
    return blame_awaited(ranks, n_ranks, waiting);
}
