#include <float.h>
#include <math.h>

#include "backend/cpu/top_k.h"
#include "base/alloc.h"
#include "support/check.h"
#include "support/scores.h"

enum { WIDE = 1 << 20, WIDE_K = 2048 };

static void ranks_sort_as_scores_and_then_by_the_lower_index(void **state)
{
    (void)state;
    const float rising[] = {-INFINITY, -FLT_MAX, -1, -FLT_TRUE_MIN, 0, FLT_TRUE_MIN, 1, FLT_MAX, INFINITY};
    for (size_t i = 0; i < COUNT_OF(rising); i++) {
        const ranked last = rank(rising[i], INT32_MAX);
        assert_true(last > (i ? rank(rising[i - 1], 0) : 0));
        assert_true(last < rank(rising[i], INT32_MAX - 1));
        assert_true(ranked_score(last) == rising[i]);
        assert_int_equal(ranked_index(last), INT32_MAX);
    }
    assert_int_equal(rank(-0.0F, 5), rank(0, 5));
}

static void check_front(ranked *items, int k, const float *scores, int n)
{
    int32_t chosen[WIDE_K];
    sort_by_index(items, k);
    for (int i = 0; i < k; i++)
        chosen[i] = ranked_index(items[i]);
    assert_best(chosen, k, scores, n);
}

static void check_at_once(const float *scores, int n, int k)
{
    ranked *items = xcalloc((size_t)n, sizeof *items);
    for (int i = 0; i < n; i++)
        items[i] = rank(scores[i], i);
    select_best(items, n, k);
    for (int i = 0; i < k; i++)
        assert_true(items[i] >= items[k - 1]);
    check_front(items, k, scores, n);
    free(items);
}

static void check_running(const float *scores, int n, int k, bool backwards)
{
    struct running_top top = {.items = xcalloc(2 * (size_t)k, sizeof(ranked)), .k = k};
    for (int i = 0; i < n; i++) {
        const int index = backwards ? n - 1 - i : i;
        running_top_offer(&top, rank(scores[index], index));
    }
    running_top_trim(&top);
    assert_int_equal(top.count, MIN(k, n));
    check_front(top.items, top.count, scores, n);
    free(top.items);
}

static void check_every_way(const float *scores, int n, int k)
{
    check_at_once(scores, n, MIN(k, n));
    check_running(scores, n, k, false);
    check_running(scores, n, k, true);
}

static void every_short_length_gives_the_best(void **state)
{
    (void)state;
    for (enum score_kind kind = 0; kind < SCORE_KINDS; kind++) {
        float *scores = scores_new(kind, 40);
        for (int n = 1; n <= 40; n++)
            for (int k = 1; k <= 17; k++)
                check_every_way(scores, n, k);
        free(scores);
    }
}

static void a_million_scores_give_the_best(void **state)
{
    (void)state;
    for (enum score_kind kind = 0; kind < SCORE_KINDS; kind++) {
        float *scores = scores_new(kind, WIDE);
        check_every_way(scores, WIDE, WIDE_K);
        free(scores);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_sort_as_scores_and_then_by_the_lower_index),
        cmocka_unit_test(every_short_length_gives_the_best),
        cmocka_unit_test(a_million_scores_give_the_best),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
