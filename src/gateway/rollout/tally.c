#include "gateway/rollout/tally.h"

#include <math.h>

#include "base/alloc.h"

/* The purse is divided among bettors who stake these parts of theirs on each value. Bold ones win fast on
 * steady values, and timid ones on noisy values. For z >= -1, log(1 + stake z) >= stake z - toll z^2, where
 * the toll is -stake - log(1 - stake), rounded up (Fan's inequality). */
static const struct {
    double stake, toll;
} bettors[] = {{0.1, 0.005361}, {0.3, 0.05668}, {0.6, 0.3163}, {0.9, 1.4026}};

enum { N_BETTORS = COUNT_OF(bettors), N_BISECTIONS = 30 };

void tally_add(struct tally_sums *t, struct tally_terms terms, double value)
{
    const double clipped = fmin(fmax(value, -terms.range), terms.range);
    t->count++;
    t->sum += clipped;
    t->squares += clipped * clipped;
}

double tally_mean(const struct tally_sums *t)
{
    return t->count > 0 ? t->sum / t->count : 0;
}

bool tally_shows_above(const struct tally_sums *t, struct tally_terms terms, double bound)
{
    const double worst_loss = terms.range + bound;
    if (worst_loss <= 0 || tally_mean(t) <= bound)
        return false;
    const double gains = (t->sum - t->count * bound) / worst_loss;
    const double squares =
        (t->squares - 2 * bound * t->sum + t->count * bound * bound) / (worst_loss * worst_loss);
    double purse = 0;
    for (size_t i = 0; i < N_BETTORS; i++)
        purse += exp(bettors[i].stake * gains - bettors[i].toll * squares) / N_BETTORS;
    return purse * terms.risk >= 1;
}

static struct tally_sums negated(const struct tally_sums *t)
{
    return (struct tally_sums){t->count, -t->sum, t->squares};
}

bool tally_shows_below(const struct tally_sums *t, struct tally_terms terms, double bound)
{
    const struct tally_sums mirror = negated(t);
    return tally_shows_above(&mirror, terms, -bound);
}

double tally_low(const struct tally_sums *t, struct tally_terms terms)
{
    double shown = -terms.range, open = tally_mean(t);
    for (int i = 0; i < N_BISECTIONS; i++) {
        const double middle = (shown + open) / 2;
        *(tally_shows_above(t, terms, middle) ? &shown : &open) = middle;
    }
    return shown;
}

double tally_high(const struct tally_sums *t, struct tally_terms terms)
{
    const struct tally_sums mirror = negated(t);
    return -tally_low(&mirror, terms);
}
