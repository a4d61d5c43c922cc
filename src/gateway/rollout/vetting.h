/* Verifies a canary's replicas against a recording, one after another, before they get any traffic. */
#pragma once

#include "gateway/part.h"
#include "gateway/rollout/course.h"

/* It starts as `{0}`. */
struct vetting {
    struct verification *running;
    uint64_t replica_id, passed_id; /* the one that is being verified; the last that passed */
    int n_passed;
    bool has_failed;
    double retry_s;
    char *reason;
};

/* Goes on with the work. The scene's verification is then filled in, and its reason lasts until the next
 * call. */
void vetting_advance(struct vetting *v, const struct gateway *g, const struct course *c, double now_s,
                     struct scene *scene);

/* Stops it, and makes it `{0}` again. */
void vetting_reset(struct vetting *v);
