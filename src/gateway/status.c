#include "gateway/status.h"

#include "base/clock.h"
#include "base/json_repaired.h"

enum { STATUS_FORMAT = 1 };

static json_t *report_json(const struct replica_report *r)
{
    if (!r->is_known)
        return json_null();
    return json_pack("{s:i, s:i, s:i, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "running", r->n_running,
                     "waiting", r->n_waiting, "max_running", r->max_running, "due_tokens",
                     (json_int_t)r->due_tokens, "held_tokens", (json_int_t)r->held_tokens, "cached_tokens",
                     (json_int_t)r->cached_tokens, "cache_tokens", (json_int_t)r->cache_tokens,
                     "memory_bytes", (json_int_t)r->memory_bytes, "memory_limit_bytes",
                     (json_int_t)r->memory_limit_bytes, "cache_memory_bytes",
                     (json_int_t)r->cache_memory_bytes, "device_bytes", (json_int_t)r->device_bytes);
}

json_t *status_of_replica(const struct replica *r)
{
    json_t *load = json_pack("{s:i, s:i, s:I, s:I}", "requests", r->load.n_requests, "unanswered",
                             r->load.n_unanswered, "held_tokens", (json_int_t)r->load.held_tokens,
                             "due_tokens", (json_int_t)r->load.due_tokens);
    return json_pack("{s:I, s:s, s:s, s:s, s:s, s:s, s:f, s:s, s:I, s:I, s:o, s:o}", "id", (json_int_t)r->id,
                     "url", r->url, "pool", pool_names[r->pool], "version", r->version, "source",
                     replica_source_names[r->source], "state", replica_state_names[r->state], "state_seconds",
                     clock_seconds() - r->since_s, "reason", r->reason, "served", (json_int_t)r->n_served,
                     "failed", (json_int_t)r->n_failed, "load", load, "report", report_json(&r->report));
}

json_t *status_of_replicas(const struct fleet *f)
{
    json_t *list = json_array();
    for (size_t i = 0; i < f->n_replicas; i++)
        json_array_append_new(list, status_of_replica(f->replicas[i]));
    return list;
}

static json_t *entry_of(struct core *c, json_t *by_name, json_t *list, const char *version)
{
    json_t *entry = json_object_get(by_name, version);
    if (entry)
        return entry;
    entry = json_pack("{s:s, s:f, s:i, s:i, s:i}", "version", version, "share",
                      balancer_share(&c->balancer, &c->shared.fleet, version), "replicas", 0, "ready", 0,
                      "requests", 0);
    json_object_set(by_name, version, entry);
    json_array_append_new(list, entry);
    return entry;
}

static void add_to(json_t *entry, const char *key, int n)
{
    json_t *count = json_object_get(entry, key);
    json_integer_set(count, json_integer_value(count) + n);
}

json_t *status_of_versions(struct core *c)
{
    const struct fleet *f = &c->shared.fleet;
    json_t *by_name = json_object(), *list = json_array();
    for (size_t i = 0; i < f->n_shares; i++)
        entry_of(c, by_name, list, f->shares[i].version);
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *r = f->replicas[i];
        json_t *entry = entry_of(c, by_name, list, r->version);
        add_to(entry, "replicas", 1);
        add_to(entry, "ready", r->state == REPLICA_READY);
        add_to(entry, "requests", r->pool == POOL_PREFILL ? 0 : r->load.n_requests);
    }
    json_decref(by_name);
    return list;
}

json_t *status_json(struct core *c)
{
    const struct gateway *g = &c->shared;
    const struct error *refusal = &c->config.refusal;
    json_t *status = json_pack(
        "{s:i, s:f, s:b, s:b, s:{s:o, s:o}, s:o, s:o, s:o}", "format", STATUS_FORMAT, "time",
        calendar_seconds(), "ready", !g->is_stopping && balancer_is_ready(&c->balancer, &g->fleet),
        "stopping", g->is_stopping, "config", "path", json_repaired(g->config_path), "error",
        json_repaired(refusal->code ? refusal->message : NULL), "replicas", status_of_replicas(&g->fleet),
        "versions", status_of_versions(c), "decisions", decisions_json(&g->decisions));
    for (size_t i = 0; i < c->n_parts; i++) {
        if (!gateway_parts[i]->status)
            continue;
        json_t *own = gateway_parts[i]->status(c->selves[i]);
        json_object_set_new(status, gateway_parts[i]->name, own ? own : json_null());
    }
    return status;
}
