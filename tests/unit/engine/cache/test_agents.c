/* Coding agents on a cache of Kimi K3.1 Pro's real sizes, in simulation. It prints the figures of
 * docs/cache.md. */
#include <stdio.h>

#include "base/alloc.h"
#include "support/check.h"
#include "support/simulation.h"

enum { N_AGENTS = 32, N_TURNS = 200, SHARED_START = 12000, REPLY_OPENING = 10, N_SEATS = 16 };

struct agent {
    struct id_list history, ends;
    struct toy_job *job;
    int n_turns;
    int n_new; /* tokens of the prompt that no earlier request had */
    int64_t returns_at;
};

struct tally {
    uint64_t n_prompt, n_new, n_cached;
};

/* 24 layers keep a latent of 576 and an index key of 128. The other 69 keep 96 heads' states, and three past
 * rows of q, k and v. */
static struct budget real_budget(uint64_t cache_bytes)
{
    const struct budget_wishes wishes = {.context_tokens = 1 << 20, .keeps_prefixes = true};
    struct budget b = {.layout = ONE_RANK,
                       .step = {512, N_SEATS, N_SEATS, N_SEATS << 14},
                       .page_bytes = sizeof(uint16_t[24][PAGE_TOKENS][576 + 128]),
                       .slot_bytes = sizeof(float[69][96 * 128 * 128 + 3 * 3 * 96 * 128])};
    struct cache_room room = {cache_bytes,
                              {[COST_PAGE] = b.page_bytes + PAGE_RECORD_BYTES,
                               [COST_SNAPSHOT] = b.slot_bytes,
                               [COST_SEQUENCE] = b.slot_bytes + sizeof(int32_t[163840])}};
    budget_divide(&b, &room, wishes);
    return b;
}

static void ask(struct simulation *sim, struct agent *a, struct random *r)
{
    const int n_result = 50 + random_below(r, 700);
    toy_add_random(&a->history, n_result, r);
    id_list_add(&a->ends, (int32_t)a->history.count);
    toy_add_random(&a->history, REPLY_OPENING, r);
    a->n_new += n_result + REPLY_OPENING;
    a->job = simulation_submit(sim, a->history.ids, a->history.count, 20 + random_below(r, 160), NULL);
    toy_job_set_ends(a->job, &a->ends);
}

/* One reply in five comes back rewritten, as when a client drops its reasoning. */
static void take_reply(struct simulation *sim, struct agent *a, struct tally *tally, struct random *r)
{
    const struct toy_job *t = a->job;
    tally->n_prompt += t->prompt.count;
    tally->n_cached += (uint64_t)t->n_cached;
    tally->n_new += (uint64_t)a->n_new;
    a->n_new = random_below(r, 5) ? 1 : (int)t->reply.count;
    if (a->n_new == 1)
        id_list_extend(&a->history, t->reply.ids, t->reply.count);
    else
        toy_add_random(&a->history, a->n_new, r);
    id_list_add(&a->ends, (int32_t)a->history.count);
    toy_job_free(a->job);
    a->job = NULL;
    a->n_turns++;
    a->returns_at = sim->n_steps + random_below(r, 300);
}

static struct tally run_agents(struct simulation *sim)
{
    struct random r = {1};
    struct agent agents[N_AGENTS] = {0};
    for (struct agent *a = agents; a < agents + N_AGENTS; a++) {
        toy_add_random(&a->history, SHARED_START, &(struct random){0});
        id_list_add(&a->ends, SHARED_START);
    }
    struct tally tally = {.n_new = SHARED_START};
    for (int n_done = 0; n_done < N_AGENTS * N_TURNS;) {
        for (struct agent *a = agents; a < agents + N_AGENTS; a++) {
            if (a->job && a->job->has_ended) {
                take_reply(sim, a, &tally, &r);
                n_done++;
            } else if (!a->job && a->n_turns < N_TURNS && sim->n_steps >= a->returns_at) {
                ask(sim, a, &r);
            }
        }
        sim->n_steps += !simulation_step(sim);
    }
    for (struct agent *a = agents; a < agents + N_AGENTS; a++) {
        id_list_free(&a->history);
        id_list_free(&a->ends);
    }
    return tally;
}

/* Returns the prompt tokens computed, for each that was new. */
static double cost_with(int cache_gb)
{
    struct simulation *sim = simulation_new(real_budget((uint64_t)cache_gb * 1000000000));
    sim->reads_all_rows = false;
    const struct tally t = run_agents(sim);
    const double cost = (double)(t.n_prompt - t.n_cached) / (double)t.n_new;
    printf("%d GB: %d tokens, %d snapshots; hit rate %.2f%% of a possible %.2f%%; %.2f tokens computed for "
           "each new one\n",
           cache_gb, sim->budget.n_pages * PAGE_TOKENS, sim->budget.n_slots - N_SEATS,
           100.0 * (double)t.n_cached / (double)t.n_prompt,
           100 - 100.0 * (double)t.n_new / (double)t.n_prompt, cost);
    simulation_free(sim);
    return cost;
}

static void a_turn_costs_its_new_tokens_while_the_pages_fit(void **state)
{
    (void)state;
    assert_true(cost_with(192) < 1.02);
}

static void most_tokens_still_hit_when_they_do_not(void **state)
{
    (void)state;
    assert_true(cost_with(128) < 147 / 2.0); /* without a cache it is 147 */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_turn_costs_its_new_tokens_while_the_pages_fit),
        cmocka_unit_test(most_tokens_still_hit_when_they_do_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
