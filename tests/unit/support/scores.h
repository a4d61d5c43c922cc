/* Scores that are hard to select from, and the definition of a right selection. */
#pragma once

#include <stdint.h>

enum score_kind {
    SCORES_SPREAD,
    SCORES_EQUAL,
    SCORES_ZEROS,     /* of either sign, and a few others */
    SCORES_CLUSTERED, /* they differ only in their last two bits */
    SCORES_INFINITE,  /* of either sign, and a few others */
    SCORES_RISING,
    SCORE_KINDS
};

float *scores_new(enum score_kind kind, int n); /* the caller frees them */

/* `chosen` must be the best k of n, in ascending order, with ties given to the lower index. */
void assert_best(const int32_t *chosen, int k, const float *scores, int n);
