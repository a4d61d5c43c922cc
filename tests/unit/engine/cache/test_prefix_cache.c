/* What the prefix cache saves, in simulation. */
#include "base/alloc.h"
#include "support/check.h"
#include "support/simulation.h"

static struct id_list random_ids(int n)
{
    struct id_list ids = {0};
    toy_add_random(&ids, n, &(struct random){(uint64_t)n});
    return ids;
}

static void change(struct id_list *ids, int at)
{
    ids->ids[at] = (ids->ids[at] + 1) % TOY_POISON;
}

static void without_state_a_hit_is_exact_to_the_token(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(2, 100, 0, 100));
    struct id_list ids = random_ids(300);
    assert_int_equal(simulation_cached(sim, ids.ids, 300, 1), 0);
    for (int n = 1; n <= 300; n++)
        assert_int_equal(simulation_cached(sim, ids.ids, (size_t)n, 0), n - 1);
    assert_int_equal(scheduler_stats(&sim->scheduler).n_cached_pages, 5); /* no page is there twice */
    for (int at = 299; at >= 0; at -= 13) {
        change(&ids, at);
        assert_int_equal(simulation_cached(sim, ids.ids, 300, 1), at);
    }
    id_list_free(&ids);
    simulation_free(sim);
}

static void with_state_a_repeat_recomputes_one_token_around_every_page_edge(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(2, 100, 8, 100));
    for (int edge = PAGE_TOKENS; edge <= 3 * PAGE_TOKENS; edge += PAGE_TOKENS) {
        for (int n = edge - 1; n <= edge + 2; n++) {
            struct id_list ids = random_ids(n);
            simulation_cached(sim, ids.ids, ids.count, 3);
            assert_int_equal(simulation_cached(sim, ids.ids, ids.count, 3), n - 1);
            id_list_free(&ids);
        }
    }
    simulation_free(sim);
}

static void a_shared_start_gets_a_snapshot_where_prompts_part(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(2, 200, 16, 512));
    struct id_list ids = random_ids(3000);
    simulation_cached(sim, ids.ids, ids.count, 1);
    change(&ids, 2800);
    assert_int_equal(simulation_cached(sim, ids.ids, ids.count, 1), 2560);
    change(&ids, 2800);
    assert_int_equal(simulation_cached(sim, ids.ids, ids.count, 1), 2800);
    id_list_free(&ids);
    simulation_free(sim);
}

static void requests_that_arrive_together_share_one_prefill(void **state)
{
    (void)state;
    for (int n_slots = 0; n_slots <= 9; n_slots += 9) {
        struct simulation *sim = simulation_new(toy_budget(8, 200, n_slots, 512));
        struct id_list ids = random_ids(2030);
        struct toy_job *jobs[8];
        for (size_t i = 0; i < COUNT_OF(jobs); i++) {
            change(&ids, 2000);
            jobs[i] = simulation_submit(sim, ids.ids, ids.count, 1, NULL);
        }
        simulation_drain(sim);
        assert_int_equal(sim->scheduler.stats.total_computed_tokens, 2000 + 8 * 30);
        for (size_t i = 0; i < COUNT_OF(jobs); i++)
            toy_job_free(jobs[i]);
        id_list_free(&ids);
        simulation_free(sim);
    }
}

static void salts_keep_tenants_apart(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(4, 100, 16, 512));
    struct id_list ids = random_ids(200);
    const char *salts[] = {NULL, "a", "b", "a"};
    struct toy_job *jobs[COUNT_OF(salts)];
    for (size_t i = 0; i < COUNT_OF(salts); i++)
        jobs[i] = simulation_submit(sim, ids.ids, ids.count, 1, salts[i]);
    simulation_drain(sim);
    for (size_t i = 0; i < COUNT_OF(salts); i++) {
        assert_int_equal(jobs[i]->n_cached, i == 3 ? 199 : 0);
        toy_job_free(jobs[i]);
    }
    id_list_free(&ids);
    simulation_free(sim);
}

static void snapshots_of_a_long_prompt_thin_out_evenly(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(1, 600, 10, 512));
    struct id_list ids = random_ids(32768);
    simulation_cached(sim, ids.ids, ids.count, 1);
    for (int at = 1000; at < 32768; at += 1000) {
        struct lease lease;
        const struct cache_key root = key_extend(&sim->scheduler.fingerprint, NULL, 0);
        cache_find(&sim->scheduler.cache, &lease, &root, ids.ids, at);
        assert_in_range(at - lease.n_tokens, 0, 8192);
        cache_release(&sim->scheduler.cache, &lease, RELEASE_UNUSED);
    }
    id_list_free(&ids);
    simulation_free(sim);
}

static void a_pool_full_of_old_conversations_still_serves_an_edit(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(2, 2000, 64, 512));
    for (int n = 600; n < 700; n++) {
        struct id_list old = random_ids(n);
        simulation_cached(sim, old.ids, old.count, 100);
        id_list_free(&old);
    }
    struct id_list ids = random_ids(1500);
    struct toy_job *t = simulation_submit(sim, ids.ids, ids.count, 200, NULL);
    simulation_drain(sim);
    id_list_extend(&ids, t->reply.ids, t->reply.count);
    toy_job_free(t);
    change(&ids, 1650);
    assert_in_range(simulation_cached(sim, ids.ids, ids.count, 1), 1650 - 63, 1650);
    change(&ids, 1400);
    assert_int_equal(simulation_cached(sim, ids.ids, ids.count, 1), 1024);
    id_list_free(&ids);
    simulation_free(sim);
}

static void a_pool_full_of_long_conversations_still_serves_a_short_one(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(2, 10000, 64, 512));
    for (int n = 4000; n < 4100; n++) {
        struct id_list old = random_ids(n);
        simulation_cached(sim, old.ids, old.count, 100);
        id_list_free(&old);
    }
    struct id_list ids = random_ids(40);
    struct toy_job *t = simulation_submit(sim, ids.ids, ids.count, 3, NULL);
    simulation_drain(sim);
    id_list_extend(&ids, t->reply.ids, t->reply.count);
    toy_job_free(t);
    struct id_list other = random_ids(41);
    simulation_cached(sim, other.ids, other.count, 3);
    assert_int_equal(simulation_cached(sim, ids.ids, 40, 3), 39);
    assert_int_equal(simulation_cached(sim, ids.ids, 43, 3), 42);
    id_list_free(&other);
    id_list_free(&ids);
    simulation_free(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_state_a_hit_is_exact_to_the_token),
        cmocka_unit_test(with_state_a_repeat_recomputes_one_token_around_every_page_edge),
        cmocka_unit_test(a_shared_start_gets_a_snapshot_where_prompts_part),
        cmocka_unit_test(requests_that_arrive_together_share_one_prefill),
        cmocka_unit_test(salts_keep_tenants_apart),
        cmocka_unit_test(snapshots_of_a_long_prompt_thin_out_evenly),
        cmocka_unit_test(a_pool_full_of_old_conversations_still_serves_an_edit),
        cmocka_unit_test(a_pool_full_of_long_conversations_still_serves_a_short_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
