/* The balancer, the affinity table and the health rules, on a fake clock. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "gateway/balancer.h"
#include "gateway/health.h"
#include "support/check.h"

struct world {
    struct fleet fleet;
    struct balancer balancer;
    struct affinity affinity;
    double now_s;
};

static int set_up(void **state)
{
    struct world *w = *state = xcalloc(1, sizeof *w);
    w->balancer.max_requests = 32;
    w->now_s = 100;
    affinity_init(&w->affinity, 1 << 18);
    return 0;
}

static int tear_down(void **state)
{
    struct world *w = *state;
    fleet_free(&w->fleet);
    balancer_free(&w->balancer);
    affinity_free(&w->affinity);
    free(w);
    return 0;
}

static struct replica *add(struct world *w, const char *version)
{
    char url[64];
    struct error err;
    snprintf(url, sizeof url, "http://replica-%zu.test", w->fleet.n_replicas);
    struct replica *r = fleet_add(&w->fleet, &(struct replica_spec){.url = url, .version = version}, 0, &err);
    assert_ok(r, &err);
    health_pass(&w->fleet, r, &(struct replica_report){0}, w->now_s);
    return r;
}

/* Places a conversation's turn, from 0, as the relay does. The ticket is open. */
static struct ticket take_turn(struct world *w, uint64_t conversation, int turn, int64_t n_tokens)
{
    uint64_t marks[64];
    for (int i = 0; i <= turn; i++)
        marks[i] = checksum(&conversation, sizeof conversation, (uint64_t)i);
    const struct gist d = {.marks = marks, .n_marks = (size_t)turn + 1};
    const struct wish wish = {affinity_recall(&w->affinity, &d), n_tokens, true, NULL, 0};
    struct ticket t;
    assert_true(balancer_place(&w->balancer, &w->fleet, &wish, w->now_s, &t));
    ticket_open(&t);
    affinity_note(&w->affinity, ticket_memo(&t, marks[turn]));
    return t;
}

static struct replica *home_of(struct world *w, uint64_t conversation, int turn)
{
    struct ticket t = take_turn(w, conversation, turn, 100);
    struct replica *r = t.replica;
    ticket_close(&t, &w->fleet, w->now_s);
    return r;
}

/* Each step is a second. A turn takes up to 20, its user then thinks for up to 40, and a conversation has 12
 * turns. One in a hundred is fifty times as long as the rest. */
static void a_thousand_replicas_keep_balance_and_affinity(void **state)
{
    enum { N_REPLICAS = 1000, N_USERS = 30000, N_STEPS = 400, N_TURNS = 12 };
    struct world *w = *state;
    struct user {
        uint64_t conversation;
        int turn, next_step;
        struct ticket ticket;
    } *users = xcalloc(N_USERS, sizeof *users);
    struct random random = {1};
    uint64_t counts[N_PLACEMENTS] = {0}, n_conversations = 0, n_later = 0, n_requests = 0;
    int most_open = 0;
    for (int i = 0; i < N_REPLICAS; i++)
        add(w, NULL);
    for (int i = 0; i < N_USERS; i++)
        users[i] = (struct user){.conversation = ++n_conversations, .next_step = random_below(&random, 60)};
    for (int step = 0; step < N_STEPS; step++) {
        w->now_s++;
        for (struct user *u = users; u < users + N_USERS; u++) {
            if (u->next_step != step)
                continue;
            u->next_step += 1 + random_below(&random, u->ticket.replica ? 40 : 20);
            if (u->ticket.replica) {
                ticket_close(&u->ticket, &w->fleet, w->now_s);
                u->turn = (u->turn + 1) % N_TURNS;
                u->conversation = u->turn ? u->conversation : ++n_conversations;
                continue;
            }
            const int64_t n_tokens = (int64_t)(u->conversation % 100 ? 1 : 50) * (2000 + 500 * u->turn);
            u->ticket = take_turn(w, u->conversation, u->turn, n_tokens);
            ticket_answer(&u->ticket, &w->fleet, n_tokens, w->now_s);
            counts[u->ticket.placement]++;
            n_later += u->turn > 0;
            n_requests++;
            u->ticket.replica->n_served++;
            most_open = MAX(most_open, u->ticket.replica->load.n_requests);
        }
    }
    for (int i = 0; i < N_USERS; i++)
        ticket_close(&users[i].ticket, &w->fleet, w->now_s);
    uint64_t most_served = 0;
    for (size_t i = 0; i < N_REPLICAS; i++) {
        assert_memory_equal(&w->fleet.replicas[i]->load, &(struct replica_load){0},
                            sizeof(struct replica_load));
        most_served = MAX(most_served, w->fleet.replicas[i]->n_served);
    }
    const double returned = (double)counts[PLACED_RETURNED] / (double)n_later;
    const double busiest = (double)most_served * N_REPLICAS / (double)n_requests;
    print_message(
        "%llu requests; %.2f%% of later turns returned; the busiest served %.2f of the mean; at most "
        "%d open on one\n",
        (unsigned long long)n_requests, 100 * returned, busiest, most_open);
    assert_true(returned > 0.99 && busiest < 1.6);
    assert_in_range(most_open, 1, 36);
    assert_in_range(w->balancer.n_compared, n_requests, 16 * n_requests);
    free(users);
}

static void the_split_follows_its_weights_and_conversations_keep_their_version(void **state)
{
    struct world *w = *state;
    struct replica *old = add(w, "old"), *canary = add(w, "new"), *homes[1000];
    add(w, "unlisted");
    fleet_split(&w->fleet, (struct version_share[]){{"old", 9, 0}, {"new", 1, 0}, {"absent", 5, 0}}, 3);
    int n_canary = 0;
    for (uint64_t i = 0; i < COUNT_OF(homes); i++)
        n_canary += (homes[i] = home_of(w, i, 0)) == canary;
    assert_in_range(n_canary, 97, 103);
    assert_close(balancer_share(&w->balancer, &w->fleet, "new"), 0.1, 1e-12);

    fleet_split(&w->fleet, (struct version_share[]){{"old", 1, 0}, {"new", 0, w->now_s + 10}}, 2);
    for (uint64_t i = 0; i < COUNT_OF(homes); i++)
        assert_ptr_equal(home_of(w, i, 1), homes[i]);
    w->now_s += 10;
    for (uint64_t i = 0; i < COUNT_OF(homes); i++)
        assert_ptr_equal(home_of(w, i, 2), old);
    fleet_drain(&w->fleet, old, "", w->now_s);
    assert_false(balancer_is_ready(&w->balancer, &w->fleet));
}

static void a_conversation_that_loses_its_replica_keeps_its_version(void **state)
{
    struct world *w = *state;
    struct replica *first = add(w, "own");
    assert_ptr_equal(home_of(w, 1, 0), first);
    add(w, "other");
    const struct replica *second = add(w, "own");
    fleet_forget(&w->fleet, first);
    assert_ptr_equal(home_of(w, 1, 1), second);
}

static void one_opening_for_all_makes_no_hot_spot_and_pins_no_version(void **state)
{
    struct world *w = *state;
    struct replica *a = add(w, "a"), *b = add(w, "b");
    for (int i = 0; i < 40; i++)
        assert_int_equal(take_turn(w, 1, 0, 5000).placement, PLACED_NEW);
    assert_in_range(a->load.n_requests, 17, 23);
    assert_int_equal(a->load.n_requests + b->load.n_requests, 40);
    assert_int_equal(take_turn(w, 1, 1, 5000).placement, PLACED_NEW);
}

static void a_fuller_cache_weighs_more(void **state)
{
    struct world *w = *state;
    struct replica *small = add(w, NULL), *large = add(w, NULL);
    small->report.cache_tokens = 10000;
    large->report.cache_tokens = 100000;
    for (uint64_t i = 0; i < 30; i++)
        take_turn(w, i, 0, 1000);
    assert_in_range(small->load.n_requests, 5, 8);
}

static void the_table_forgets_the_oldest(void **state)
{
    (void)state;
    struct affinity a;
    affinity_init(&a, 8);
    uint64_t kept = 1, lost = 2;
    for (uint64_t key = 1; key < 100; key++) {
        affinity_note(&a, (struct memo){.key = key});
        assert_int_equal(affinity_recall(&a, &(struct gist){.pin = kept}).bond, BOND_PIN);
    }
    assert_int_equal(affinity_recall(&a, &(struct gist){.pin = lost}).bond, BOND_NONE);
    affinity_free(&a);
}

static void ejections_lengthen_and_strikes_spare_half(void **state)
{
    struct world *w = *state;
    struct replica *a = add(w, NULL), *b = add(w, NULL);
    const struct replica_report none = {0};
    const double rests_s[] = {0.5, 1, 2, 4, 8, 16, 30, 30, 0.5};
    for (size_t i = 0; i < COUNT_OF(rests_s); i++) {
        w->now_s += i + 1 == COUNT_OF(rests_s) ? 61 : 1;
        health_fail(&w->fleet, a, "down", w->now_s);
        health_pass(&w->fleet, a, &none, w->now_s + rests_s[i] - 0.01);
        assert_int_equal(a->state, REPLICA_EJECTED);
        health_pass(&w->fleet, a, &none, w->now_s += rests_s[i]);
        assert_int_equal(a->state, REPLICA_READY);
    }
    for (int i = 0; i < MAX_STRIKES; i++) {
        assert_int_equal(a->state, REPLICA_READY);
        health_strike(&w->fleet, a, "", w->now_s);
        health_strike(&w->fleet, b, "", w->now_s);
    }
    assert_true(a->state == REPLICA_EJECTED && b->state == REPLICA_READY);
    health_miss(&w->fleet, b, w->now_s);
    assert_int_equal(b->state, REPLICA_READY);
    health_miss(&w->fleet, b, w->now_s);
    assert_int_equal(b->state, REPLICA_EJECTED);
}

static struct replica *home_of_stored(struct world *w, const struct replica *holder, bool generates)
{
    const struct wish wish = {{BOND_PIN, {.replica = (uint32_t)holder->id}}, 1, generates, NULL, 0};
    struct ticket t;
    assert_true(balancer_place(&w->balancer, &w->fleet, &wish, w->now_s, &t));
    return t.replica;
}

static void a_stored_response_is_in_reach_while_its_replica_answers(void **state)
{
    struct world *w = *state;
    struct replica *a = add(w, NULL), *b = add(w, NULL);
    health_fail(&w->fleet, a, "down", w->now_s);
    assert_ptr_equal(home_of_stored(w, a, true), b);
    health_pass(&w->fleet, a, &(struct replica_report){0}, w->now_s);
    assert_int_equal(a->state, REPLICA_EJECTED);
    assert_ptr_equal(home_of_stored(w, a, true), a);
    ticket_open(&(struct ticket){.replica = a});
    fleet_drain(&w->fleet, a, "", w->now_s);
    assert_ptr_equal(home_of_stored(w, a, false), a);
    assert_ptr_equal(home_of_stored(w, a, true), b);
}

#define IN_WORLD(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORLD(a_thousand_replicas_keep_balance_and_affinity),
        IN_WORLD(the_split_follows_its_weights_and_conversations_keep_their_version),
        IN_WORLD(a_conversation_that_loses_its_replica_keeps_its_version),
        IN_WORLD(one_opening_for_all_makes_no_hot_spot_and_pins_no_version),
        IN_WORLD(a_fuller_cache_weighs_more),
        cmocka_unit_test(the_table_forgets_the_oldest),
        IN_WORLD(a_stored_response_is_in_reach_while_its_replica_answers),
        IN_WORLD(ejections_lengthen_and_strikes_spare_half),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
