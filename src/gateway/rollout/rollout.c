#include "gateway/rollout/rollout.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/background_write.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "gateway/discovery.h"

static const char part_name[] = "rollout";

/* Evidence is stored this often, and decisions at once. */
static const double save_every_s = 1;

/* A gateway that stood still has seen nothing in that time, so it does not count. */
static const double longest_tick_s = 1;

static void note_workers(struct rollout *r)
{
    const struct fleet *f = &r->gateway->fleet;
    json_array_clear(r->record.workers);
    json_array_clear(r->record.drained);
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *w = f->replicas[i];
        if (w->source == SOURCE_LAUNCHER || w->source == SOURCE_DNS || w->is_leaving)
            continue;
        if (w->source == SOURCE_ADMIN)
            json_array_append_new(r->record.workers,
                                  json_pack("{s:s, s:s*, s:s*}", "url", w->url, "version",
                                            w->has_given_version ? w->version : NULL, "pool",
                                            w->has_given_pool ? pool_names[w->pool] : NULL));
        if (!replica_is_in_service(w))
            json_array_append_new(r->record.drained, json_string(w->url));
    }
}

/* Takes `text`, which has been stored unless there is a `failure`. A disk that fails must not stop a
 * rollback, so the rollout goes on, and the status says so. */
static void note_saving(struct rollout *r, char *text, const struct error *failure)
{
    if (failure && !r->save_error)
        log_warning("%s; the rollout would not survive a restart", failure->message);
    free(r->save_error);
    r->save_error = failure ? xstrdup(failure->message) : NULL;
    if (failure) {
        free(text);
    } else {
        free(r->saved);
        r->saved = text;
    }
}

static void finish_write(struct rollout *r)
{
    struct error err;
    const bool ok = background_write_finish(r->write, &err);
    note_saving(r, r->unsaved, ok ? NULL : &err);
    r->write = NULL;
    r->unsaved = NULL;
}

/* The record's text, or NULL if there is nothing to store. */
static char *text_to_save(struct rollout *r)
{
    r->saved_s = clock_seconds();
    if (!r->path || !r->saved)
        return NULL;
    note_workers(r);
    char *text = record_text(&r->record);
    if (strcmp(text, r->saved) != 0)
        return text;
    note_saving(r, text, NULL);
    return NULL;
}

/* Waits for the disk: a crash must not undo a decision that has been acted on, or announced. */
static void save(struct rollout *r)
{
    if (r->write)
        finish_write(r);
    char *text = text_to_save(r);
    struct error err;
    if (text)
        note_saving(r, text, path_write_text(r->path, text, &err) ? NULL : &err);
}

/* What changes while the disk is busy goes with the next write. */
static void save_in_background(struct rollout *r, double now_s)
{
    if (r->write && background_write_has_ended(r->write))
        finish_write(r);
    if (r->write || now_s - r->saved_s < save_every_s)
        return;
    r->unsaved = text_to_save(r);
    if (r->unsaved)
        r->write = background_write_start(r->path, r->unsaved);
}

static void log_decision(struct rollout *r, const char *action, const char *reason)
{
    json_t *list = r->record.decisions;
    decisions_add(&r->gateway->decisions, part_name, action, "%s", reason);
    json_array_insert_new(
        list, 0,
        json_pack("{s:f, s:s, s:s}", "time", calendar_seconds(), "action", action, "reason", reason));
    while (json_array_size(list) > RECORD_DECISIONS)
        json_array_remove(list, RECORD_DECISIONS);
}

/* Others stand in for the stable version from when it has no replica until it has one that serves. */
static bool needs_stand_ins(const struct rollout *r)
{
    const struct fleet *f = &r->gateway->fleet;
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *w = f->replicas[i];
        if (strcmp(w->version, r->record.stable) == 0 &&
            (r->is_orphaned ? replica_serves(w) : replica_is_in_service(w)))
            return false;
    }
    return *r->record.stable && r->gateway->has_settled;
}

/* A version that was rolled back is no stand-in. */
static size_t split_among_others(const struct rollout *r, struct version_share *shares)
{
    const struct fleet *f = &r->gateway->fleet;
    const struct course *c = &r->record.course;
    size_t n = 0;
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *w = f->replicas[i];
        if (w->state != REPLICA_READY || (c->state == ROLLOUT_ROLLED_BACK && strcmp(w->version, c->to) == 0))
            continue;
        size_t at = 0;
        while (at < n && strcmp(shares[at].version, w->version) != 0)
            at++;
        if (at == MAX_SHARES)
            continue;
        n = MAX(n, at + 1);
        snprintf(shares[at].version, VERSION_BYTES, "%s", w->version);
        shares[at].share++;
    }
    return n;
}

static size_t split_at_rest(struct rollout *r, const struct scene *scene, struct version_share *shares)
{
    const struct course *c = &r->record.course;
    const char *stable = r->record.stable;
    const size_t n_others = needs_stand_ins(r) ? split_among_others(r, shares) : 0;
    if (n_others && !r->is_orphaned)
        decisions_add(&r->gateway->decisions, part_name, "let other versions serve",
                      "the stable version, %s, has no replica; name another as rollout.stable in the config",
                      stable);
    r->is_orphaned = n_others > 0;
    if (n_others || !*stable)
        return n_others;
    if (c->state != ROLLOUT_IDLE && strcmp(course_stable(c), stable) == 0) {
        course_split(c, scene, shares);
        return N_SIDES;
    }
    snprintf(shares[0].version, VERSION_BYTES, "%s", stable);
    shares[0].share = 1;
    return 1;
}

static bool is_same_share(const struct version_share *a, const struct version_share *b)
{
    return strcmp(a->version, b->version) == 0 && a->share == b->share && a->move_s == b->move_s;
}

static void steer(struct rollout *r, const struct scene *scene)
{
    struct fleet *f = &r->gateway->fleet;
    const bool is_running = course_is_running(&r->record.course);
    struct version_share shares[MAX_SHARES] = {0};
    size_t n = N_SIDES;
    r->is_orphaned &= !is_running;
    if (is_running)
        course_split(&r->record.course, scene, shares);
    else
        n = split_at_rest(r, scene, shares);
    bool is_same = n == f->n_shares;
    for (size_t i = 0; is_same && i < n; i++)
        is_same = is_same_share(&shares[i], &f->shares[i]);
    if (!is_same)
        fleet_split(f, shares, n);
    launcher_steer(r->crew.launcher, *r->record.stable ? r->record.stable : NULL, is_running);
}

struct scene rollout_look(struct rollout *r)
{
    struct scene scene = crew_survey(&r->crew, false);
    scene.verification_reason = r->vetting.reason;
    return scene;
}

static void remove_added(struct rollout *r)
{
    struct fleet *f = &r->gateway->fleet;
    for (size_t i = 0; i < json_array_size(r->record.added); i++) {
        struct replica *w = fleet_find(f, json_string_value(json_array_get(r->record.added, i)));
        if (w && w->source == SOURCE_ADMIN && strcmp(w->version, r->record.course.to) == 0)
            fleet_remove(f, w, "its version was rolled back", clock_seconds());
    }
}

static void enter_state(struct rollout *r)
{
    struct record *record = &r->record;
    const struct course *c = &record->course;
    vetting_reset(&r->vetting);
    if (c->state == ROLLOUT_PROMOTING || c->state == ROLLOUT_ROLLING_BACK)
        crew_forgive(&r->crew);
    if (c->state == ROLLOUT_PROMOTING) { /* the scaler may have added some */
        int sizes[N_POOLS];
        crew_count(&r->crew, c->from, sizes);
        for (int pool = 0; pool < N_POOLS; pool++)
            record->sizes[pool] = MAX(record->sizes[pool], sizes[pool]);
    }
    if (c->state == ROLLOUT_ROLLED_BACK)
        remove_added(r);
    r->n_promoted += c->state == ROLLOUT_PROMOTED;
    r->n_rolled_back[c->cause] += c->state == ROLLOUT_ROLLING_BACK;
}

void rollout_commit(struct rollout *r, enum rollout_state before)
{
    const struct course *c = &r->record.course;
    if (c->state != before)
        enter_state(r);
    snprintf(r->record.stable, VERSION_BYTES, "%s", course_stable(c));
    log_decision(r, c->action, c->reason);
    save(r);
    const struct scene scene = rollout_look(r);
    steer(r, &scene);
}

/* The config's word counts when it changes. Otherwise it would undo each promotion at the next restart. */
static void heed_named_stable(struct rollout *r)
{
    struct record *record = &r->record;
    if (course_is_running(&record->course) || strcmp(record->named_stable, r->named_stable) == 0)
        return;
    snprintf(record->named_stable, VERSION_BYTES, "%s", r->named_stable);
    if (*r->named_stable && strcmp(record->stable, r->named_stable) != 0) {
        snprintf(record->stable, VERSION_BYTES, "%s", r->named_stable);
        char *action = xasprintf("made %s the stable version", record->stable);
        log_decision(r, action, "the config names it");
        free(action);
    }
}

static void tick(void *self, double now_s)
{
    struct rollout *r = self;
    struct course *c = &r->record.course;
    const double elapsed_s = MAX(MIN(now_s - r->ticked_s, longest_tick_s), 0);
    r->ticked_s = now_s;
    /* Until their first checks, the replicas would all seem to be missing. */
    if (!r->gateway->has_settled || r->gateway->is_stopping)
        return;
    heed_named_stable(r);
    const enum rollout_state before = c->state;
    struct scene scene = crew_survey(&r->crew, true);
    if (c->state == ROLLOUT_VERIFYING)
        vetting_advance(&r->vetting, r->gateway, c, now_s, &scene);
    if (course_advance(c, &scene, elapsed_s))
        rollout_commit(r, before);
    else
        steer(r, &scene);
    save_in_background(r, now_s);
}

static void on_outcome(void *self, const struct request_outcome *outcome)
{
    struct rollout *r = self;
    course_observe(&r->record.course, outcome->replica->version, outcome);
}

static void read_config(const struct json_fields *root, struct rollout_settings *s,
                        char stable[VERSION_BYTES])
{
    const struct json_fields section = json_field_object(root, part_name);
    *s = rollout_settings_default();
    rollout_settings_read(s, &section, (const char *const[]){"stable", NULL});
    *stable = '\0';
    version_field(&section, "stable", stable);
}

static void check_config(void *self, const struct json_fields *root)
{
    (void)self;
    struct rollout_settings s;
    char stable[VERSION_BYTES];
    read_config(root, &s, stable);
}

static void apply_config(void *self, const struct json_fields *root)
{
    struct rollout *r = self;
    read_config(root, &r->defaults, r->named_stable);
    if (r->saved) { /* before a new version's workers can be given a request */
        heed_named_stable(r);
        const struct scene scene = rollout_look(r);
        steer(r, &scene);
    }
}

static void restore_decisions(struct rollout *r)
{
    struct decisions *log = &r->gateway->decisions;
    for (size_t i = json_array_size(r->record.decisions); i-- > 0;) {
        const json_t *stored = json_array_get(r->record.decisions, i);
        decisions_restore(log, json_number_value(json_object_get(stored, "time")), part_name,
                          json_string_value(json_object_get(stored, "action")),
                          json_string_value(json_object_get(stored, "reason")));
    }
}

/* One that the config names by now is the config's. */
static void restore_workers(struct rollout *r)
{
    struct fleet *f = &r->gateway->fleet;
    struct error err;
    for (size_t i = 0; i < json_array_size(r->record.workers); i++) {
        const struct json_fields item = {
            .object = json_array_get(r->record.workers, i), .ok = &(bool){true}, .err = &err};
        const struct replica_spec spec = discovery_read_worker(&item, SOURCE_ADMIN);
        fleet_add(f, &spec, clock_seconds(), &err);
    }
    for (size_t i = 0; i < json_array_size(r->record.drained); i++) {
        struct replica *w = fleet_find(f, json_string_value(json_array_get(r->record.drained, i)));
        if (w && w->source != SOURCE_LAUNCHER) /* or else it is the successor of the one that was drained */
            fleet_drain(f, w, "it was drained before the restart", clock_seconds());
    }
}

static void close_rollouts(void *self)
{
    struct rollout *r = self;
    save(r);
    vetting_reset(&r->vetting);
    record_free(&r->record);
    free(r->path);
    free(r->saved);
    free(r->save_error);
    free(r);
}

static void *open_rollouts(struct gateway *g, struct error *err)
{
    struct rollout *r = xcalloc(1, sizeof *r);
    r->gateway = g;
    record_init(&r->record);
    r->crew = (struct crew){
        .fleet = &g->fleet, .launcher = gateway_part_self(g, &launcher_part), .record = &r->record};
    r->path = g->state_dir ? xasprintf("%s/rollout.json", g->state_dir) : NULL;
    if (r->path && !record_read(&r->record, r->path, err)) {
        close_rollouts(r);
        return NULL;
    }
    restore_decisions(r);
    return r;
}

static bool start(void *self, struct error *err)
{
    (void)err;
    struct rollout *r = self;
    const struct course *c = &r->record.course;
    restore_workers(r);
    r->saved = record_text(&r->record);
    r->ticked_s = clock_seconds();
    heed_named_stable(r);
    if (course_is_running(c)) {
        char *action = xasprintf("resumed the rollout of %s", c->to);
        decisions_add(&r->gateway->decisions, part_name, action, "it was %s at step %d of %d",
                      rollout_state_names[c->state], c->n_steps_begun, c->settings.n_steps);
        free(action);
    }
    const struct scene scene = rollout_look(r);
    steer(r, &scene);
    return true;
}

const struct gateway_part rollout_part = {
    .name = part_name,
    .config_keys = (const char *const[]){part_name, NULL},
    .open = open_rollouts,
    .close = close_rollouts,
    .check_config = check_config,
    .apply_config = apply_config,
    .start = start,
    .tick = tick,
    .on_outcome = on_outcome,
    .routes = rollout_routes,
    .status = rollout_status,
    .write_metrics = rollout_write_metrics,
};
