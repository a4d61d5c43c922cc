#include "gateway/rollout/matcher.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* A pair's work may differ by a factor of 2, and its context by 4. Its load may differ by any, or a canary
 * that is always idler or busier would never be judged. */
static const double widest_gaps[N_TRAITS] = {0.7, 1.4, INFINITY};
static const double gap_weights[N_TRAITS] = {2, 0.5, 1};
static const double longest_wait_s = 900;

/* Pulls a slope towards zero until its trait has varied enough to show it. */
static const double ridge = 2;

/* Welford's update. */
static void learn(struct matcher *m, enum side side, const struct timing *t)
{
    double *means = m->sides[side].means, deviations[N_TRAITS + 1];
    const double part = 1 / ++m->sides[side].count;
    for (int i = 0; i <= N_TRAITS; i++) {
        deviations[i] = (i < N_TRAITS ? t->traits[i] : t->log_time) - means[i];
        means[i] += deviations[i] * part;
    }
    for (int i = 0; i < N_TRAITS; i++)
        for (int j = 0; j <= N_TRAITS; j++)
            m->products[i][j] += deviations[i] * deviations[j] * (1 - part);
}

/* Least squares, by elimination. The ridge makes the matrix positive definite, so no pivot is zero. */
static void fit_slopes(const struct matcher *m, double slopes[N_TRAITS])
{
    double rows[N_TRAITS][N_TRAITS + 1];
    memcpy(rows, m->products, sizeof rows);
    for (int i = 0; i < N_TRAITS; i++)
        rows[i][i] += ridge;
    for (int pivot = 0; pivot < N_TRAITS; pivot++)
        for (int i = 0; i < N_TRAITS; i++) {
            const double factor = i == pivot ? 0 : rows[i][pivot] / rows[pivot][pivot];
            for (int j = pivot; j <= N_TRAITS; j++)
                rows[i][j] -= factor * rows[pivot][j];
        }
    for (int i = 0; i < N_TRAITS; i++)
        slopes[i] = rows[i][N_TRAITS] / rows[i][i];
    slopes[TRAIT_LOAD] = MAX(slopes[TRAIT_LOAD], 0); /* load never makes a request faster */
}

static double distance(const struct timing *a, const struct timing *b)
{
    double sum = 0;
    for (int i = 0; i < N_TRAITS; i++) {
        const double gap = fabs(a->traits[i] - b->traits[i]);
        if (gap > widest_gaps[i])
            return INFINITY;
        sum += gap_weights[i] * gap * gap;
    }
    return sum;
}

static void stop_waiting(struct matcher *m, enum side side, int place)
{
    m->sides[side].n_waiting -= m->sides[side].is_waiting[place];
    m->sides[side].is_waiting[place] = false;
}

/* Of equals, the latest. The result lasts until the side gets another. */
static const struct timing *take_nearest(struct matcher *m, enum side side, const struct timing *t)
{
    int best = -1, place = m->sides[side].next;
    double least = INFINITY;
    for (int left = m->sides[side].n_waiting; left > 0;) {
        place = (place ? place : MATCHER_WAITING) - 1;
        if (!m->sides[side].is_waiting[place])
            continue;
        left--;
        const struct timing *other = &m->sides[side].waiting[place];
        const double d = t->time_s - other->time_s <= longest_wait_s ? distance(t, other) : INFINITY;
        if (d < least) {
            least = d;
            best = place;
        }
    }
    if (best < 0)
        return NULL;
    stop_waiting(m, side, best);
    return &m->sides[side].waiting[best];
}

static void start_waiting(struct matcher *m, enum side side, const struct timing *t)
{
    const int place = m->sides[side].next;
    stop_waiting(m, side, place);
    m->sides[side].waiting[place] = *t;
    m->sides[side].is_waiting[place] = true;
    m->sides[side].n_waiting++;
    m->sides[side].next = (place + 1) % MATCHER_WAITING;
}

bool matcher_add(struct matcher *m, enum side side, const struct timing *t, double *log_ratio)
{
    const struct timing *other = take_nearest(m, side == SIDE_CANARY ? SIDE_STABLE : SIDE_CANARY, t);
    if (other) {
        double slopes[N_TRAITS], excess = t->log_time - other->log_time;
        fit_slopes(m, slopes);
        for (int i = 0; i < N_TRAITS; i++)
            excess -= slopes[i] * (t->traits[i] - other->traits[i]);
        *log_ratio = side == SIDE_CANARY ? excess : -excess;
    } else {
        start_waiting(m, side, t);
    }
    learn(m, side, t);
    return other != NULL;
}

void matcher_clear(struct matcher *m)
{
    for (int side = 0; side < N_SIDES; side++)
        for (int place = 0; place < MATCHER_WAITING; place++)
            stop_waiting(m, side, place);
}
