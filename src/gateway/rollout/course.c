#include "gateway/rollout/course.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "gateway/reason.h"

const char *const rollout_state_names[] = {"idle",     "preparing",    "verifying",   "judging", "promoting",
                                           "promoted", "rolling_back", "rolled_back", NULL};
const char *const rollback_cause_names[] = {"errors",  "first_token", "token_time", "memory",  "never_ready",
                                            "ejected", "verify",      "timeout",    "aborted", NULL};

bool course_is_running(const struct course *c)
{
    return c->state != ROLLOUT_IDLE && c->state != ROLLOUT_PROMOTED && c->state != ROLLOUT_ROLLED_BACK;
}

const char *course_stable(const struct course *c)
{
    return c->state == ROLLOUT_PROMOTING || c->state == ROLLOUT_PROMOTED ? c->to : c->from;
}

bool course_moves_conversations(const struct course *c)
{
    if (c->state == ROLLOUT_PROMOTING)
        return c->share == 1 && c->whole_s >= c->settings.move_after_s;
    return c->state > ROLLOUT_PROMOTING;
}

void course_split(const struct course *c, const struct scene *scene, struct version_share shares[N_SIDES])
{
    const enum side loser = course_stable(c) == c->to ? SIDE_STABLE : SIDE_CANARY;
    const bool gives_way =
        c->state == ROLLOUT_PROMOTING || (c->state == ROLLOUT_ROLLING_BACK && c->n_steps_begun > 0);
    shares[SIDE_STABLE] = (struct version_share){.share = 1 - c->share};
    shares[SIDE_CANARY] = (struct version_share){.share = c->share};
    snprintf(shares[SIDE_STABLE].version, VERSION_BYTES, "%s", c->from);
    snprintf(shares[SIDE_CANARY].version, VERSION_BYTES, "%s", c->to);
    if (gives_way && !scene->can_serve[!loser])
        shares[loser].share = 1;
    else if (course_moves_conversations(c) || (loser == SIDE_CANARY && c->share == 0))
        shares[loser].move_s = DBL_MIN; /* long past */
}

double course_planned_share(const struct course *c)
{
    if (c->state >= ROLLOUT_PROMOTING)
        return course_stable(c) == c->to;
    return c->settings.steps[c->n_steps_begun - (c->state == ROLLOUT_JUDGING)] / 100;
}

void course_set_reason(struct course *c, const char *reason)
{
    reason_format(c->reason, sizeof c->reason, "%s", reason);
}

/* Frees the reason, and returns true. */
static bool decide(struct course *c, enum rollout_state state, const char *verb, char *reason)
{
    c->state_s = state == c->state ? c->state_s : 0;
    c->state = state;
    snprintf(c->action, sizeof c->action, "%s %s", verb, c->to);
    course_set_reason(c, reason);
    free(reason);
    return true;
}

void course_start(struct course *c, const char *from, const char *to, const struct rollout_settings *s)
{
    *c = (struct course){.settings = *s, .is_verified = !s->recording[0]};
    snprintf(c->from, sizeof c->from, "%s", from);
    snprintf(c->to, sizeof c->to, "%s", to);
    decide(c, ROLLOUT_PREPARING, "began to roll out",
           xasprintf("an operator asked for it, in place of %s", from));
}

void course_observe(struct course *c, const char *version, const struct request_outcome *o)
{
    const bool is_canary = strcmp(version, c->to) == 0;
    if (course_is_running(c) && c->state < ROLLOUT_PROMOTING && (is_canary || strcmp(version, c->from) == 0))
        judge_add_request(&c->judge, &c->settings, is_canary ? SIDE_CANARY : SIDE_STABLE, o);
}

static bool roll_back(struct course *c, int cause, char *reason)
{
    c->cause = cause;
    c->share = 0;
    return decide(c, ROLLOUT_ROLLING_BACK, "rolling back", reason);
}

static const char *trouble_in(const struct scene *scene)
{
    return scene->trouble ? scene->trouble : "no replica has that version";
}

static char *describe(const struct course *c, int first, int last)
{
    struct buffer text = {0};
    for (int measure = first; measure <= last; measure++) {
        buffer_add_text(&text, measure > first ? "; " : "");
        judge_describe(&c->judge, &c->settings, measure, &text);
    }
    return text.data;
}

/* One that fails its requests is ejected, often before its tally is full. The cause is its errors even so. */
static bool give_up_on_absent(struct course *c, const struct scene *scene)
{
    const struct evidence *e = &c->judge.evidence;
    const bool has_failed = e->n_failed[SIDE_CANARY] > 0 && c->state != ROLLOUT_PROMOTING;
    char *errors = describe(c, MEASURE_ERRORS, MEASURE_ERRORS);
    char *reason = xasprintf("%s%sit has had no ready replica for %.0f s: %s", has_failed ? errors : "",
                             has_failed ? "; " : "", c->absent_s, trouble_in(scene));
    free(errors);
    const bool is_over = tally_mean(&e->tallies[MEASURE_ERRORS]) > c->settings.limits[MEASURE_ERRORS];
    return roll_back(c, has_failed && is_over ? MEASURE_ERRORS : CAUSE_EJECTED, reason);
}

/* For a canary that has traffic. If the stable version is down as well, the fault is not the canary's. */
static bool find_fault(struct course *c, const struct scene *scene, double elapsed_s)
{
    judge_add_memory(&c->judge, &c->settings, scene->memory, elapsed_s);
    for (int measure = 0; measure < N_MEASURES && c->state != ROLLOUT_PROMOTING; measure++)
        if (judge_verdict(&c->judge, &c->settings, measure) == VERDICT_BAD)
            return roll_back(c, measure, describe(c, measure, measure));
    const bool is_absent = !scene->can_serve[SIDE_CANARY] && scene->can_serve[SIDE_STABLE];
    c->absent_s = is_absent ? c->absent_s + elapsed_s : 0;
    return is_absent && c->absent_s >= c->settings.patience_s && give_up_on_absent(c, scene);
}

static bool begin_step(struct course *c, const char *why)
{
    const double percent = c->settings.steps[c->n_steps_begun++];
    c->share = percent / 100;
    judge_begin_step(&c->judge);
    char verb[64];
    snprintf(verb, sizeof verb, "gave %g%% of new conversations to", percent);
    return decide(c, ROLLOUT_JUDGING, verb,
                  xasprintf("step %d of %d begins: %s", c->n_steps_begun, c->settings.n_steps, why));
}

static bool prepare(struct course *c, const struct scene *scene)
{
    /* The launcher has its own timeout for each replica of a later step. */
    const bool is_late = c->n_steps_begun == 0 && c->state_s >= c->settings.ready_timeout_s;
    if (scene->can_serve[SIDE_CANARY] && scene->is_staffed) {
        if (c->is_verified)
            return begin_step(c, "its replicas are ready");
        return decide(c, ROLLOUT_VERIFYING, "verifying",
                      xasprintf("it gets no traffic until it agrees with %s", c->settings.recording));
    }
    return is_late && roll_back(c, CAUSE_NEVER_READY,
                                xasprintf("it was not ready within %g s: %s", c->settings.ready_timeout_s,
                                          trouble_in(scene)));
}

static bool verify(struct course *c, const struct scene *scene)
{
    const char *why = scene->verification_reason ? scene->verification_reason : "it has not answered";
    if (scene->verification == VERDICT_BAD)
        return roll_back(c, CAUSE_VERIFY, xasprintf("it failed verification: %s", why));
    if (scene->verification == VERDICT_GOOD) {
        c->is_verified = true;
        return decide(c, ROLLOUT_PREPARING, "verified", xstrdup(why));
    }
    return c->state_s >= c->settings.ready_timeout_s &&
           roll_back(c, CAUSE_VERIFY,
                     xasprintf("it could not be verified within %g s: %s", c->settings.ready_timeout_s, why));
}

/* Counts what the step lacks, and names it unless `out` is NULL. */
static int find_lacks(const struct course *c, const struct scene *scene, struct buffer *out)
{
    const struct rollout_settings *s = &c->settings;
    const double n_requests = c->judge.evidence.n_requests[SIDE_CANARY];
    const bool lacks[] = {!scene->can_serve[SIDE_CANARY], c->state_s < s->step_s,
                          n_requests < s->step_requests};
    int n = lacks[0] + lacks[1] + lacks[2];
    if (!out && n)
        return n;
    if (lacks[0])
        buffer_printf(out, "; a ready replica (%s)", trouble_in(scene));
    if (lacks[1])
        buffer_printf(out, "; %.0f s more", MAX(s->step_s - c->state_s, 1));
    if (lacks[2])
        buffer_printf(out, "; %.0f more requests", MAX(s->step_requests - n_requests, 1));
    for (int measure = 0; measure < N_MEASURES; measure++) {
        if (judge_verdict(&c->judge, s, measure) != VERDICT_UNSURE)
            continue;
        n++;
        if (out) {
            buffer_add_text(out, "; more evidence on ");
            judge_describe(&c->judge, s, measure, out);
        }
    }
    return n;
}

static void add_lacks(const struct course *c, const struct scene *scene, struct buffer *out)
{
    struct buffer list = {0};
    buffer_add_text(out, find_lacks(c, scene, &list) ? list.data + strlen("; ") : "nothing");
    buffer_free(&list);
}

static bool judge_step(struct course *c, const struct scene *scene)
{
    const struct rollout_settings *s = &c->settings;
    if (!find_lacks(c, scene, NULL)) {
        const bool is_last = c->n_steps_begun == s->n_steps;
        return decide(c, is_last ? ROLLOUT_PROMOTING : ROLLOUT_PREPARING,
                      is_last ? "promoting" : "passed a step of", describe(c, 0, N_MEASURES - 1));
    }
    if (s->step_timeout_s == 0 || c->state_s < s->step_timeout_s)
        return false;
    struct buffer reason = {0};
    buffer_printf(&reason, "after %g s, step %d still lacked: ", s->step_timeout_s, c->n_steps_begun);
    add_lacks(c, scene, &reason);
    return roll_back(c, CAUSE_TIMEOUT, reason.data);
}

/* Until the canary has its replicas, its share follows them. */
static bool promote(struct course *c, const struct scene *scene, double elapsed_s)
{
    if (c->share < 1 && !scene->is_staffed) {
        c->share = MAX(c->share, MIN(scene->canary_part, 0.99));
        return false;
    }
    if (c->share < 1) {
        c->share = 1;
        return decide(c, ROLLOUT_PROMOTING, "gave all new conversations to",
                      xasprintf("those of %s stay with it for %g s more, and then move between turns",
                                c->from, c->settings.move_after_s));
    }
    const bool has_moved = course_moves_conversations(c);
    c->whole_s += elapsed_s;
    return has_moved && scene->is_staffed && !scene->is_loser_busy &&
           decide(c, ROLLOUT_PROMOTED, "promoted",
                  xasprintf("it is the stable version, and %s has no more requests", c->from));
}

static bool finish_rollback(struct course *c, const struct scene *scene)
{
    const bool is_last_resort = !scene->can_serve[SIDE_STABLE] && scene->can_serve[SIDE_CANARY] &&
                                c->n_steps_begun > 0 && c->state_s < c->settings.ready_timeout_s;
    return scene->is_staffed && !scene->is_loser_busy && !is_last_resort &&
           decide(c, ROLLOUT_ROLLED_BACK, "rolled back", xstrdup(c->reason));
}

bool course_advance(struct course *c, const struct scene *scene, double elapsed_s)
{
    if (!course_is_running(c))
        return false;
    c->state_s += elapsed_s;
    if (c->state == ROLLOUT_ROLLING_BACK)
        return finish_rollback(c, scene);
    if (scene->failure && (c->state != ROLLOUT_PROMOTING || scene->can_serve[SIDE_STABLE]))
        return roll_back(
            c, scene->has_died ? CAUSE_EJECTED : CAUSE_NEVER_READY,
            xasprintf("a replica %s: %s", scene->has_died ? "died" : "could not be started", scene->failure));
    if (c->share > 0 && find_fault(c, scene, elapsed_s))
        return true;
    if (c->state == ROLLOUT_PREPARING)
        return prepare(c, scene);
    if (c->state == ROLLOUT_VERIFYING)
        return verify(c, scene);
    return c->state == ROLLOUT_JUDGING ? judge_step(c, scene) : promote(c, scene, elapsed_s);
}

static bool check_undecided(const struct course *c, struct error *err)
{
    if (c->state == ROLLOUT_IDLE)
        return error_set(err, ERR_BUSY, "there is no rollout; begin one with `cairn rollout start VERSION`");
    if (c->state == ROLLOUT_PROMOTED)
        return error_set(err, ERR_BUSY, "%s is promoted already; to go back, roll out %s", c->to, c->from);
    return c->state <= ROLLOUT_PROMOTING ||
           error_set(err, ERR_BUSY, "%s %s rolled back already: %s", c->to,
                     c->state == ROLLOUT_ROLLING_BACK ? "is being" : "was", c->reason);
}

bool course_promote(struct course *c, const struct scene *scene, struct error *err)
{
    if (!check_undecided(c, err))
        return false;
    if (!scene->can_serve[SIDE_CANARY])
        return error_set(err, ERR_BUSY, "%s cannot serve yet: %s", c->to, trouble_in(scene));
    if (!c->is_verified)
        return error_set(err, ERR_BUSY, "%s has not passed verification yet; wait for that, or abort", c->to);
    if (c->state != ROLLOUT_PROMOTING)
        return decide(c, ROLLOUT_PROMOTING, "promoting", xstrdup("an operator asked for it"));
    c->settings.move_after_s = 0;
    return decide(c, ROLLOUT_PROMOTING, "moving all conversations to", xstrdup("an operator asked for it"));
}

bool course_abort(struct course *c, const struct scene *scene, struct error *err)
{
    if (c->state == ROLLOUT_PROMOTING && !scene->can_serve[SIDE_STABLE])
        return error_set(err, ERR_BUSY,
                         "%s has no ready replica left; let the promotion end, and then roll out %s", c->from,
                         c->from);
    return check_undecided(c, err) && roll_back(c, CAUSE_ABORTED, xstrdup("an operator aborted it"));
}

void course_explain(const struct course *c, const struct scene *scene, struct buffer *out)
{
    const double left_s = c->settings.move_after_s - c->whole_s;
    if (c->state == ROLLOUT_PREPARING) {
        buffer_printf(out, "waiting for the replicas of %s: %s", c->to, trouble_in(scene));
    } else if (c->state == ROLLOUT_VERIFYING && scene->verification_reason) {
        buffer_printf(out, "waiting for verification: %s", scene->verification_reason);
    } else if (c->state == ROLLOUT_JUDGING) {
        buffer_add_text(out, "waiting for: ");
        add_lacks(c, scene, out);
    } else if (c->state != ROLLOUT_PROMOTING) {
        buffer_add_text(out, c->reason);
    } else if (c->share == 1 && left_s > 0) {
        buffer_printf(out, "waiting %.0f s more before the conversations of %s move", MAX(left_s, 1),
                      c->from);
    } else {
        buffer_printf(out, "waiting for %s to %s", c->from,
                      scene->is_staffed ? "end its requests" : "be replaced");
    }
}
