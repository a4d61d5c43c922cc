#include "gateway/scaling/policy.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

#define SEAT_TARGET 0.75  /* of the sequences that a replica can run at once */
#define UNKNOWN_SEATS 32  /* for a worker that does not say: the default of `cairn serve` */
#define SHRINK_MARGIN 0.8 /* fewer replicas must have stayed below this part of every target */
#define SOME_NEED 1e-3    /* of a pool that had any request at all: it keeps one replica */
#define LATENCY_FADE 0.95 /* so the median is of the last twenty requests or so */
#define LEAST_TIMED 6     /* requests, before latency counts */
#define STRAIN_LIFE 12    /* in waits before shrinking; traffic changes, so what was learned is tried again */
#define REGRET_SPAN 6 /* in the same waits: growing again within this shows that shrinking was a mistake */
#define MOST_REGRETS 3
#define LONGEST_RETRY 64 /* in units of `retry_after_s` */
#define ROUNDING 1e-6

const char *const scaling_signal_names[N_SIGNALS] = {"requests", "cache", "queue", "latency", "refusals"};

static const char *const complaints[N_SIGNALS] = {"its open requests", "the cache that its sequences hold",
                                                  "its queue", "its latency", "the requests that it refuses"};

static int whole_replicas(double need)
{
    return (int)ceil(fmin(need, 1e6) - ROUNDING);
}

static double start_time(const struct pool_policy *p, const struct scaling_rules *rules)
{
    return p->start_s > 0 ? p->start_s : rules->start_s;
}

/* What is slow to get back is given up late. */
static double shrink_wait(const struct pool_policy *p, const struct scaling_rules *rules)
{
    return fmax(rules->shrink_after_s, start_time(p, rules));
}

void policy_count_request(struct pool_policy *p, const struct scaling_rules *rules,
                          const struct served_request *request)
{
    p->n_ended++;
    p->n_refused += request->was_refused;
    const bool has_first = rules->first_token_s > 0 && request->first_token_s >= 0;
    const bool has_between = rules->between_tokens_s > 0 && request->between_tokens_s >= 0;
    if (request->started_s < p->timed_from_s || !(has_first || has_between))
        return;
    p->n_timed = p->n_timed * LATENCY_FADE + 1;
    p->n_late =
        p->n_late * LATENCY_FADE + ((has_first && request->first_token_s > rules->first_token_s) ||
                                    (has_between && request->between_tokens_s > rules->between_tokens_s));
}

static void back_off(struct pool_policy *p, const struct scaling_rules *rules, int n_faults, double now_s)
{
    if (n_faults > 0)
        p->retry_s = fmax(p->retry_s, now_s + rules->retry_after_s * fmin(exp2(n_faults - 1), LONGEST_RETRY));
}

void policy_count_start(struct pool_policy *p, double took_s)
{
    if (took_s > 0)
        p->start_s = p->start_s > 0 ? (p->start_s + took_s) / 2 : took_s;
    if (p->n_failures > 0)
        p->retry_s = 0;
    p->n_failures = 0;
}

void policy_count_failed_start(struct pool_policy *p, const struct scaling_rules *rules, double began_s,
                               double now_s)
{
    p->n_owed++;
    if (p->n_failures > 0 && began_s <= p->failure_s)
        return;
    p->n_failures = MIN(p->n_failures + 1, LONGEST_RETRY);
    p->failure_s = now_s;
    back_off(p, rules, p->n_failures, now_s);
}

/* The first is replaced at once. Successors that follow it closely may be dying of the same cause. */
void policy_count_death(struct pool_policy *p, const struct scaling_rules *rules, double began_s,
                        double now_s)
{
    const double memory_s = 2 * (LONGEST_RETRY * rules->retry_after_s + start_time(p, rules));
    const bool follows = p->n_deaths > 0 && now_s - p->death_s < memory_s;
    p->n_owed++;
    if (follows && began_s < p->death_s)
        return;
    p->n_deaths = follows ? MIN(p->n_deaths + 1, LONGEST_RETRY) : 1;
    p->death_s = now_s;
    back_off(p, rules, p->n_deaths - 1, now_s);
}

void policy_forgive(struct pool_policy *p)
{
    p->retry_s = p->n_failures = p->n_deaths = 0;
}

/* While starts fail they are spaced out, but none waits for the last to end: that one may hang. */
void policy_count_launch(struct pool_policy *p, const struct scaling_rules *rules, double now_s)
{
    p->n_owed = MAX(p->n_owed - 1, 0);
    back_off(p, rules, p->n_failures, now_s);
}

static void add_to_period(struct pool_policy *p, const struct scaling_rules *rules, const struct pool_view *v,
                          double span_s)
{
    const double seats = v->n_seats > 0 ? v->n_seats : UNKNOWN_SEATS;
    double *needs = p->open.needs;
    needs[SIGNAL_REQUESTS] +=
        span_s * v->n_requests / (rules->requests > 0 ? rules->requests : SEAT_TARGET * seats);
    if (v->cache_tokens > 0)
        needs[SIGNAL_CACHE] += span_s * v->held_tokens / (rules->cache * v->cache_tokens);
    needs[SIGNAL_QUEUE] += span_s * v->n_waiting / rules->queue;
    p->open.n_requests += span_s * v->n_requests;
    p->open_s += span_s;
}

static void close_period(struct pool_policy *p)
{
    struct scaling_period *last = p->periods;
    memmove(last + 1, last, (SCALING_PERIODS - 1) * sizeof *last);
    last->n_requests = p->open.n_requests / p->open_s;
    for (int s = 0; s < N_SIGNALS; s++)
        last->needs[s] = p->open.needs[s] / p->open_s;
    if (p->n_ended > 0)
        last->needs[SIGNAL_REQUESTS] = fmax(last->needs[SIGNAL_REQUESTS], SOME_NEED);

    /* A request that has its replica to itself is slow for reasons that another replica would not mend. */
    if (p->n_timed >= LEAST_TIMED && p->n_late > p->n_timed / 2 && last->n_requests > p->n_ready)
        last->needs[SIGNAL_LATENCY] = p->n_ready + 1;
    if (p->n_refused > 0)
        last->needs[SIGNAL_REFUSALS] = p->n_ready + 1;

    for (int s = 0; s < N_SIGNALS; s++) {
        p->needs[s] = 0;
        for (int i = 0; i < SCALING_PERIODS; i++)
            p->needs[s] += p->periods[i].needs[s] / SCALING_PERIODS;
    }
    p->open = (struct scaling_period){0};
    p->open_s = p->n_ended = p->n_refused = 0;
}

static enum scaling_signal greatest(const double *needs)
{
    enum scaling_signal most = 0;
    for (enum scaling_signal s = 1; s < N_SIGNALS; s++)
        if (needs[s] > needs[most])
            most = s;
    return most;
}

static double load_of(const struct scaling_period *period)
{
    return fmax(period->needs[SIGNAL_REQUESTS], period->needs[SIGNAL_CACHE]);
}

/* Only a rise through four quarters in a row is projected, and by the least of them. Noise and steps give
 * none. */
static void follow_trend(struct pool_policy *p, const struct scaling_rules *rules, double span_s)
{
    p->mark_sum += load_of(p->periods) * span_s;
    p->mark_s += span_s;
    if (p->mark_s < start_time(p, rules) / SCALING_PERIODS)
        return;
    memmove(p->marks + 1, p->marks, SCALING_PERIODS * sizeof *p->marks);
    p->marks[0] = p->mark_sum / p->mark_s;
    p->n_marks = MIN(p->n_marks + 1, SCALING_PERIODS + 1);
    double rise = p->n_marks > SCALING_PERIODS ? INFINITY : 0;
    for (int i = 0; i < SCALING_PERIODS; i++)
        rise = fmin(rise, p->marks[i] - p->marks[i + 1]);
    p->ahead = fmax(rise, 0) * start_time(p, rules) / p->mark_s;
    p->mark_sum = p->mark_s = 0;
}

/* What three of the four periods need, so that one burst starts nothing and one lull stops nothing. */
static double lasting_need(const struct pool_policy *p, double ahead)
{
    double least = INFINITY, second = INFINITY;
    for (int i = 0; i < SCALING_PERIODS; i++) {
        const struct scaling_period *period = &p->periods[i];
        const double need = fmax(period->needs[greatest(period->needs)], load_of(period) + ahead);
        second = fmin(second, fmax(least, need));
        least = fmin(least, need);
    }
    return second;
}

static void PRINTF_LIKE(3, 4) want(struct pool_policy *p, int count, const char *reason_format, ...)
{
    p->n_owed += MAX(count - p->wanted, 0);
    p->wanted = count;
    p->low_s = p->low_peak = 0;
    va_list args;
    va_start(args, reason_format);
    vsnprintf(p->reason, sizeof p->reason, reason_format, args);
    va_end(args);
}

static double mean_requests(const struct pool_policy *p)
{
    double sum = 0;
    for (int i = 0; i < SCALING_PERIODS; i++)
        sum += p->periods[i].n_requests;
    return sum / SCALING_PERIODS;
}

static void consider_growing(struct pool_policy *p, const struct scaling_rules *rules, double now_s)
{
    /* A backlog overstates what will be needed once it has gone, so the pool at most doubles at a time. */
    const int most = MIN(rules->max, p->n_ready + MAX(p->n_ready, 2));
    const int needed = whole_replicas(lasting_need(p, 0)),
              expected = whole_replicas(lasting_need(p, p->ahead));
    const enum scaling_signal cause = greatest(p->needs);

    /* Queues, latency and refusals vanish once the pool has grown. Remember the load that brought them on, or
     * it would shrink back into them. */
    if (needed > p->n_ready && p->n_ready > 0 && cause >= SIGNAL_QUEUE) {
        const double strain = fmax(mean_requests(p) / p->n_ready, 1);
        p->strain = p->strain > 0 ? fmin(p->strain, strain) : strain;
        p->strain_s = now_s;
    }
    if (MIN(expected, most) <= p->wanted)
        return;
    if (p->shrunk_s > 0)
        p->n_regrets = now_s - p->shrunk_s < REGRET_SPAN * shrink_wait(p, rules)
                           ? MIN(p->n_regrets + 1, MOST_REGRETS)
                           : 0;
    p->shrunk_s = 0;
    if (needed > p->wanted)
        want(p, MIN(expected, most), "for %g s, %s called for %d replicas, and it has %d ready",
             rules->grow_after_s, complaints[cause], needed, p->n_ready);
    else
        want(p, MIN(expected, most),
             "its load is rising, and will call for %d replicas within the %.0f s of a start", expected,
             start_time(p, rules));
}

static void consider_shrinking(struct pool_policy *p, const struct scaling_rules *rules, double span_s,
                               double now_s)
{
    if (now_s - p->strain_s > STRAIN_LIFE * shrink_wait(p, rules))
        p->strain = 0;
    double need = fmax(p->needs[greatest(p->needs)],
                       fmax(p->needs[SIGNAL_REQUESTS], p->needs[SIGNAL_CACHE]) + p->ahead);
    if (p->strain > 0)
        need = fmax(need, mean_requests(p) / p->strain);
    const int enough = MAX(whole_replicas(need / SHRINK_MARGIN), rules->min);
    if (enough >= p->wanted) {
        p->low_s = p->low_peak = 0;
        return;
    }
    p->low_peak = MAX(p->low_peak, enough);
    /* Each regret doubles the wait, unless there is no doubt. */
    p->low_s += need <= (p->wanted - 1) * SHRINK_MARGIN / 4 ? span_s : span_s / exp2(p->n_regrets);
    if (p->low_s < shrink_wait(p, rules))
        return;
    want(p, p->low_peak, "for at least %g s, %d would have had room to spare",
         round(10 * shrink_wait(p, rules)) / 10, p->low_peak);
    p->shrunk_s = now_s;
}

/* Replicas that turn up, as after a restart, go only as any others do. A platform that follows the wanted
 * count also adds some for its own updates, and following those would ratchet the pool up to its maximum. So
 * does a rollout, with those of its other version. */
static void follow_arrivals(struct pool_policy *p, const struct scaling_rules *rules,
                            const struct pool_view *v, double now_s)
{
    const int n_present = v->has_launcher && v->is_rolling_out ? v->n_own : v->n_ready + v->n_coming;
    const bool follows = v->has_launcher || now_s - p->begun_s < shrink_wait(p, rules);
    if (follows && n_present > p->n_present && MIN(n_present, rules->max) > p->wanted)
        want(p, MIN(n_present, rules->max), "it was found to have %d", n_present);
    p->n_present = n_present;
    if (v->n_ready != p->n_ready) {
        p->n_timed = p->n_late = 0;
        p->timed_from_s = now_s;
        /* These two asked for one more than there were, and have been answered. */
        for (int i = 0; i < SCALING_PERIODS && v->n_ready > p->n_ready; i++)
            p->periods[i].needs[SIGNAL_LATENCY] = p->periods[i].needs[SIGNAL_REFUSALS] = 0;
    }
    p->n_ready = v->n_ready;
}

bool policy_observe(struct pool_policy *p, const struct scaling_rules *rules, const struct pool_view *view,
                    double now_s)
{
    const int before = p->wanted;
    if (!p->has_begun) {
        p->has_begun = true;
        p->begun_s = p->seen_s = now_s;
        want(p, rules->min, "that is its minimum");
        p->n_owed =
            MAX(p->wanted - view->n_ready - view->n_coming - view->n_leaving, 0); /* after a restart */
    }
    if (p->wanted < rules->min)
        want(p, rules->min, "that is its minimum");
    if (p->wanted > rules->max)
        want(p, rules->max, "that is its maximum");
    follow_arrivals(p, rules, view, now_s);
    p->n_ended += view->is_asked;
    if (view->is_asked && p->wanted == 0 && rules->max > 0)
        want(p, 1, "a request came, and it has no replica");

    /* After a pause of the gateway's, one view must not stand for all that time. */
    const double period_s = rules->grow_after_s / SCALING_PERIODS;
    add_to_period(p, rules, view, fmin(now_s - p->seen_s, fmax(period_s, 1)));
    p->seen_s = now_s;
    if (p->open_s >= period_s) {
        const double span_s = p->open_s;
        close_period(p);
        follow_trend(p, rules, span_s);
        consider_growing(p, rules, now_s);
        consider_shrinking(p, rules, span_s, now_s);
    }
    /* The rollout may have made up for a loss itself. */
    p->n_owed = view->is_rolling_out ? MIN(p->n_owed, MAX(p->wanted - view->n_own, 0)) : 0;
    return p->wanted != before;
}

enum scaling_move policy_move(const struct pool_policy *p, const struct pool_view *view, double now_s)
{
    const int n_present = view->n_ready + view->n_coming;
    const bool may_start = view->has_launcher && now_s >= p->retry_s;
    /* The place of one that leaves during a rollout is meant for its successor. */
    if (view->is_rolling_out)
        return may_start && p->n_owed > 0 && view->n_leaving == 0 ? MOVE_START : MOVE_NONE;
    if (n_present < p->wanted)
        return may_start ? MOVE_START : MOVE_NONE;
    return n_present > p->wanted && view->n_stoppable > 0 ? MOVE_STOP : MOVE_NONE;
}

/* Held tokens count twice: their conversations are certainly alive, and the drain must wait for them. */
static int64_t tokens_lost(const struct spare_replica *r)
{
    return 2 * r->held_tokens + r->cached_tokens;
}

static bool costs_less(const struct spare_replica *a, const struct spare_replica *b)
{
    if (a->is_ready != b->is_ready)
        return b->is_ready;
    if (a->is_last_of_version != b->is_last_of_version)
        return b->is_last_of_version;
    if (tokens_lost(a) != tokens_lost(b))
        return tokens_lost(a) < tokens_lost(b);
    return a->n_requests != b->n_requests ? a->n_requests < b->n_requests : a->began_s > b->began_s;
}

size_t policy_cheapest(const struct spare_replica *spares, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (costs_less(&spares[i], &spares[best]))
            best = i;
    return best;
}
