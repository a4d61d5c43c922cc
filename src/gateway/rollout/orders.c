/* The admin routes of rollouts. An order that is refused changes nothing. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "gateway/discovery.h"
#include "gateway/rollout/rollout.h"
#include "gateway/verify/verification.h"

struct order {
    char from[VERSION_BYTES], to[VERSION_BYTES];
    struct rollout_settings settings;
    struct replica_spec *workers;
    size_t n_workers;
    bool launches;
    int sizes[N_POOLS];
};

/* Each is a URL, or an object with a `url` and perhaps a `pool`. */
static void read_workers(struct order *o, const struct json_fields *body)
{
    const json_t *list = json_field_array(body, "workers");
    discovery_check(body);
    o->workers = xcalloc(*body->ok ? json_array_size(list) : 0, sizeof *o->workers);
    for (; *body->ok && o->n_workers < json_array_size(list); o->n_workers++) {
        struct replica_spec *spec = &o->workers[o->n_workers];
        *spec = discovery_read_item(body, o->n_workers, SOURCE_ADMIN);
        if (spec->source == SOURCE_DNS)
            json_field_fail(body, "workers", "takes only URLs; a name to look up belongs in the config");
        if (spec->version && strcmp(spec->version, o->to) != 0)
            json_field_fail(body, "workers", "has one of version %s, and not %s", spec->version, o->to);
        spec->version = o->to;
    }
}

static bool check_workers(const struct order *o, const struct fleet *f, struct error *err)
{
    for (size_t i = 0; i < o->n_workers; i++) {
        const struct replica *r = fleet_find(f, o->workers[i].url);
        if (r && strcmp(r->version, o->to) != 0)
            return error_set(err, ERR_BUSY, "%s is in the fleet already, as version %s; remove it first",
                             r->url, r->version);
    }
    return f->n_replicas + o->n_workers <= MAX_REPLICAS ||
           error_set(err, ERR_BUSY, "a gateway takes up to %d replicas", MAX_REPLICAS);
}

/* Unless one is named, it is the only other version that is ready. */
static bool find_stable(struct order *o, const struct rollout *r, struct error *err)
{
    const struct fleet *f = &r->gateway->fleet;
    if (!*o->from && !r->is_orphaned)
        snprintf(o->from, VERSION_BYTES, "%s", r->record.stable);
    const bool is_named = *o->from;
    for (size_t i = 0; i < f->n_replicas && !is_named; i++) {
        const struct replica *w = f->replicas[i];
        if (w->state != REPLICA_READY || strcmp(w->version, o->to) == 0)
            continue;
        if (*o->from && strcmp(o->from, w->version) != 0)
            return error_set(err, ERR_INVALID, "both %s and %s are serving; say which is `stable`", o->from,
                             w->version);
        snprintf(o->from, VERSION_BYTES, "%s", w->version);
    }
    if (strcmp(o->from, o->to) == 0)
        return error_set(err, ERR_BUSY, "%s is the stable version already; give the new one another name",
                         o->to);
    crew_count(&r->crew, o->from, o->sizes);
    return o->sizes[POOL_PLAIN] + o->sizes[POOL_DECODE] > 0 ||
           error_set(err, ERR_BUSY, "%s has no ready replica, so there is nothing to compare %s with",
                     *o->from ? o->from : "the stable version", o->to);
}

/* By default, the launcher starts a version that has no replicas otherwise, if it has a command. */
static bool choose_source(struct order *o, const struct rollout *r, const struct json_fields *body,
                          struct error *err)
{
    const struct fleet *f = &r->gateway->fleet;
    bool has_replicas = o->n_workers > 0;
    for (size_t i = 0; i < f->n_replicas; i++)
        has_replicas |= replica_is_in_service(f->replicas[i]) && strcmp(f->replicas[i]->version, o->to) == 0;
    const char *pool = pool_names[o->sizes[POOL_PLAIN] ? POOL_PLAIN : POOL_DECODE];
    o->launches =
        json_field_bool(body, "launch", !has_replicas && launcher_can_start(r->crew.launcher, pool, o->to));
    return *body->ok && (!o->launches || crew_check_launching(&r->crew, o->from, o->to, o->sizes, err));
}

static bool check_recording(const char *path, struct error *err)
{
    if (!*path || verification_check_recording(path, err))
        return true;
    err->code = ERR_INVALID;
    return error_prefix(err, "verify");
}

static bool read_order(struct order *o, const struct rollout *r, const struct json_fields *body,
                       struct error *err)
{
    const struct course *c = &r->record.course;
    rollout_settings_read(&o->settings, body,
                          (const char *const[]){"version", "stable", "workers", "launch", NULL});
    json_field_require(body, "version");
    version_field(body, "version", o->to);
    version_field(body, "stable", o->from);
    read_workers(o, body);
    if (!*body->ok)
        return false;
    if (r->gateway->is_stopping)
        return error_set(err, ERR_BUSY, "the gateway is stopping");
    if (course_is_running(c))
        return error_set(err, ERR_BUSY, "the rollout of %s has not ended; wait for that%s", c->to,
                         c->state == ROLLOUT_ROLLING_BACK ? "" : ", or promote or abort it");
    return check_recording(o->settings.recording, err) && find_stable(o, r, err) &&
           check_workers(o, &r->gateway->fleet, err) && choose_source(o, r, body, err);
}

static void add_workers(struct rollout *r, const struct order *o)
{
    struct fleet *f = &r->gateway->fleet;
    json_array_clear(r->record.added);
    for (size_t i = 0; i < o->n_workers; i++) {
        struct replica *w = fleet_find(f, o->workers[i].url);
        if (!w)
            w = fleet_add(f, &o->workers[i], clock_seconds(), &(struct error){0}); /* it has been checked */
        else if (!replica_is_in_service(w))
            fleet_resume(f, w, "a rollout names it", clock_seconds());
        if (w)
            json_array_append_new(r->record.added, json_string(w->url));
    }
}

static json_t *serve_start(void *self, const struct json_fields *body, struct error *err)
{
    struct rollout *r = self;
    struct order o = {.settings = r->defaults};
    const bool ok = read_order(&o, r, body, err);
    if (ok) {
        course_start(&r->record.course, o.from, o.to, &o.settings);
        r->record.started_s = calendar_seconds();
        r->record.launches = o.launches;
        memcpy(r->record.sizes, o.sizes, sizeof o.sizes);
        crew_forgive(&r->crew);
        add_workers(r, &o);
        rollout_commit(r, ROLLOUT_IDLE);
    }
    free(o.workers);
    return ok ? rollout_status(r) : NULL;
}

/* A script can name the version, so that its order never strikes a later rollout. */
static json_t *end_rollout(struct rollout *r, const struct json_fields *body,
                           bool (*order)(struct course *, const struct scene *, struct error *),
                           struct error *err)
{
    struct course *c = &r->record.course;
    char version[VERSION_BYTES] = "";
    config_refuse_unknown(body, (const char *const[]){"version", NULL});
    version_field(body, "version", version);
    if (!*body->ok)
        return NULL;
    if (*version && c->state != ROLLOUT_IDLE && strcmp(version, c->to) != 0) {
        error_set(err, ERR_BUSY, "the rollout is of %s, and not of %s", c->to, version);
        return NULL;
    }
    const enum rollout_state before = c->state;
    const struct scene scene = rollout_look(r);
    if (!order(c, &scene, err))
        return NULL;
    rollout_commit(r, before);
    return rollout_status(r);
}

static json_t *serve_promote(void *self, const struct json_fields *body, struct error *err)
{
    return end_rollout(self, body, course_promote, err);
}

static json_t *serve_abort(void *self, const struct json_fields *body, struct error *err)
{
    return end_rollout(self, body, course_abort, err);
}

static json_t *serve_status(void *self, const struct json_fields *body, struct error *err)
{
    (void)body, (void)err;
    return rollout_status(self);
}

const struct admin_route rollout_routes[] = {
    {"GET", "/admin/rollout", serve_status},
    {"POST", "/admin/rollout/start", serve_start},
    {"POST", "/admin/rollout/promote", serve_promote},
    {"POST", "/admin/rollout/abort", serve_abort},
    {0},
};
