#include "gateway/rollout/record.h"

#include <errno.h>
#include <float.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/stored_format.h"
#include "gateway/discovery.h"

static const char *const side_names[] = {"stable", "canary"};

void record_init(struct record *r)
{
    *r = (struct record){
        .added = json_array(), .workers = json_array(), .drained = json_array(), .decisions = json_array()};
}

void record_free(struct record *r)
{
    json_decref(r->added);
    json_decref(r->workers);
    json_decref(r->drained);
    json_decref(r->decisions);
}

static json_t *evidence_json(const struct evidence *e)
{
    json_t *object = json_object();
    for (int i = 0; i < N_TALLIES; i++)
        json_object_set_new(object, measure_names[i],
                            json_pack("{s:f, s:f, s:f, s:f}", "count", e->tallies[i].count, "sum",
                                      e->tallies[i].sum, "squares", e->tallies[i].squares, "timed",
                                      e->n_timed[i]));
    for (int side = 0; side < N_SIDES; side++)
        json_object_set_new(
            object, side_names[side],
            json_pack("{s:f, s:f}", "requests", e->n_requests[side], "failed", e->n_failed[side]));
    return object;
}

static json_t *rollout_json(const struct record *r)
{
    const struct course *c = &r->course;
    if (c->state == ROLLOUT_IDLE)
        return json_null();
    json_t *sizes = json_object();
    for (int pool = 0; pool < N_POOLS; pool++)
        json_object_set_new(sizes, pool_names[pool], json_integer(r->sizes[pool]));
    return json_pack("{s:s, s:s, s:s, s:f, s:i, s:f, s:f, s:f, s:b, s:s, s:s, s:b, s:o, s:I, s:O, s:o, s:o}",
                     "state", rollout_state_names[c->state], "from", c->from, "to", c->to, "started",
                     r->started_s, "step", c->n_steps_begun, "share", c->share, "state_seconds", c->state_s,
                     "whole_seconds", c->whole_s, "verified", c->is_verified, "cause",
                     rollback_cause_names[c->cause], "reason", c->reason, "launches", r->launches, "sizes",
                     sizes, "launch_mark", (json_int_t)r->launch_mark, "added", r->added, "settings",
                     rollout_settings_json(&c->settings), "evidence", evidence_json(&c->judge.evidence));
}

char *record_text(const struct record *r)
{
    json_t *object = json_pack("{s:i, s:s, s:s, s:o, s:O, s:O, s:O}", "format", RECORD_FORMAT, "stable",
                               r->stable, "named_stable", r->named_stable, "rollout", rollout_json(r),
                               "workers", r->workers, "drained", r->drained, "decisions", r->decisions);
    char *json = json_dumps(object, JSON_INDENT(1)), *text = xasprintf("%s\n", json);
    free(json);
    json_decref(object);
    return text;
}

static double amount(const struct json_fields *f, const char *key)
{
    return json_field_require(f, key) ? json_field_number(f, key, 0, 0, DBL_MAX) : 0;
}

static const char *text(const struct json_fields *f, const char *key)
{
    return json_field_require(f, key) ? json_field_string(f, key, "") : "";
}

static void read_list(json_t *list, const struct json_fields *f, const char *key)
{
    if (json_field_require(f, key) && json_field_array(f, key))
        json_array_extend(list, json_member(f->object, key));
}

static void read_urls(json_t *list, const struct json_fields *f, const char *key)
{
    read_list(list, f, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            json_field_fail(f, key, "must be a list of URLs");
}

static void read_evidence(struct evidence *e, const struct json_fields *f)
{
    for (int i = 0; i < N_TALLIES; i++) {
        const struct json_fields t = json_field_object(f, measure_names[i]);
        json_field_require(&t, "sum");
        e->tallies[i].count = amount(&t, "count");
        e->tallies[i].sum = json_field_number(&t, "sum", 0, -DBL_MAX, DBL_MAX);
        e->tallies[i].squares = amount(&t, "squares");
        e->n_timed[i] = amount(&t, "timed");
    }
    for (int side = 0; side < N_SIDES; side++) {
        const struct json_fields s = json_field_object(f, side_names[side]);
        e->n_requests[side] = amount(&s, "requests");
        e->n_failed[side] = amount(&s, "failed");
    }
}

static void read_course(struct course *c, const struct json_fields *f)
{
    static const char *const required[] = {"state", "from",     "to",    "step",
                                           "share", "verified", "cause", "settings"};
    for (size_t i = 0; i < COUNT_OF(required); i++)
        json_field_require(f, required[i]);
    const struct json_fields settings = json_field_object(f, "settings"),
                             evidence = json_field_object(f, "evidence");
    c->settings = rollout_settings_default();
    rollout_settings_read(&c->settings, &settings, (const char *const[]){NULL});
    c->state = json_field_choice(f, "state", ROLLOUT_IDLE, rollout_state_names);
    version_field(f, "from", c->from);
    version_field(f, "to", c->to);
    const bool has_next_step = c->state == ROLLOUT_PREPARING || c->state == ROLLOUT_VERIFYING;
    c->n_steps_begun =
        (int)json_field_int(f, "step", 0, c->state == ROLLOUT_JUDGING, c->settings.n_steps - has_next_step);
    c->share = json_field_number(f, "share", 0, 0, 1);
    c->state_s = amount(f, "state_seconds");
    c->whole_s = amount(f, "whole_seconds");
    c->is_verified = json_field_bool(f, "verified", false);
    c->cause = json_field_choice(f, "cause", 0, rollback_cause_names);
    course_set_reason(c, text(f, "reason"));
    read_evidence(&c->judge.evidence, &evidence);
}

static void read_rollout(struct record *r, const struct json_fields *f)
{
    read_course(&r->course, f);
    r->started_s = amount(f, "started");
    r->launches = json_field_bool(f, "launches", false);
    r->launch_mark = json_field_int(f, "launch_mark", 0, 0, INT64_MAX);
    const struct json_fields sizes = json_field_object(f, "sizes");
    for (int pool = 0; pool < N_POOLS; pool++)
        r->sizes[pool] = (int)json_field_int(&sizes, pool_names[pool], 0, 0, MAX_REPLICAS);
    read_urls(r->added, f, "added");
}

static void read_record(struct record *r, const struct json_fields *f)
{
    if (*text(f, "stable"))
        version_field(f, "stable", r->stable);
    if (*text(f, "named_stable"))
        version_field(f, "named_stable", r->named_stable);
    const struct json_fields rollout = json_field_object(f, "rollout");
    if (rollout.object)
        read_rollout(r, &rollout);
    read_list(r->workers, f, "workers");
    discovery_check(f);
    read_urls(r->drained, f, "drained");
    read_list(r->decisions, f, "decisions");
    for (size_t i = 0; i < json_array_size(r->decisions); i++) {
        const struct json_fields decision = json_field_item(f, "decisions", i);
        amount(&decision, "time");
        text(&decision, "action");
        text(&decision, "reason");
    }
}

bool record_read(struct record *r, const char *path, struct error *err)
{
    if (access(path, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR))
        return true;
    json_t *object = stored_format_read(path, "format", RECORD_FORMAT, err);
    if (!object && err->code == ERR_UNSUPPORTED)
        return false;
    bool ok = object != NULL;
    const struct json_fields f = {.object = object, .code = ERR_CORRUPT, .ok = &ok, .err = err};
    json_field_require(&f, "format");
    json_field_int(&f, "format", 0, 1, RECORD_FORMAT);
    read_record(r, &f);
    json_decref(object);
    if (ok)
        return true;
    const struct error cause = *err;
    return error_set(
        err, ERR_CORRUPT,
        "cannot use the stored rollout in %s (%.600s); restore the file, or move it away to forget the "
        "rollout and the stable version",
        path, cause.message);
}
