/* The course of one rollout. Pure: it is told what is to be seen and how much time has passed, and decides.
 *
 *     PREPARING <-> JUDGING -> PROMOTING -> PROMOTED      PREPARING gets the replicas for the next step;
 *      `-> VERIFYING -^                                   VERIFYING comes before the first, if it is wanted
 *     any of the four -> ROLLING_BACK -> ROLLED_BACK
 *
 * Time counts only while a gateway runs the rollout, so a restart makes nothing time out. */
#pragma once

#include "gateway/rollout/judge.h"

enum rollout_state {
    ROLLOUT_IDLE,
    ROLLOUT_PREPARING,
    ROLLOUT_VERIFYING,
    ROLLOUT_JUDGING,
    ROLLOUT_PROMOTING,
    ROLLOUT_PROMOTED,
    ROLLOUT_ROLLING_BACK,
    ROLLOUT_ROLLED_BACK,
    N_ROLLOUT_STATES
};

/* Of a rollback. Those below N_MEASURES are the measures. */
enum rollback_cause {
    CAUSE_NEVER_READY = N_MEASURES,
    CAUSE_EJECTED,
    CAUSE_VERIFY,
    CAUSE_TIMEOUT,
    CAUSE_ABORTED
};

/* In the enums' order, and then NULL. */
extern const char *const rollout_state_names[], *const rollback_cause_names[];

/* It starts as `{0}`, which is idle. */
struct course {
    enum rollout_state state;
    char from[VERSION_BYTES], to[VERSION_BYTES];
    struct rollout_settings settings;
    int n_steps_begun;
    double share;     /* of new conversations, that go to the canary */
    double state_s;   /* how long it has been in its state */
    double whole_s;   /* how long the canary has had all new conversations */
    double absent_s;  /* how long it has had a share and no replica to serve it */
    bool is_verified; /* or need not be */
    int cause;
    char action[200], reason[400]; /* of the last decision */
    struct judge judge;
};

/* What is to be seen of the fleet. The texts may be NULL. */
struct scene {
    bool can_serve[N_SIDES];
    bool is_staffed;     /* the replicas are as this state wants them, or as near as they can get */
    bool is_loser_busy;  /* the version that is on its way out has requests */
    double canary_part;  /* of the replicas that serve */
    const char *trouble; /* why the canary's replicas are not all ready */
    const char *failure; /* why the launcher cannot give it replicas */
    bool has_died;       /* that is because one died, which had been ready */
    struct memory_reading memory;
    enum verdict verification; /* GOOD, BAD or UNSURE, while it is VERIFYING */
    const char *verification_reason;
};

/* Each of these four decides something, if it returns true or nothing; see `action` and `reason`. */
void course_start(struct course *c, const char *from, const char *to, const struct rollout_settings *s);
bool course_advance(struct course *c, const struct scene *scene, double elapsed_s);

/* An operator's orders. They fail with ERR_BUSY. A second `promote` moves the old conversations at once. */
bool course_promote(struct course *c, const struct scene *scene, struct error *err);
bool course_abort(struct course *c, const struct scene *scene, struct error *err);

/* A long one is cut between characters. */
void course_set_reason(struct course *c, const char *reason);

/* Takes the outcome of any request. */
void course_observe(struct course *c, const char *version, const struct request_outcome *o);

bool course_is_running(const struct course *c);

/* The version that is stable now, and whether the other's conversations must move to it. */
const char *course_stable(const struct course *c);
bool course_moves_conversations(const struct course *c);

/* Fills in the split of new conversations, the old version first. While one version gives way to the other,
 * it still serves if the other cannot. */
void course_split(const struct course *c, const struct scene *scene, struct version_share shares[N_SIDES]);

/* The part of the traffic for which the canary should have replicas. */
double course_planned_share(const struct course *c);

/* Adds what it is waiting for, or why it ended. */
void course_explain(const struct course *c, const struct scene *scene, struct buffer *out);
