#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "base/stored_format.h"
#include "gateway/scaling/launch.h"

enum { FORMAT = 1 };

static char *store_path(const struct launcher *l)
{
    return xasprintf("%s/launches.json", l->gateway->state_dir);
}

/* Two gateways would each stop the other's replicas. A file system without locks is let through. */
static bool take_lock(struct launcher *l, struct error *err)
{
    if (l->lock >= 0)
        return true;
    char *path = xasprintf("%s/launches.lock", l->gateway->state_dir);
    bool ok =
        path_make_parents(path, err) &&
        ((l->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) >= 0 || path_cannot_write(path, err));
    if (ok && flock(l->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(l->lock);
        l->lock = -1;
        ok = error_set(err, ERR_IO, "another gateway starts replicas from %s; give each its own state_dir",
                       l->gateway->state_dir);
    }
    free(path);
    return ok;
}

static json_t *record_json(const struct launch_record *r)
{
    const struct process *p = &r->command;
    return json_pack("{s:I, s:s, s:s, s:s, s:s, s:s, s:f, s:b, s:s, s:i, s:i, s:s?, s:s?, s:{s:i, s:I, s:s}}",
                     "id", (json_int_t)r->shown.id, "pool", r->shown.pool, "version", r->version, "state",
                     launch_state_names[r->shown.state], "fault", launch_fault_names[r->shown.fault],
                     "reason", r->reason, "began", r->shown.began_s, "has_run", r->has_run, "host", r->host,
                     "slot", r->slot, "port", r->port, "job", r->job, "url", r->url, "process", "session",
                     (int)p->session, "start_ticks", (json_int_t)p->start_ticks, "mark", p->mark);
}

bool launch_store_save(struct launcher *l, struct error *err)
{
    if (!take_lock(l, err))
        return false;
    json_t *list = json_array();
    for (size_t i = 0; i < l->n_records; i++)
        if (l->records[i]->shown.state != LAUNCH_ENDED)
            json_array_append_new(list, record_json(l->records[i]));
    json_t *all = json_pack("{s:i, s:s, s:I, s:o}", "format", FORMAT, "boot", process_boot_id().text,
                            "last_id", (json_int_t)l->last_id, "launches", list);
    char *text = json_dumps(all, JSON_INDENT(2)), *path = store_path(l);
    l->is_unsaved = !path_write_text(path, text, err);
    free(path);
    free(text);
    json_decref(all);
    return !l->is_unsaved;
}

static void read_process(struct process *p, const struct json_fields *f)
{
    p->session = (pid_t)json_field_int(f, "session", 0, 0, INT32_MAX);
    p->start_ticks = json_field_int(f, "start_ticks", 0, 0, INT64_MAX);
    snprintf(p->mark, sizeof p->mark, "%s", json_field_string(f, "mark", ""));
    if (p->session && !p->start_ticks)
        json_field_fail(f, "start_ticks", "is missing");
    process_adopt(p);
}

static void read_record(struct launcher *l, const struct json_fields *f, bool is_same_boot)
{
    json_field_require(f, "id");
    const int64_t id = json_field_int(f, "id", 0, 1, l->last_id);
    const char *version = json_field_string(f, "version", ""), *job = json_field_string(f, "job", NULL);
    struct error err;
    if (!version_check_name(version, &err))
        json_field_fail(f, "version", "is faulty: %s", err.message);
    struct launch_record *r =
        launch_new(l, id, (enum pool_kind)json_field_choice(f, "pool", POOL_PLAIN, pool_names), version,
                   json_field_string(f, "host", ""));
    r->is_restored = true;
    r->shown.state = (enum launch_state)json_field_choice(f, "state", LAUNCH_STARTING, launch_state_names);
    r->shown.fault = (enum launch_fault)json_field_choice(f, "fault", LAUNCH_NO_FAULT, launch_fault_names);
    r->shown.began_s = json_field_number(f, "began", 0, 0, 1e12);
    snprintf(r->reason, sizeof r->reason, "%s", json_field_string(f, "reason", ""));
    r->has_run = json_field_bool(f, "has_run", false);
    r->slot = (int)json_field_int(f, "slot", -1, -1, INT32_MAX);
    r->port = (int)json_field_int(f, "port", 0, 0, UINT16_MAX);
    r->job = job ? xstrdup(job) : NULL;
    launch_set_url(r, json_field_string(f, "url", NULL));
    if (!r->url && (r->shown.state == LAUNCH_RUNNING || r->shown.state == LAUNCH_DRAINING))
        json_field_fail(f, "url", "is missing or faulty");
    const struct json_fields process = json_field_object(f, "process");
    if (is_same_boot)
        read_process(&r->command, &process);
}

static bool read_store(struct launcher *l, const char *path, struct error *err)
{
    json_t *all = stored_format_read(path, "format", FORMAT, err);
    if (!all && err->code == ERR_UNSUPPORTED)
        return false;
    bool ok = all != NULL;
    const struct json_fields f = {.object = all, .code = ERR_CORRUPT, .ok = &ok, .err = err};
    json_field_require(&f, "format");
    json_field_int(&f, "format", 0, 1, FORMAT);
    l->last_id = json_field_int(&f, "last_id", 0, 0, INT64_MAX / 2);
    const bool is_same_boot = strcmp(json_field_string(&f, "boot", ""), process_boot_id().text) == 0;
    for (size_t i = 0; i < json_array_size(json_field_array(&f, "launches")); i++) {
        const struct json_fields item = json_field_item(&f, "launches", i);
        read_record(l, &item, is_same_boot);
    }
    json_decref(all);
    return ok || error_prefix(err, "mend %s, or else stop the replicas that it lists and remove it", path);
}

bool launch_store_load(struct launcher *l, struct error *err)
{
    if (!l->gateway->state_dir)
        return true;
    char *path = store_path(l);
    const bool exists = file_exists(path);
    const bool ok = (!exists && !l->section) || (take_lock(l, err) && (!exists || read_store(l, path, err)));
    free(path);
    return ok;
}
