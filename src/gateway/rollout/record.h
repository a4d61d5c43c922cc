/* All that rollouts remember, and its form in `rollout.json`. */
#pragma once

#include "gateway/rollout/course.h"

enum { RECORD_FORMAT = 1, RECORD_DECISIONS = 64 };

struct record {
    char stable[VERSION_BYTES];       /* or empty */
    char named_stable[VERSION_BYTES]; /* what the config last said of that */
    struct course course;             /* of the last rollout */
    double started_s;                 /* since 1970 */
    bool launches;                    /* the canary's replicas come from the launcher */
    int sizes[N_POOLS];               /* the stable version's replicas, which the canary must replace */
    int64_t launch_mark;              /* the faults of launches up to this id do not count */
    json_t *added;                    /* the URLs that the rollout added to the fleet */
    json_t *workers, *drained; /* all that came by the admin API, as in the config; the URLs of the drained */
    json_t *decisions;         /* newest first: time, action, reason */
};

void record_init(struct record *r);
void record_free(struct record *r);

/* The file's text, for the caller to free. */
char *record_text(const struct record *r);

/* A file that does not exist changes nothing. After a failure, the record is only good for freeing. */
bool record_read(struct record *r, const char *path, struct error *err);
