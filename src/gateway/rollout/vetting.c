#include "gateway/rollout/vetting.h"

#include <string.h>

#include "base/alloc.h"
#include "gateway/rollout/crew.h"
#include "gateway/verify/verification.h"

static const double retry_after_s = 2;

static void set_reason(struct vetting *v, char *reason)
{
    free(v->reason);
    v->reason = reason;
}

/* Prefill replicas too: the probes of a decode replica need not reach them. */
static const struct replica *next_replica(const struct vetting *v, const struct fleet *f, const char *version)
{
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *r = f->replicas[i];
        if (r->id > v->passed_id && replica_is_in_service(r) && strcmp(r->version, version) == 0)
            return r;
    }
    return NULL;
}

static void collect(struct vetting *v, const struct fleet *f, double now_s)
{
    const enum verification_state state = verification_state(v->running);
    if (state == VERIFICATION_RUNNING)
        return;
    const struct replica *r = fleet_get(f, v->replica_id);
    set_reason(v,
               xasprintf("%s: %s", r ? r->url : "a replica that has left", verification_reason(v->running)));
    v->has_failed = state == VERIFICATION_FAILED;
    if (state == VERIFICATION_PASSED) {
        v->passed_id = v->replica_id;
        v->n_passed++;
    } else {
        v->retry_s = now_s + retry_after_s;
    }
    verification_free(v->running);
    v->running = NULL;
}

void vetting_advance(struct vetting *v, const struct gateway *g, const struct course *c, double now_s,
                     struct scene *scene)
{
    if (v->running)
        collect(v, &g->fleet, now_s);
    const struct replica *r = next_replica(v, &g->fleet, c->to);
    if (r && r->state == REPLICA_READY && !v->running && !v->has_failed && now_s >= v->retry_s) {
        const struct verification_options options = {.url = r->url,
                                                     .api_key = g->worker_key,
                                                     .recording = c->settings.recording,
                                                     .tolerance = c->settings.verify_tolerance};
        v->replica_id = r->id;
        v->running = verification_start(&options);
    }
    const bool has_passed = !r && !v->running && v->n_passed > 0;
    scene->verification = v->has_failed ? VERDICT_BAD : has_passed ? VERDICT_GOOD : VERDICT_UNSURE;
    scene->verification_reason = v->reason;
}

void vetting_reset(struct vetting *v)
{
    verification_free(v->running);
    free(v->reason);
    *v = (struct vetting){0};
}
