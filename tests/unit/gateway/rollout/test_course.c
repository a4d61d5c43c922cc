#include <string.h>

#include "gateway/rollout/course.h"
#include "gateway/rollout/replacement.h"
#include "support/check.h"

static struct course c;
static const struct scene healthy = {.can_serve = {true, true}, .is_staffed = true};

static void begin(const char *recording, double step_timeout_s)
{
    struct rollout_settings s = rollout_settings_default();
    memcpy(s.recording, recording, strlen(recording) + 1);
    s.step_timeout_s = step_timeout_s;
    course_start(&c, "old", "new", &s);
}

/* Until the next decision. Returns the seconds that it took. */
static int run(const struct scene *scene, int most_s)
{
    int second = 1;
    while (!course_advance(&c, scene, 1) && second < most_s)
        second++;
    return second;
}

static void serve(int n_requests, enum blame canary_blame)
{
    struct request_outcome o = {
        .first_token_s = 1, .generation_s = 1, .prompt_tokens = 9, .generated_tokens = 9};
    for (int i = 0; i < n_requests; i++) {
        o.blame = BLAME_NONE;
        course_observe(&c, "old", &o);
        o.blame = canary_blame;
        course_observe(&c, "new", &o);
        o.blame = BLAME_WORKER;
        course_observe(&c, "third", &o);
    }
}

static void assert_explains(const struct scene *scene, const char *words)
{
    struct buffer text = {0};
    course_explain(&c, scene, &text);
    if (!strstr(buffer_text(&text), words))
        fail_msg("\"%s\" lacks \"%s\"", buffer_text(&text), words);
    buffer_free(&text);
}

static void assert_split(const struct scene *scene, double old_share, double new_share, int moving_side)
{
    struct version_share shares[N_SIDES];
    course_split(&c, scene, shares);
    assert_close(shares[SIDE_STABLE].share, old_share, 1e-12);
    assert_close(shares[SIDE_CANARY].share, new_share, 1e-12);
    for (int side = 0; side < N_SIDES; side++)
        assert_int_equal(shares[side].move_s > 0, side == moving_side);
}

static void assert_rolls_back(int cause, const char *words)
{
    assert_int_equal(c.state, ROLLOUT_ROLLING_BACK);
    assert_int_equal(c.cause, cause);
    assert_explains(&healthy, words);
    assert_split(&healthy, 1, 0, SIDE_CANARY);
    assert_string_equal(course_stable(&c), "old");
}

static void each_step_needs_its_own_time_and_evidence(void **state)
{
    (void)state;
    static const double shares[] = {0.1, 0.25, 0.5};
    begin("", 0);
    for (int step = 0; step < 3; step++) {
        run(&healthy, 1);
        assert_split(&healthy, 1 - shares[step], shares[step], -1);
        serve(20, BLAME_NONE);
        assert_explains(&healthy, "60 s more; 30 more requests; more evidence on errors: 0 in 20 requests");
        if (step == 0)
            assert_int_equal(run(&healthy, 100000), 100000);
        serve(300, BLAME_NONE);
        assert_int_equal(run(&healthy, 100), step == 0 ? 1 : 60);
        assert_non_null(strstr(c.reason, "time to first token: 1.00 times"));
    }
    assert_int_equal(c.state, ROLLOUT_PROMOTING);
}

static void old_conversations_move_only_past_the_deadline(void **state)
{
    (void)state;
    struct error err;
    struct scene scene = {.can_serve = {true, true}, .canary_part = 0.75, .is_loser_busy = true};
    begin("", 0);
    assert_ok(course_promote(&c, &scene, &err), &err);
    run(&scene, 1000);
    assert_split(&scene, 0.25, 0.75, -1);
    scene.is_staffed = true;
    run(&scene, 1);
    run(&scene, 299);
    assert_split(&scene, 0, 1, -1);
    assert_split(&(struct scene){.can_serve = {true, false}}, 1, 1, -1);
    run(&scene, 1000);
    assert_split(&scene, 0, 1, SIDE_STABLE);
    assert_int_equal(c.state, ROLLOUT_PROMOTING);
    assert_fails(course_abort(&c, &(struct scene){.can_serve = {false, true}}, &err), &err,
                 "no ready replica left");
    run(&healthy, 1);
    assert_int_equal(c.state, ROLLOUT_PROMOTED);
    assert_string_equal(course_stable(&c), "new");
    assert_fails(course_abort(&c, &healthy, &err), &err, "promoted already");
}

static void a_rollback_ends_after_the_canarys_last_request(void **state)
{
    (void)state;
    struct error err;
    begin("", 0);
    run(&healthy, 1);
    serve(30, BLAME_WORKER);
    assert_int_equal(run(&healthy, 100), 1);
    assert_rolls_back(MEASURE_ERRORS, "30 in 30 requests against 0 in 30");
    assert_fails(course_promote(&c, &healthy, &err), &err, "being rolled back");
    run(&(struct scene){.can_serve = {true, true}, .is_staffed = true, .is_loser_busy = true}, 100000);
    assert_int_equal(c.state, ROLLOUT_ROLLING_BACK);
    run(&healthy, 1);
    assert_int_equal(c.state, ROLLOUT_ROLLED_BACK);
    assert_explains(&healthy, "30 in 30 requests");
}

static void a_canary_that_is_never_ready_or_is_gone_is_rolled_back(void **state)
{
    (void)state;
    struct error err;
    const struct scene down = {.can_serve = {true, false}, .is_staffed = true, .trouble = "it refuses"};
    begin("", 0);
    assert_fails(course_promote(&c, &down, &err), &err, "cannot serve yet: it refuses");
    assert_int_equal(run(&down, 10000), 3600);
    assert_rolls_back(CAUSE_NEVER_READY, "it refuses");

    begin("", 0);
    run(&healthy, 1);
    run(&down, 29);
    run(&healthy, 1);
    assert_int_equal(run(&(struct scene){0}, 1000), 1000); /* all are down */
    assert_int_equal(run(&down, 1000), 30);
    assert_rolls_back(CAUSE_EJECTED, "no ready replica for 30 s: it refuses");

    begin("", 0);
    run(&healthy, 1);
    serve(3, BLAME_WORKER);
    run(&down, 1000);
    assert_rolls_back(MEASURE_ERRORS, "3 in 3 requests");
}

static void a_step_may_time_out(void **state)
{
    (void)state;
    begin("", 500);
    run(&healthy, 1);
    assert_int_equal(run(&healthy, 1000), 500);
    assert_rolls_back(CAUSE_TIMEOUT, "still lacked: 50 more requests");
}

static void nothing_gives_traffic_to_an_unverified_version(void **state)
{
    (void)state;
    struct error err;
    begin("recording.json", 0);
    run(&healthy, 1);
    run(&healthy, 100);
    assert_int_equal(c.state, ROLLOUT_VERIFYING);
    assert_fails(course_promote(&c, &healthy, &err), &err, "not passed verification");
    run(&(struct scene){.verification = VERDICT_BAD, .verification_reason = "other words"}, 1);
    assert_rolls_back(CAUSE_VERIFY, "other words");
    assert_split(&(struct scene){.can_serve = {false, true}}, 1, 0, SIDE_CANARY);
}

/* Runs a pool on `n_devices` to the end, where starts and drains take a few turns. Returns the fewest ready.
 */
static int change_over(struct replacement *r, int size, int n_devices)
{
    int fewest = size;
    for (int turn = 1; turn < 1000; turn++) {
        const int n_present = r->in.n_ready + r->in.n_coming + r->out.n_ready;
        r->has_room = n_present + r->out.n_leaving < n_devices;
        r->is_short = n_present < size;
        const enum replacement_move move = replacement_next(r);
        if (move == REPLACEMENT_DONE)
            return fewest;
        r->in.n_coming += move == REPLACEMENT_START;
        r->out.n_ready -= move == REPLACEMENT_RETIRE;
        r->out.n_leaving += move == REPLACEMENT_RETIRE;
        fewest = r->in.n_ready + r->out.n_ready < fewest ? r->in.n_ready + r->out.n_ready : fewest;
        r->out.n_leaving -= turn % 3 == 0 && r->out.n_leaving;
        if (turn % 7 == 0 && r->in.n_coming) {
            r->in.n_coming--;
            r->in.n_ready++;
        }
    }
    return -1;
}

static void replicas_are_replaced_one_at_a_time_unless_devices_are_spare(void **state)
{
    (void)state;
    for (int n_spare = 0; n_spare <= 6; n_spare++) {
        struct replacement r = {.out.n_ready = 6, .n_wanted = replacement_wanted(6, 0.25), .n_kept = 1};
        assert_int_equal(change_over(&r, 6, 6 + n_spare), n_spare ? 6 : 5);
        assert_int_equal(r.in.n_ready, 2);
        r.n_wanted = 6;
        assert_int_equal(change_over(&r, 6, 6 + n_spare), n_spare ? 6 : 5);
        assert_int_equal(r.out.n_ready, n_spare ? n_spare : 1);
        r.n_kept = 0;
        r.sheds = true;
        assert_int_equal(change_over(&r, 6, 6 + n_spare), n_spare ? 6 : 5);
        assert_int_equal(r.in.n_ready, 6);
        assert_int_equal(r.out.n_ready, 0);
    }
}

static void no_more_are_stopped_if_that_makes_no_room(void **state)
{
    (void)state;
    struct replacement r = {.out.n_ready = 6, .n_wanted = 3, .n_kept = 1};
    assert_int_equal(change_over(&r, 6, 0), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_step_needs_its_own_time_and_evidence),
        cmocka_unit_test(old_conversations_move_only_past_the_deadline),
        cmocka_unit_test(a_rollback_ends_after_the_canarys_last_request),
        cmocka_unit_test(a_canary_that_is_never_ready_or_is_gone_is_rolled_back),
        cmocka_unit_test(a_step_may_time_out),
        cmocka_unit_test(nothing_gives_traffic_to_an_unverified_version),
        cmocka_unit_test(replicas_are_replaced_one_at_a_time_unless_devices_are_spare),
        cmocka_unit_test(no_more_are_stopped_if_that_makes_no_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
