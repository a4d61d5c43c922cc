/* Simulations of the scheduler. Every step and every reply is also checked by the simulation itself. */
#include "base/alloc.h"
#include "support/seeds.h"
#include "support/simulation.h"

static struct toy_job *submit_random(struct simulation *sim, int n_prompt, int max_tokens, const char *salt)
{
    struct id_list ids = {0};
    toy_add_random(&ids, n_prompt, &(struct random){sim->n_requests * 1000003});
    struct toy_job *t = simulation_submit(sim, ids.ids, ids.count, max_tokens, salt);
    id_list_free(&ids);
    return t;
}

static void finish_all(struct simulation *sim, struct toy_job **jobs, size_t n_jobs)
{
    simulation_drain(sim);
    for (size_t i = 0; i < n_jobs; i++)
        toy_job_free(jobs[i]);
    simulation_free(sim);
}

static void a_long_prompt_stalls_neither_streams_nor_short_requests(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(4, 400, 16, 512));
    struct toy_job *jobs[3] = {submit_random(sim, 10, 300, NULL)};
    simulation_step(sim);
    simulation_step(sim);
    jobs[1] = submit_random(sim, 20000, 1, NULL);
    for (int i = 0; i < 20; i++) {
        simulation_step(sim);
        assert_in_range(sim->step->count.n_rows, 2, 201); /* which take 0.2 s */
    }
    const int64_t asked_at = sim->n_steps;
    jobs[2] = submit_random(sim, 100, 5, NULL);
    simulation_drain(sim);
    assert_int_equal(jobs[0]->longest_wait_steps, 1);
    assert_in_range(jobs[2]->first_token_step - asked_at, 1, 2);
    assert_true(jobs[2]->last_token_step < jobs[1]->first_token_step);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

static void short_requests_cannot_starve_a_long_prompt(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(8, 200, 0, 100));
    struct toy_job *jobs[101] = {submit_random(sim, 2500, 1, NULL)};
    for (size_t i = 1; i < COUNT_OF(jobs); i++) {
        jobs[i] = submit_random(sim, 100, 1, NULL);
        simulation_step(sim);
    }
    assert_true(jobs[0]->has_ended);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

static void small_requests_pass_one_that_does_not_fit_but_not_for_ever(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(4, 20, 0, 512));
    struct toy_job *jobs[32] = {submit_random(sim, 600, 100, NULL), submit_random(sim, 1100, 1, NULL)};
    for (size_t i = 2; i < COUNT_OF(jobs); i++)
        jobs[i] = submit_random(sim, 10, 3, NULL);
    simulation_drain(sim);
    int n_before = 0;
    for (size_t i = 2; i < COUNT_OF(jobs); i++)
        n_before += jobs[i]->start_step < jobs[1]->start_step;
    assert_in_range(n_before, 1, MAX_OVERTAKINGS);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

static void a_tenant_with_a_backlog_does_not_shut_out_another(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(2, 50, 4, 64));
    struct toy_job *jobs[21];
    for (int i = 0; i < 20; i++)
        jobs[i] = submit_random(sim, 5, 10 + i, "busy");
    simulation_step(sim);
    jobs[20] = submit_random(sim, 5, 10, "modest");
    simulation_drain(sim);
    assert_true(jobs[20]->first_token_step < jobs[2]->first_token_step);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

static void as_many_sequences_run_as_there_are_seats(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(8, 16, 8, 64));
    struct toy_job *jobs[12];
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        jobs[i] = submit_random(sim, 3, 20, NULL);
    simulation_step(sim);
    assert_int_equal(sim->step->count.n_sequences, 8);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

static void a_preempted_sequence_recomputes_only_what_was_evicted(void **state)
{
    (void)state;
    for (int n_slots = 0; n_slots <= 16; n_slots += 16) {
        struct simulation *sim = simulation_new(toy_budget(2, 21, n_slots, 512));
        struct toy_job *jobs[] = {submit_random(sim, 400, 300, NULL), submit_random(sim, 400, 800, NULL)};
        simulation_drain(sim);
        assert_int_equal(sim->scheduler.stats.total_preemptions, 1);
        assert_in_range(sim->scheduler.stats.total_computed_tokens, 1898, 1898 + 2 * PAGE_TOKENS);
        finish_all(sim, jobs, COUNT_OF(jobs));
    }
}

static void a_cancelled_prompt_stops_at_once_and_a_retry_goes_on_from_there(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(1, 100, 2, 100));
    struct toy_job *jobs[] = {submit_random(sim, 5000, 1, NULL), submit_random(sim, 10, 1, NULL)};
    for (int i = 0; i < 7; i++)
        simulation_step(sim);
    jobs[0]->job.cancelled = jobs[1]->job.cancelled = true;
    assert_false(simulation_step(sim));
    assert_int_equal(jobs[1]->n_cached, -1);
    assert_int_equal(simulation_cached(sim, jobs[0]->prompt.ids, 5000, 1), 700);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

static void a_nan_fails_only_its_own_sequence_and_leaves_nothing_behind(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(toy_budget(4, 100, 16, 128));
    struct toy_job *jobs[] = {submit_random(sim, 700, 5, NULL), submit_random(sim, 30, 50, NULL)};
    jobs[0]->prompt.ids[650] = TOY_POISON;
    simulation_drain(sim);
    assert_int_equal(jobs[0]->end, JOB_FAILED);
    assert_int_equal(simulation_cached(sim, jobs[0]->prompt.ids, 640, 1), 0);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

/* Starts from an earlier prompt and its reply, cut anywhere, so that every kind of sharing occurs. */
static struct toy_job *submit_related(struct simulation *sim, const struct toy_job *earlier, struct random *r)
{
    const int context = sim->budget.context_tokens;
    struct id_list ids = {0};
    if (earlier) {
        id_list_extend(&ids, earlier->prompt.ids, earlier->prompt.count);
        id_list_extend(&ids, earlier->reply.ids, random_below(r, 2) ? earlier->reply.count : 0);
        if (random_below(r, 3) == 0)
            ids.count = (size_t)random_below(r, (int)ids.count);
    }
    toy_add_random(&ids, random_below(r, 3) || !ids.count ? 1 + random_below(r, 150) : 0, r);
    ids.count = MIN(ids.count, (size_t)context - 1);
    if (random_below(r, 30) == 0)
        ids.ids[ids.count - 1] = TOY_POISON;
    const int max_tokens = random_below(r, 1 + MIN(200, context - (int)ids.count));
    struct toy_job *t =
        simulation_submit(sim, ids.ids, ids.count, max_tokens, random_below(r, 8) ? NULL : "other");
    t->job.scores_prompt = random_below(r, 10) == 0;
    ids.count = 0;
    for (int end = 0; (end += 1 + random_below(r, 150)) < t->job.n_prompt;)
        id_list_add(&ids, end);
    toy_job_set_ends(t, &ids);
    id_list_free(&ids);
    return t;
}

static struct budget with_ranks(struct budget b, int n_stages, int n_lanes)
{
    b.layout.pp = n_stages;
    b.layout.tp = b.layout.cp = n_lanes;
    b.n_pages = MAX(2, b.n_pages / n_lanes) * n_lanes;
    b.step.n_pages = b.step.n_sequences * b.n_pages;
    b.context_tokens = (b.n_pages - n_lanes) * PAGE_TOKENS;
    return b;
}

static void check_random_traffic(int n_stages, int n_lanes, int draft_tokens, bool streams_weights)
{
    int64_t n_further_parts = 0;
    struct engine_stats sum = {0};
    for (struct seeds seeds = seeds_begin(200); seeds_next(&seeds);) {
        struct random r = seeds.random;
        const int n_seats = 1 + random_below(&r, 6);
        const int n_pages = 2 * n_seats + random_below(&r, 12);
        const int n_slots = random_below(&r, 3) ? n_seats + random_below(&r, 3) * random_below(&r, 6) : 0;
        const int step_rows = n_seats + random_below(&r, streams_weights ? 1000 : 130);
        struct budget budget =
            with_ranks(toy_budget(n_seats, n_pages, n_slots, step_rows), n_stages, n_lanes);
        budget.streams_weights = streams_weights;
        struct simulation *sim = simulation_new(budget);
        sim->is_audited = true;
        sim->scheduler.drafts = (struct draft_options){draft_tokens, .always = random_below(&r, 4) > 0};
        sim->scheduler.new_drafter = toy_drafter_new;
        struct toy_job *jobs[40];
        for (int i = 0; i < (int)COUNT_OF(jobs); i++) {
            jobs[i] = submit_related(
                sim, i && random_below(&r, 5) ? jobs[i - 1 - random_below(&r, MIN(i, 5))] : NULL, &r);
            for (int n_steps = random_below(&r, 2) * random_below(&r, 120); n_steps > 0; n_steps--)
                simulation_step(sim);
            if (random_below(&r, 5) == 0)
                jobs[i - random_below(&r, MIN(i + 1, 4))]->job.cancelled = true;
        }
        simulation_drain(sim);
        scheduler_add_stats(&sim->scheduler, &sum);
        n_further_parts += sim->n_further_parts;
        finish_all(sim, jobs, COUNT_OF(jobs));
    }
    assert_true(!streams_weights || n_further_parts > 1000);
    assert_true(sum.total_preemptions > 100 && sum.total_cached_tokens > 100000);
    for (int n_accepted = 0; draft_tokens && n_accepted <= draft_tokens; n_accepted++)
        assert_true(sum.total_drafts[n_accepted] > 1000);
}

static void any_traffic_ends_rightly_on_any_pool(void **state)
{
    (void)state;
    check_random_traffic(1, 1, 0, false);
}

static void and_with_steps_in_flight_and_pages_in_lanes(void **state)
{
    (void)state;
    check_random_traffic(4, 1, 0, false);
    check_random_traffic(1, 3, 0, false);
    check_random_traffic(2, 2, 0, false);
}

static void and_with_drafts_of_which_any_part_is_right(void **state)
{
    (void)state;
    check_random_traffic(1, 1, 7, false);
    check_random_traffic(3, 2, 4, false);
}

static void and_with_snapshots_inside_steps(void **state)
{
    (void)state;
    check_random_traffic(1, 1, 0, true);
    check_random_traffic(3, 2, 4, true);
}

static void one_prompt_fills_a_pipeline(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(with_ranks(toy_budget(2, 20, 8, 512), 4, 1));
    struct toy_job *job = submit_random(sim, 500, 1, NULL);
    simulation_drain(sim);
    assert_int_equal(sim->most_flying, 4);
    finish_all(sim, &job, 1);
}

static void decodes_are_spread_over_the_stages_and_none_is_left_out(void **state)
{
    (void)state;
    struct simulation *sim = simulation_new(with_ranks(toy_budget(12, 100, 40, 512), 3, 1));
    struct toy_job *jobs[11];
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        jobs[i] = submit_random(sim, 3, 100, NULL);
    for (int i = 0; i < 200; i++) {
        simulation_step(sim);
        if (i >= 10)
            assert_in_range(sim->step->count.n_rows, 3, 4);
    }
    simulation_drain(sim);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_in_range(jobs[i]->longest_wait_steps, 1, 5);
    finish_all(sim, jobs, COUNT_OF(jobs));
}

/* As when the engine's thread is busy between steps, with sampling or with a picture. */
static void nor_if_steps_land_before_the_pipeline_is_full(void **state)
{
    (void)state;
    for (int depth = 1; depth < 4; depth++) {
        struct simulation *sim = simulation_new(with_ranks(toy_budget(12, 100, 40, 512), 4, 1));
        sim->depth = depth;
        struct toy_job *jobs[12];
        for (size_t i = 0; i < COUNT_OF(jobs); i++)
            jobs[i] = submit_random(sim, 3, 100, NULL);
        simulation_drain(sim);
        for (size_t i = 0; i < COUNT_OF(jobs); i++)
            assert_in_range(jobs[i]->longest_wait_steps, 1, 2 * sim->budget.layout.pp);
        finish_all(sim, jobs, COUNT_OF(jobs));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_prompt_stalls_neither_streams_nor_short_requests),
        cmocka_unit_test(short_requests_cannot_starve_a_long_prompt),
        cmocka_unit_test(small_requests_pass_one_that_does_not_fit_but_not_for_ever),
        cmocka_unit_test(a_tenant_with_a_backlog_does_not_shut_out_another),
        cmocka_unit_test(as_many_sequences_run_as_there_are_seats),
        cmocka_unit_test(a_preempted_sequence_recomputes_only_what_was_evicted),
        cmocka_unit_test(a_cancelled_prompt_stops_at_once_and_a_retry_goes_on_from_there),
        cmocka_unit_test(a_nan_fails_only_its_own_sequence_and_leaves_nothing_behind),
        SEEDED(any_traffic_ends_rightly_on_any_pool),
        SEEDED(and_with_steps_in_flight_and_pages_in_lanes),
        SEEDED(and_with_drafts_of_which_any_part_is_right),
        SEEDED(and_with_snapshots_inside_steps),
        cmocka_unit_test(one_prompt_fills_a_pipeline),
        cmocka_unit_test(decodes_are_spread_over_the_stages_and_none_is_left_out),
        cmocka_unit_test(nor_if_steps_land_before_the_pipeline_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
