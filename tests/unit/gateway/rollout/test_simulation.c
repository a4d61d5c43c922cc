/* Rollouts with the default settings, under simulated traffic and on a fake clock. It prints the figures of
 * docs/rollouts.md. */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/random.h"
#include "gateway/rollout/course.h"
#include "support/check.h"

enum { STATED_REQUESTS = 20000, N_CONVERSATIONS = 64, MAX_OPEN = 512, MAX_SIDE = 8, N_NOISES = 4096 };

/* How the canary differs. Zero is not at all. */
struct flaw {
    double first_token, token_time, extra_errors;
    double stalls; /* the part of its requests that wait 10 times as long */
};

struct flight {
    struct request_outcome outcome;
    int side, replica;
};

struct world {
    struct random random;
    struct flaw flaw;
    double now_s, phase, weather, outage_until_s;
    double base_rate, crowding; /* requests a second; the power of the load by which times grow */
    int n_replicas[N_SIDES], loads[N_SIDES][MAX_SIDE];
    struct {
        int side;
        double tokens; /* 0 before its first turn */
    } conversations[N_CONVERSATIONS];
    struct flight flights[MAX_OPEN];
    double ends_s[MAX_OPEN], next_end_s;
    int n_flights;
};

static double normals[N_NOISES];

static int draw_normals(void **state)
{
    (void)state;
    struct random r = {1};
    for (int i = 0; i < N_NOISES; i += 2) {
        normals[i] = sqrt(-2 * log(1 - random_unit(&r))) * cos(2 * M_PI * random_unit(&r));
        normals[i + 1] = -normals[i];
    }
    return 0;
}

static double normal(struct world *w)
{
    return normals[random_below(&w->random, N_NOISES)];
}

static bool chance(struct world *w, double p)
{
    return random_unit(&w->random) < p;
}

/* Returns the request's conversation, and fills in its tokens. */
static int draw_turn(struct world *w, double share, struct request_outcome *o)
{
    const int i = random_below(&w->random, N_CONVERSATIONS);
    double *tokens = &w->conversations[i].tokens;
    o->is_new = *tokens == 0 || *tokens > 200000 || chance(w, 0.2);
    if (o->is_new) {
        w->conversations[i].side = chance(w, share) ? SIDE_CANARY : SIDE_STABLE;
        *tokens = 0;
    }
    const bool is_canary = w->conversations[i].side == SIDE_CANARY;
    const double added = MIN((o->is_new ? 1500 : 200) * exp(1.3 * normal(w)), 200000);
    const double system_prompt = o->is_new && chance(w, is_canary ? 0.2 : 0.8) ? 2000 : 0;
    o->prompt_tokens = (int64_t)((o->is_new ? 2000 : *tokens) + added);
    o->cached_tokens = (int64_t)(chance(w, is_canary ? 0.15 : 0.05) ? 0 : *tokens + system_prompt);
    o->generated_tokens = 1 + (int64_t)MIN(120 * exp(normal(w)), 4000);
    *tokens = (double)(o->prompt_tokens + o->generated_tokens);
    return i;
}

static void draw_times(struct world *w, struct flaw flaw, struct request_outcome *o)
{
    const double fresh = (double)(o->prompt_tokens - o->cached_tokens), depth = (double)o->prompt_tokens;
    const double pressure = pow(1 + o->n_beside / 4.0, w->crowding);
    const double queue_s = chance(w, MIN(0.02 * o->n_beside, 0.6)) ? 0.1 * exp(normal(w)) : 0;
    const double hiccup = chance(w, 0.03) ? 1 / (1.001 - random_unit(&w->random)) : 1; /* Pareto's */
    const double prefill_s = 0.05 + fresh / 8000 * (1 + depth / 100000);
    o->first_token_s = (prefill_s * pressure + queue_s) * exp(w->weather + 0.3 * normal(w)) * hiccup *
                       (1 + flaw.first_token) * (chance(w, flaw.stalls) ? 10 : 1);
    o->generation_s = (double)(o->generated_tokens - 1) * 0.015 * (1 + depth / 200000) * pressure *
                      exp(w->weather + 0.2 * normal(w)) * (1 + flaw.token_time);
}

static void send_request(struct world *w, double share)
{
    struct flight f = {.outcome = {.is_exact = true, .status = 200, .started_s = w->now_s}};
    struct request_outcome *o = &f.outcome;
    const int conversation = draw_turn(w, share, o);
    f.side = w->conversations[conversation].side;
    f.replica = conversation % w->n_replicas[f.side];
    o->n_beside = w->loads[f.side][f.replica];
    if (w->n_flights == MAX_OPEN || o->n_beside >= 48)
        return; /* refused as too many */
    const struct flaw flaw = f.side == SIDE_CANARY ? w->flaw : (struct flaw){0};
    draw_times(w, flaw, o);
    o->ended_s = w->now_s + o->first_token_s + o->generation_s;
    const bool fails = chance(w, (w->now_s < w->outage_until_s ? 0.3 : 0.005) + flaw.extra_errors);
    if (fails || chance(w, 0.03)) {
        o->blame = fails ? BLAME_WORKER : BLAME_CLIENT;
        o->status = fails ? 500 : 400;
        o->first_token_s = o->generation_s = -1;
        o->ended_s = w->now_s + 0.01;
    }
    w->loads[f.side][f.replica]++;
    w->next_end_s = MIN(w->next_end_s, o->ended_s);
    w->ends_s[w->n_flights] = o->ended_s;
    w->flights[w->n_flights++] = f;
}

static void land_requests(struct world *w, struct course *c)
{
    if (w->now_s < w->next_end_s)
        return;
    w->next_end_s = INFINITY;
    for (int i = w->n_flights - 1; i >= 0; i--) {
        if (w->ends_s[i] > w->now_s) {
            w->next_end_s = MIN(w->next_end_s, w->ends_s[i]);
            continue;
        }
        const struct flight *f = &w->flights[i];
        course_observe(c, f->side == SIDE_CANARY ? "new" : "old", &f->outcome);
        w->loads[f->side][f->replica]--;
        w->flights[i] = w->flights[--w->n_flights];
        w->ends_s[i] = w->ends_s[w->n_flights];
    }
}

/* Once a second. Returns the rate of requests, which swings by a factor of 4 every ten minutes. */
static double drift(struct world *w)
{
    w->weather += -0.01 * w->weather + 0.03 * normal(w);
    if (chance(w, 1.0 / 600))
        w->outage_until_s = w->now_s + 5;
    return w->base_rate * exp2(sin(w->phase + 2 * M_PI * w->now_s / 600));
}

/* Returns the number of requests, of both versions, until the decision. */
static int roll_out(struct course *c, struct flaw flaw, uint64_t seed)
{
    static struct world w;
    w = (struct world){.random = {seed}, .flaw = flaw};
    w.phase = 2 * M_PI * random_unit(&w.random);
    w.crowding = 0.6 * random_unit(&w.random);
    w.n_replicas[SIDE_STABLE] = 2 + random_below(&w.random, MAX_SIDE - 1);
    w.n_replicas[SIDE_CANARY] = 1 + random_below(&w.random, w.n_replicas[SIDE_STABLE]);
    w.base_rate = w.n_replicas[SIDE_STABLE] * (0.3 + 0.7 * random_unit(&w.random));
    for (int i = 0; i < 8 * N_CONVERSATIONS; i++)
        draw_turn(&w, 0, &(struct request_outcome){0}); /* the stable version begins warm */

    const struct rollout_settings settings = rollout_settings_default();
    course_start(c, "old", "new", &settings);
    struct scene scene = {.can_serve = {true, true}, .is_staffed = true};
    int n_requests = 0;
    for (int second = 1; c->state < ROLLOUT_PROMOTING && n_requests < STATED_REQUESTS; second++) {
        scene.memory = (struct memory_reading){.bytes = {100, 100 + 8 * normal(&w)}};
        course_advance(c, &scene, 1);
        const double rate = drift(&w);
        for (; (w.now_s -= log(1 - random_unit(&w.random)) / rate) < second; n_requests++) {
            land_requests(&w, c);
            send_request(&w, c->share);
        }
        w.now_s = second;
    }
    return n_requests;
}

struct results {
    int n_promoted, n_rolled_back, n_by_cause[CAUSE_ABORTED + 1];
};

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static struct results simulate(const char *name, struct flaw flaw, int n_rollouts)
{
    static struct course c;
    struct results r = {0};
    int *lengths = xcalloc((size_t)n_rollouts, sizeof *lengths);
    for (int i = 0; i < n_rollouts; i++) {
        lengths[i] = roll_out(&c, flaw, random_bits(&(struct random){(uint64_t)i}));
        r.n_promoted += c.state == ROLLOUT_PROMOTING;
        r.n_rolled_back += c.state == ROLLOUT_ROLLING_BACK;
        r.n_by_cause[c.cause] += c.state == ROLLOUT_ROLLING_BACK;
    }
    qsort(lengths, (size_t)n_rollouts, sizeof *lengths, compare_ints);
    printf("| %s | %d | %d | %d | %d | %d |\n", name, n_rollouts, r.n_promoted, r.n_rolled_back,
           lengths[n_rollouts / 2], lengths[n_rollouts * 95 / 100]);
    free(lengths);
    return r;
}

static void an_equal_version_is_promoted(void **state)
{
    (void)state;
    assert_in_range(simulate("Equal", (struct flaw){0}, 1000).n_promoted, 951, 1000);
}

static void one_with_half_as_much_latency_again_is_rolled_back(void **state)
{
    (void)state;
    const struct results both =
        simulate("1.5 times the latency", (struct flaw){.first_token = 0.5, .token_time = 0.5}, 1000);
    assert_in_range(both.n_by_cause[MEASURE_FIRST_TOKEN] + both.n_by_cause[MEASURE_TOKEN_TIME], 981, 1000);
    const struct results first =
        simulate("The same, only to the first token", (struct flaw){.first_token = 0.5}, 1000);
    assert_in_range(first.n_by_cause[MEASURE_FIRST_TOKEN], 981, 1000);
    const struct results later = simulate("The same, only per token", (struct flaw){.token_time = 0.5}, 200);
    assert_in_range(later.n_by_cause[MEASURE_TOKEN_TIME], 197, 200);
}

static void a_slow_tail_and_errors_are_rolled_back(void **state)
{
    (void)state;
    const struct results stalls =
        simulate("A quarter of first tokens take 10 times as long", (struct flaw){.stalls = 0.25}, 200);
    assert_in_range(stalls.n_by_cause[MEASURE_FIRST_TOKEN], 190, 200);
    const struct results errors =
        simulate("5% more of its requests fail", (struct flaw){.extra_errors = 0.05}, 100);
    assert_in_range(errors.n_by_cause[MEASURE_ERRORS], 95, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_equal_version_is_promoted),
        cmocka_unit_test(one_with_half_as_much_latency_again_is_rolled_back),
        cmocka_unit_test(a_slow_tail_and_errors_are_rolled_back),
    };
    return cmocka_run_group_tests(tests, draw_normals, NULL);
}
