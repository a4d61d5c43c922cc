#include <string.h>

#include "backend/cpu/streaming/expert_cache.h"
#include "base/alloc.h"
#include "base/random.h"
#include "support/check.h"

enum { N_LAYERS = 5, N_EXPERTS = 20, N_SLOTS = 30 };

/* The cache, and what its slots really hold. */
struct model_cache {
    struct expert_cache *cache;
    int contents[N_SLOTS];
};

/* Returns the hits. Cached experts are computed last, as they may be. */
static int run_round(struct model_cache *m, int layer, const bool used[N_EXPERTS])
{
    int slots[N_EXPERTS];
    expert_cache_begin(m->cache, layer);
    for (int e = 0; e < N_EXPERTS; e++) {
        slots[e] = expert_cache_find(m->cache, e);
        if (used[e])
            expert_cache_use(m->cache, e);
    }
    for (int e = 0; e < N_EXPERTS; e++) {
        if (!used[e] || slots[e] != NOT_CACHED)
            continue;
        const int slot = expert_cache_admit(m->cache, e);
        if (slot != NOT_CACHED) {
            assert_in_range(slot, 0, N_SLOTS - 1);
            m->contents[slot] = layer * N_EXPERTS + e;
        }
        expert_cache_fill(m->cache, e, slot);
    }
    int n_hits = 0;
    for (int e = 0; e < N_EXPERTS; e++) {
        if (used[e] && slots[e] != NOT_CACHED) {
            assert_int_equal(m->contents[slots[e]], layer * N_EXPERTS + e);
            n_hits++;
        }
    }
    return n_hits;
}

static int run_step(struct model_cache *m, int first, int n)
{
    bool used[N_EXPERTS] = {0};
    for (int e = first; e < first + n; e++)
        used[e] = true;
    int n_hits = 0;
    for (int layer = 0; layer < N_LAYERS; layer++)
        n_hits += run_round(m, layer, used);
    return n_hits;
}

static int set_up(void **state)
{
    struct model_cache *m = *state = xcalloc(1, sizeof *m);
    m->cache = expert_cache_new(N_LAYERS, N_EXPERTS, N_SLOTS);
    return 0;
}

static int tear_down(void **state)
{
    expert_cache_free(((struct model_cache *)*state)->cache);
    free(*state);
    return 0;
}

/* Evicting the least recently used would give none. */
static void a_cycle_through_all_experts_hits_every_slot(void **state)
{
    assert_int_equal(run_step(*state, 0, N_EXPERTS), 0);
    for (int step = 0; step < 600; step++)
        assert_int_equal(run_step(*state, 0, N_EXPERTS), N_SLOTS);
}

static void favourites_outlast_a_prompt_and_a_stray_token(void **state)
{
    for (int step = 0; step < 10; step++)
        run_step(*state, 14, 6);
    run_step(*state, 0, N_EXPERTS);
    run_step(*state, 0, 6);
    assert_int_equal(run_step(*state, 14, 6), N_SLOTS);
}

static void a_new_subject_takes_over_however_long_the_old_one_lasted(void **state)
{
    for (int step = 0; step < 5000; step++)
        run_step(*state, 0, 6);
    for (int step = 0; step < 400; step++)
        run_step(*state, 10, 6);
    assert_int_equal(run_step(*state, 10, 6), N_SLOTS);
}

static void a_hit_always_finds_its_own_expert(void **state)
{
    struct random random = {1};
    int n_hits = 0;
    for (int round = 0; round < 5000; round++) {
        bool used[N_EXPERTS] = {0};
        for (int n = random_below(&random, 12); n > 0; n--)
            used[random_below(&random, N_EXPERTS)] = true;
        n_hits += run_round(*state, round % N_LAYERS, used);
    }
    assert_true(n_hits > 5000);
}

static void an_expert_that_was_not_read_whole_is_not_cached(void **state)
{
    struct expert_cache *c = ((struct model_cache *)*state)->cache;
    run_step(*state, 0, 6);
    expert_cache_begin(c, 0);
    expert_cache_use(c, 19);
    const int slot = expert_cache_admit(c, 19);
    assert_int_not_equal(slot, NOT_CACHED);
    for (int e = 0; e < N_EXPERTS; e++)
        assert_int_not_equal(expert_cache_find(c, e), slot);
    assert_int_equal(expert_cache_admit(c, 19), slot);
}

static void slots_that_are_taken_back_are_emptied_and_fill_again(void **state)
{
    struct model_cache *m = *state;
    run_step(m, 0, N_EXPERTS);
    expert_cache_limit(m->cache, 12);
    memset(m->contents + 12, -1, (N_SLOTS - 12) * sizeof *m->contents);
    assert_int_equal(run_step(m, 0, N_EXPERTS), 12);
    expert_cache_limit(m->cache, N_SLOTS);
    assert_int_equal(run_step(m, 0, N_EXPERTS), 12);
    assert_int_equal(run_step(m, 0, N_EXPERTS), N_SLOTS);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {TEST(a_cycle_through_all_experts_hits_every_slot),
                                       TEST(favourites_outlast_a_prompt_and_a_stray_token),
                                       TEST(a_new_subject_takes_over_however_long_the_old_one_lasted),
                                       TEST(slots_that_are_taken_back_are_emptied_and_fill_again),
                                       TEST(a_hit_always_finds_its_own_expert),
                                       TEST(an_expert_that_was_not_read_whole_is_not_cached)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
