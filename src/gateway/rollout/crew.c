#include "gateway/rollout/crew.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "gateway/reason.h"
#include "gateway/rollout/replacement.h"

/* Once it has won or lost, a rollout tries so often to start the winner's replicas. */
enum { MOST_FAILED_STARTS = 3 };

#define SAY(text, ...) reason_format(text, sizeof(text), __VA_ARGS__)

static bool belongs(const struct replica *r, const char *version, enum pool_kind pool)
{
    return (pool == N_POOLS || r->pool == pool) && strcmp(r->version, version) == 0;
}

static bool launch_belongs(const struct launch *l, const char *version, enum pool_kind pool)
{
    return strcmp(l->pool, pool_names[pool]) == 0 && strcmp(l->version, version) == 0;
}

void crew_count(const struct crew *c, const char *version, int sizes[N_POOLS])
{
    for (int pool = 0; pool < N_POOLS; pool++)
        sizes[pool] = (int)fleet_count(c->fleet, version, pool, REPLICA_READY);
}

/* The ready replica with the least to lose, of those that may be stopped; or NULL. */
static const struct replica *idlest(const struct crew *c, const char *version, enum pool_kind pool,
                                    bool stops_others)
{
    const struct replica *best = NULL;
    for (size_t i = 0; i < c->fleet->n_replicas; i++) {
        const struct replica *r = c->fleet->replicas[i];
        if (r->state == REPLICA_READY && belongs(r, version, pool) &&
            (!best || r->load.held_tokens < best->load.held_tokens) &&
            (r->source == SOURCE_LAUNCHER || (stops_others && launcher_can_stop(c->launcher, r->url))))
            best = r;
    }
    return best;
}

bool crew_check_launching(const struct crew *c, const char *from, const char *to, const int sizes[N_POOLS],
                          struct error *err)
{
    for (int pool = 0; pool < N_POOLS; pool++) {
        const char *name = pool_names[pool];
        if (sizes[pool] == 0)
            continue;
        if (!launcher_can_start(c->launcher, name, to))
            return error_set(
                err, ERR_INVALID,
                "the config's launcher cannot start a %s replica of %s; give it a start command, or give "
                "the new replicas' URLs",
                name, to);
        if (launcher_room(c->launcher, name, to) > 0)
            continue;
        if (sizes[pool] == 1)
            return error_set(
                err, ERR_BUSY,
                "no devices are spare, and the only ready %s replica of %s cannot give up its own; make "
                "room for one more",
                name, from);
        if (!idlest(c, from, pool, true) || !launcher_can_start(c->launcher, name, from))
            return error_set(
                err, ERR_BUSY,
                "no devices are spare, and the launcher cannot both stop and start a %s replica of %s; "
                "make room for one more",
                name, from);
    }
    return true;
}

void crew_forgive(struct crew *c)
{
    const size_t n = launcher_count(c->launcher);
    c->record->launch_mark = n ? launcher_at(c->launcher, n - 1)->id : 0;
}

/* Returns how many there are, and the last. */
static int count_faults(const struct crew *c, const char *version, const struct launch **last)
{
    int n = 0;
    for (size_t i = 0; i < launcher_count(c->launcher); i++) {
        const struct launch *l = launcher_at(c->launcher, i);
        if (l->id > c->record->launch_mark && l->fault != LAUNCH_NO_FAULT &&
            strcmp(l->version, version) == 0) {
            *last = l;
            n++;
        }
    }
    return n;
}

struct census {
    struct headcount heads;
    int n_fixed;                /* of the ready, those that the rollout may not stop */
    const struct launch *unfit; /* one that is coming */
};

static struct census take_census(const struct crew *c, const char *version, enum pool_kind pool)
{
    struct census n = {0};
    for (size_t i = 0; i < launcher_count(c->launcher); i++) {
        const struct launch *l = launcher_at(c->launcher, i);
        if (l->state == LAUNCH_ENDED || !launch_belongs(l, version, pool))
            continue;
        n.heads.n_leaving += l->state >= LAUNCH_DRAINING;
        const struct replica *r = l->state < LAUNCH_DRAINING && l->url ? fleet_find(c->fleet, l->url) : NULL;
        if (l->state < LAUNCH_DRAINING && (!r || (replica_is_in_service(r) && r->state != REPLICA_READY))) {
            n.heads.n_coming++;
            n.unfit = l;
        }
    }
    for (size_t i = 0; i < c->fleet->n_replicas; i++) {
        const struct replica *r = c->fleet->replicas[i];
        if (!belongs(r, version, pool))
            continue;
        const bool is_foreign = r->source != SOURCE_LAUNCHER, is_ready = r->state == REPLICA_READY;
        n.heads.n_ready += is_ready;
        n.n_fixed +=
            is_ready && is_foreign && !(c->record->launches && launcher_can_stop(c->launcher, r->url));
    }
    return n;
}

static int n_present(struct census n)
{
    return n.heads.n_ready + n.heads.n_coming;
}

/* One look at all pools. `in` is the version that grows. */
struct changeover {
    const char *in, *out;
    struct census ins[N_POOLS], outs[N_POOLS];
    bool is_short[N_POOLS], is_any_short;
    bool sheds, has_given_up;
    double share;
};

static struct replacement plan_pool(const struct crew *c, const struct changeover *x, enum pool_kind pool)
{
    const bool starts = c->record->launches && !x->has_given_up;
    const struct census *in = &x->ins[pool], *out = &x->outs[pool];
    /* Pools may share devices, and those that one has freed are its own. */
    const bool may_take_room = x->is_short[pool] || !x->is_any_short;
    return (struct replacement){
        .in = in->heads,
        .out = out->heads,
        .n_wanted = starts ? replacement_wanted(c->record->sizes[pool], x->share) : 0,
        .n_kept = MAX(out->n_fixed, x->sheds ? 0 : 1),
        .sheds = x->sheds,
        .has_room = starts && may_take_room && launcher_can_start(c->launcher, pool_names[pool], x->in) &&
                    launcher_room(c->launcher, pool_names[pool], x->in) > 0,
        .is_short = x->is_short[pool],
    };
}

static bool make_move(struct crew *c, const struct changeover *x, enum pool_kind pool,
                      enum replacement_move move, struct error *err)
{
    const bool goes_back = c->record->course.state == ROLLOUT_ROLLING_BACK;
    char reason[200];
    snprintf(reason, sizeof reason, "%s is being rolled %s", c->record->course.to,
             goes_back ? "back" : "out");
    if (move == REPLACEMENT_START)
        return launcher_start(c->launcher, pool_names[pool], x->in, reason, err) != 0;
    if (move != REPLACEMENT_RETIRE)
        return true;
    if (x->outs[pool].unfit) {
        launcher_cancel(c->launcher, x->outs[pool].unfit->id, reason);
        return true;
    }
    const struct replica *r = idlest(c, x->out, pool, c->record->launches);
    return !r || launcher_retire(c->launcher, r->url, reason, err) != 0;
}

static void note_fault(struct crew *c, struct changeover *x, struct scene *s)
{
    const enum rollout_state state = c->record->course.state;
    const struct launch *last = NULL;
    const int n_faults = count_faults(c, x->in, &last);
    x->has_given_up = n_faults >= (state < ROLLOUT_PROMOTING ? 1 : MOST_FAILED_STARTS);
    if (last && x->has_given_up) {
        s->failure = SAY(c->failure, "%s", last->reason);
        s->has_died = last->fault == LAUNCH_DIED;
    }
}

static void change_over(struct crew *c, struct scene *s, bool acts)
{
    const struct course *course = &c->record->course;
    const bool goes_back = course->state == ROLLOUT_ROLLING_BACK;
    struct changeover x = {
        .in = goes_back ? course->from : course->to,
        .out = goes_back ? course->to : course->from,
        .share = goes_back ? 1 : course_planned_share(course),
        .sheds = course_moves_conversations(course) && (s->can_serve[goes_back ? SIDE_STABLE : SIDE_CANARY] ||
                                                        (goes_back && !course->n_steps_begun)),
    };
    note_fault(c, &x, s);
    for (int pool = 0; pool < N_POOLS; pool++) {
        x.ins[pool] = take_census(c, x.in, pool);
        x.outs[pool] = take_census(c, x.out, pool);
        x.is_short[pool] = n_present(x.ins[pool]) + n_present(x.outs[pool]) < c->record->sizes[pool];
        x.is_any_short |=
            x.is_short[pool] && n_present(x.ins[pool]) < replacement_wanted(c->record->sizes[pool], x.share);
    }
    const char *barren = NULL;
    s->is_staffed = true;
    for (int pool = 0; pool < N_POOLS; pool++) {
        const struct replacement plan = plan_pool(c, &x, pool);
        const enum replacement_move move = replacement_next(&plan);
        struct error err;
        const bool ok = !acts || make_move(c, &x, pool, move, &err);
        if (!ok)
            s->failure = SAY(c->failure, "%.290s", err.message);
        s->is_staffed &= move == REPLACEMENT_DONE || !ok;
        if (plan.n_wanted > 0 && n_present(x.ins[pool]) == 0)
            barren = pool_names[pool];
        if (move != REPLACEMENT_DONE && !s->trouble)
            s->trouble =
                SAY(c->trouble, "%d of %d %s replicas are ready; %d starting, and %d making room",
                    plan.in.n_ready, plan.n_wanted, pool_names[pool], plan.in.n_coming, plan.out.n_leaving);
    }
    if (s->is_staffed && barren && !s->failure && course->state < ROLLOUT_PROMOTING)
        s->failure = SAY(c->failure, "no devices could be freed for a %s replica", barren);
}

static void look_at_fleet(struct crew *c, struct scene *s, bool *has_latecomers)
{
    const struct course *course = &c->record->course;
    const char *loser = course_stable(course) == course->to ? course->from : course->to;
    int n_serving[N_SIDES] = {0};
    bool has_canary = false;
    for (size_t i = 0; i < c->fleet->n_replicas; i++) {
        const struct replica *r = c->fleet->replicas[i];
        const bool is_canary = belongs(r, course->to, N_POOLS), serves = replica_serves(r);
        n_serving[SIDE_CANARY] += serves && is_canary;
        n_serving[SIDE_STABLE] += serves && belongs(r, course->from, N_POOLS);
        s->is_loser_busy |= r->load.n_requests > 0 && belongs(r, loser, N_POOLS);
        has_canary |= is_canary && r->state == REPLICA_READY;
        if (is_canary && r->state != REPLICA_READY && replica_is_in_service(r)) {
            *has_latecomers = true;
            s->trouble = SAY(c->trouble, "%.100s is %s%s%s", r->url, replica_state_names[r->state],
                             *r->reason ? ": " : "", r->reason);
        }
    }
    for (int side = 0; side < N_SIDES; side++)
        s->can_serve[side] = n_serving[side] > 0;
    s->canary_part = (double)n_serving[SIDE_CANARY] / MAX(n_serving[SIDE_CANARY] + n_serving[SIDE_STABLE], 1);
    if (has_canary && !s->can_serve[SIDE_CANARY] && !s->trouble)
        s->trouble = "it has only prefill replicas";
}

struct scene crew_survey(struct crew *c, bool acts)
{
    const struct course *course = &c->record->course;
    struct scene s = {0};
    if (!course_is_running(course))
        return s;
    bool has_latecomers = false;
    look_at_fleet(c, &s, &has_latecomers);
    s.memory = memory_read(c->fleet, course->from, course->to);
    change_over(c, &s, acts);
    /* The first step waits for them all, so that none goes unverified. */
    if (course->state == ROLLOUT_PREPARING && course->n_steps_begun == 0)
        s.is_staffed &= !has_latecomers;
    return s;
}
