/* Simulations of prompts of up to a million tokens, and of steps that stream their weights. */
#include "base/alloc.h"
#include "support/check.h"
#include "support/simulation.h"

enum { MILLION = 1 << 20, MILLION_PAGES = MILLION / PAGE_TOKENS };

static struct id_list random_ids(int n, uint64_t seed)
{
    struct id_list ids = {0};
    toy_add_random(&ids, n, &(struct random){seed});
    return ids;
}

static struct toy_job *submit_random(struct simulation *sim, int n_prompt, int max_tokens)
{
    struct id_list ids = random_ids(n_prompt, sim->n_requests << 32);
    struct toy_job *t = simulation_submit(sim, ids.ids, ids.count, max_tokens, NULL);
    id_list_free(&ids);
    return t;
}

static struct simulation *quick_simulation(struct budget budget)
{
    struct simulation *sim = simulation_new(budget);
    sim->reads_all_rows = false;
    return sim;
}

static void finish_all(struct simulation *sim, struct toy_job **jobs, size_t n_jobs)
{
    for (size_t i = 0; i < n_jobs; i++)
        jobs[i]->job.cancelled = true;
    simulation_drain(sim);
    for (size_t i = 0; i < n_jobs; i++)
        toy_job_free(jobs[i]);
    simulation_free(sim);
}

/* Until the job has ended. */
static double longest_step_s(struct simulation *sim, const struct toy_job *t)
{
    double longest_s = 0;
    while (!t->has_ended) {
        simulation_step(sim);
        longest_s = MAX(longest_s, sim->step_s);
    }
    return longest_s;
}

/* A row at the end takes 30 times what one at the start does, and the last to be timed lay at the start. */
static void check_deep_steps(bool beside_stream, double most_s)
{
    struct simulation *sim = quick_simulation(toy_budget(4, MILLION_PAGES + 200, 64, 512));
    struct id_list ids = random_ids(MILLION, 1);
    simulation_cached(sim, ids.ids, MILLION - 2000, 1);
    sim->key_s = 0.03 / MILLION;
    struct toy_job *jobs[2] = {submit_random(sim, 4000, beside_stream ? 2000 : 1)};
    for (int i = 0; i < 10; i++)
        simulation_step(sim);
    const int64_t n_steps_before = sim->n_steps;
    jobs[1] = simulation_submit(sim, ids.ids, MILLION, 1, NULL);
    assert_true(longest_step_s(sim, jobs[1]) < most_s);
    assert_in_range(jobs[1]->n_cached, MILLION - 2001, MILLION - 2000);
    assert_true((double)(sim->n_steps - n_steps_before) * most_s < 2 * 2000 * 0.031); /* nor far shorter */
    id_list_free(&ids);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

static void a_deep_prompt_keeps_steps_short_beside_a_stream(void **state)
{
    (void)state;
    check_deep_steps(true, 0.25);
}

static void and_alone_too_so_that_it_can_be_joined_or_cancelled(void **state)
{
    (void)state;
    check_deep_steps(false, 1.25);
}

/* Each lookup holds the cached pages and lets go of them, which puts them behind all other idle ones. */
static void a_long_prompt_that_must_wait_is_seldom_looked_up_but_starts_as_soon_as_it_fits(void **state)
{
    (void)state;
    enum { LENGTH = 100 * 4096 };
    struct simulation *sim = quick_simulation(toy_budget(4, LENGTH / PAGE_TOKENS + 10, 0, 512));
    struct id_list ids = random_ids(LENGTH, 1);
    simulation_cached(sim, ids.ids, 1000, 1);
    struct toy_job *jobs[] = {submit_random(sim, 1000, 450),
                              simulation_submit(sim, ids.ids, LENGTH, 1, NULL)};
    struct block_pool *pool = &sim->scheduler.cache.pages;
    struct block *const first = &pool->blocks[0], *const second = &pool->blocks[1];
    int n_lookups = 0;
    while (!jobs[0]->has_ended) {
        block_hold(pool, second);
        block_let_go(pool, second);
        simulation_step(sim);
        n_lookups += TAILQ_NEXT(second, unheld) == first;
    }
    assert_in_range(n_lookups, 2, 10);
    assert_int_equal(jobs[1]->n_cached, -1);
    simulation_step(sim);
    assert_int_equal(jobs[1]->n_cached, 1000);
    id_list_free(&ids);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

struct disk {
    int n_pages, state_length;
};

static void save(void *context, struct cache_item item)
{
    struct disk *disk = context;
    if (item.slot != NO_SLOT)
        disk->state_length = item.block->position + item.n_tokens;
    else if (item.block->position == disk->n_pages * PAGE_TOKENS)
        disk->n_pages++;
}

static void a_long_prompt_reaches_the_disk_as_it_goes_but_only_what_has_landed(void **state)
{
    (void)state;
    struct budget budget = toy_budget(1, 2000, 16, 500);
    budget.layout.pp = 3;
    struct simulation *sim = quick_simulation(budget);
    struct prefix_cache *cache = &sim->scheduler.cache;
    struct disk disk = {0};
    cache->save = save;
    cache->save_context = &disk;
    struct toy_job *job = submit_random(sim, 120000, 1);
    for (int n_landed = 0; n_landed < 110000;) {
        simulation_step(sim);
        while (cache_save_next(cache, true)) {
        }
        n_landed = (int)sim->scheduler.stats.total_computed_tokens;
        assert_in_range(disk.n_pages * PAGE_TOKENS, disk.state_length / PAGE_TOKENS * PAGE_TOKENS, n_landed);
        assert_in_range(n_landed - disk.state_length, 0,
                        (1 << 15) + 4 * 500); /* snapshots are two steps apart */
    }
    finish_all(sim, &job, 1);
}

static struct budget streaming_budget(int n_slots, int n_stages)
{
    struct budget budget = toy_budget(4, 400, n_slots, 8192);
    budget.streams_weights = true;
    budget.layout.pp = n_stages;
    return budget;
}

/* Of 80 messages of 100 tokens, and 5 tokens after them. */
static struct toy_job *submit_chat(struct simulation *sim)
{
    struct toy_job *t = submit_random(sim, 8005, 1);
    struct id_list ends = {0};
    for (int end = 100; end <= 8000; end += 100)
        id_list_add(&ends, end);
    toy_job_set_ends(t, &ends);
    id_list_free(&ends);
    return t;
}

static int cached_after_edit(struct simulation *sim, const struct toy_job *t, int position)
{
    struct id_list ids = {0};
    id_list_extend(&ids, t->prompt.ids, (size_t)position + 2);
    ids.ids[position] = (ids.ids[position] + 1) % TOY_POISON;
    const int n_cached = simulation_cached(sim, ids.ids, ids.count, 1);
    id_list_free(&ids);
    return n_cached;
}

static void with_streamed_weights_a_chat_takes_one_step_and_leaves_all_its_snapshots(void **state)
{
    (void)state;
    for (int n_stages = 1; n_stages <= 3; n_stages += 2) {
        struct simulation *sim = simulation_new(streaming_budget(64, n_stages));
        struct toy_job *jobs[2] = {submit_random(sim, 10, 50)};
        for (int i = 0; i < 5; i++)
            simulation_step(sim);
        jobs[1] = submit_chat(sim);
        simulation_step(sim);
        assert_in_range(sim->step->count.n_rows, 8005, 8006);
        simulation_drain(sim);
        static const int ends[] = {8000, 7900, 7800, 7600, 7200, 6400, 4800, 1600, 200, 100};
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            assert_int_equal(cached_after_edit(sim, jobs[1], ends[i] + 1), ends[i]);
        finish_all(sim, jobs, COUNT_OF(jobs));
    }
}

static void with_few_slots_it_still_takes_one_and_keeps_the_likeliest(void **state)
{
    (void)state;
    struct budget budget = streaming_budget(2, 1);
    budget.step.n_sequences = 1;
    struct simulation *sim = simulation_new(budget);
    struct toy_job *job = submit_chat(sim);
    simulation_drain(sim);
    assert_int_equal(sim->n_steps, 1);
    assert_int_equal(cached_after_edit(sim, job, 8001), 8000);
    finish_all(sim, &job, 1);
}

static void pages_that_were_never_used_are_the_last_to_be_taken(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(2, MILLION_PAGES, 8, 512));
    for (int i = 0; i < 10; i++) {
        struct toy_job *t = submit_random(sim, 100 * PAGE_TOKENS, 1);
        t->prompt.ids[0] = TOY_POISON; /* so that it leaves nothing in the cache */
        simulation_drain(sim);
        toy_job_free(t);
    }
    assert_int_equal(sim->scheduler.cache.pages.lanes[0].n_touched, 100);
    simulation_free(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_deep_prompt_keeps_steps_short_beside_a_stream),
        cmocka_unit_test(and_alone_too_so_that_it_can_be_joined_or_cancelled),
        cmocka_unit_test(a_long_prompt_that_must_wait_is_seldom_looked_up_but_starts_as_soon_as_it_fits),
        cmocka_unit_test(a_long_prompt_reaches_the_disk_as_it_goes_but_only_what_has_landed),
        cmocka_unit_test(with_streamed_weights_a_chat_takes_one_step_and_leaves_all_its_snapshots),
        cmocka_unit_test(with_few_slots_it_still_takes_one_and_keeps_the_likeliest),
        cmocka_unit_test(pages_that_were_never_used_are_the_last_to_be_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
