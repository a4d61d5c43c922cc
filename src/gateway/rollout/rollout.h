/* The gateway's part for canary releases. It shows the course (course.h) the fleet, carries out what that
 * decides, and stores each decision before it acts on it. docs/rollouts.md is the user's manual.
 *
 * rollout.c has the life cycle and the tick, orders.c the admin routes, and report.c the status and metrics.
 */
#pragma once

#include "gateway/rollout/crew.h"
#include "gateway/rollout/vetting.h"

extern const struct gateway_part rollout_part;

/* The rest is for this folder. */
struct rollout {
    struct gateway *gateway;
    struct record record;
    struct crew crew;
    struct vetting vetting;
    struct rollout_settings defaults; /* the config's */
    char named_stable[VERSION_BYTES]; /* likewise, or empty */

    char *path;                     /* of the record; NULL if there is no state folder */
    char *saved;                    /* its text as last written; NULL until the gateway has started */
    struct background_write *write; /* under way, or NULL */
    char *unsaved;                  /* the text of that write */
    char *save_error;
    double saved_s, ticked_s;
    bool is_orphaned; /* the stable version has no replica, and others serve */
    uint64_t n_promoted, n_rolled_back[CAUSE_ABORTED + 1];
};

/* Logs, stores and carries out what the course has just decided, in the state `before`. */
void rollout_commit(struct rollout *r, enum rollout_state before);

/* What is to be seen now. It changes nothing. */
struct scene rollout_look(struct rollout *r);

extern const struct admin_route rollout_routes[];

json_t *rollout_status(void *self);
void rollout_write_metrics(void *self, struct buffer *out);
