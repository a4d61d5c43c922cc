#include "support/scores.h"

#include <math.h>

#include "base/alloc.h"
#include "base/dtype.h"
#include "base/random.h"
#include "support/check.h"

static float draw_score(enum score_kind kind, int index, struct random *random)
{
    const float any = random_signed(random);
    const bool rare = random_below(random, 1000) == 0;
    switch (kind) {
    case SCORES_EQUAL:
        return 3;
    case SCORES_ZEROS:
        return rare ? any : copysignf(0, any);
    case SCORES_CLUSTERED:
        return f32_from_bits(f32_bits(7) + (uint32_t)random_below(random, 4));
    case SCORES_INFINITE:
        return rare ? copysignf(INFINITY, any) : index % 2000 ? -INFINITY : any;
    case SCORES_RISING:
        return (float)(index - 100);
    default:
        return any;
    }
}

float *scores_new(enum score_kind kind, int n)
{
    struct random random = {kind};
    float *scores = xcalloc((size_t)n, sizeof *scores);
    for (int i = 0; i < n; i++)
        scores[i] = draw_score(kind, i, &random);
    return scores;
}

static bool beats(const float *scores, int a, int b)
{
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
}

void assert_best(const int32_t *chosen, int k, const float *scores, int n)
{
    int worst = chosen[0];
    for (int i = 0; i < k; i++) {
        assert_in_range(chosen[i], i ? chosen[i - 1] + 1 : 0, n - 1);
        if (beats(scores, worst, chosen[i]))
            worst = chosen[i];
    }
    int n_better = 0;
    for (int i = 0; i < n; i++)
        n_better += beats(scores, i, worst);
    assert_int_equal(n_better, k - 1);
}
