/* What a stream of bounded values says about their mean, at any moment.
 *
 * To test a claim such as "the mean is at most m", the tally bets against it on every value. While the claim
 * is true, the chance that the winnings EVER reach 1 / risk is at most `risk` (Ville's inequality). So it may
 * be asked after each value, and it assumes nothing of their distribution. The winnings are bounded below by
 * a function of the count, the sum and the sum of squares, and those are all that it keeps. */
#pragma once

#include <stdbool.h>

/* It starts as `{0}`. */
struct tally_sums {
    double count, sum, squares;
};

/* Of one tally, for all its life. Values beyond ±`range` count as ±`range`. */
struct tally_terms {
    double range, risk;
};

void tally_add(struct tally_sums *t, struct tally_terms terms, double value);

/* 0 for an empty one. */
double tally_mean(const struct tally_sums *t);

bool tally_shows_above(const struct tally_sums *t, struct tally_terms terms, double bound);
bool tally_shows_below(const struct tally_sums *t, struct tally_terms terms, double bound);

/* The tightest bounds that it shows. */
double tally_low(const struct tally_sums *t, struct tally_terms terms);
double tally_high(const struct tally_sums *t, struct tally_terms terms);
