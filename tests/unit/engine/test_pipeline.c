/* The pipeline and the real replies, over a stand-in for a rank that answers when the test says. */
#include "base/clock.h"
#include "engine/pipeline.h"
#include "engine/team/replies.h"
#include "support/check.h"

enum { VOCAB = 16 };

struct team {
    struct replies replies;
};

void team_step(struct team *t, struct step *const *steps, float *logits, struct receipt *r)
{
    (void)steps;
    replies_expect(&t->replies, 0, (struct debt){ORDER_STEP, .destination = logits, .receipt = r});
}

bool team_is_done(struct team *t, const struct receipt *r)
{
    return replies_await(&t->replies, r, 0);
}

bool team_wait(struct team *t, struct receipt *r, struct error *err)
{
    (void)err;
    return team_is_done(t, r);
}

/* The engine may be busy with a picture when a step ends. If that counted as the step's time, each turn of
 * the pictures would earn them a longer one. */
static void a_step_is_timed_by_its_reply_and_not_by_its_landing(void **state)
{
    (void)state;
    const struct model model = {.layout = ONE_RANK, .vocab_size = VOCAB};
    const struct budget budget = {.layout = ONE_RANK, .step = {1, 1, 1, 1}};
    struct team team;
    replies_init(&team.replies, &model, NULL, (struct team_options){0});
    const struct rank_handlers rank = replies_handlers(&team.replies);
    struct pipeline p;
    pipeline_init(&p, &team, &budget, VOCAB);
    step_add(p.steps[0], (struct step_part){&(int32_t){1}, 1, .pages = &(int32_t){0}});

    const double before_s = clock_seconds();
    assert_true(pipeline_launch(&p));
    assert_false(pipeline_can_land(&p));
    rank.on_reply(rank.context, 0, NULL, 0);
    const double replied_s = clock_seconds();
    while (clock_seconds() < replied_s + (replied_s - before_s) + 1e-3) {
    }
    const struct flight *flight;
    assert_true(pipeline_land(&p, &flight, &(struct error){0}));
    assert_true(flight->elapsed_s >= 0 && flight->elapsed_s <= replied_s - before_s);
    replies_free(&team.replies);
    pipeline_free(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_is_timed_by_its_reply_and_not_by_its_landing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
