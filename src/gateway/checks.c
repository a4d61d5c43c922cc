#include "gateway/checks.h"

#include <event2/util.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "gateway/contact.h"
#include "gateway/health.h"

enum { MAX_BODY_BYTES = 16 << 10 };

static const double STARTING_INTERVAL_S = 0.2; /* so that a new replica is soon put to use */
static const int64_t LARGEST_COUNT = 1 << 24, LARGEST_AMOUNT = (int64_t)1 << 53;

struct check {
    LIST_ENTRY(check) link;
    struct checks *all;
    uint64_t replica;
    struct alarm *alarm;
    struct upstream *upstream;
    const char *path;
    double deadline_s;
    struct buffer body;
};

struct checks {
    struct core *core;
    LIST_HEAD(, check) open;
    char id[32]; /* the X-Request-Id of them all */
};

struct checks *checks_new(struct core *c)
{
    struct checks *all = xcalloc(1, sizeof *all);
    all->core = c;
    uint64_t bits;
    evutil_secure_rng_get_bytes(&bits, sizeof bits);
    snprintf(all->id, sizeof all->id, "check_%016" PRIx64, bits);
    return all;
}

bool checks_have_sent(const struct checks *all, const char *request_id)
{
    return strcmp(all->id, request_id) == 0;
}

static void check_free(struct check *k)
{
    LIST_REMOVE(k, link);
    upstream_close(k->upstream);
    alarm_free(k->alarm);
    buffer_free(&k->body);
    free(k);
}

void checks_free(struct checks *all)
{
    for (struct check *k = all ? LIST_FIRST(&all->open) : NULL, *next; k; k = next) {
        next = LIST_NEXT(k, link);
        check_free(k);
    }
    free(all);
}

static void ask(struct check *k, const struct replica *r, const char *path)
{
    struct core *c = k->all->core;
    struct buffer headers = {0};
    upstream_close(k->upstream);
    buffer_free(&k->body);
    k->path = path;
    headers_add(&headers, "X-Request-Id", k->all->id);
    const double connect_s =
        2 * c->config.settings.health_timeout_s; /* so the check's own limit comes first */
    k->upstream =
        contact_open(c, r, (struct upstream_request){.method = "GET", .url = path, .connect_s = connect_s},
                     &headers, k->alarm);
    buffer_free(&headers);
}

/* A report that is faulty, or of a later format, counts as none. */
static struct replica_report read_report(struct fleet *fleet, struct replica *r, const json_t *body)
{
    bool ok = true;
    struct error err;
    const struct json_fields f = {.object = json_member(body, "report"), .ok = &ok, .err = &err};
    const int pool = json_field_choice(&f, "role", POOL_PLAIN, pool_names);
    const char *version = json_field_string(&f, "version", DEFAULT_VERSION);
    const struct replica_report report = {
        .is_known = true,
        .n_running = (int)json_field_int(&f, "running", 0, 0, LARGEST_COUNT),
        .n_waiting = (int)json_field_int(&f, "waiting", 0, 0, LARGEST_COUNT),
        .max_running = (int)json_field_int(&f, "max_running", 0, 0, LARGEST_COUNT),
        .due_tokens = json_field_int(&f, "due_tokens", 0, 0, LARGEST_AMOUNT),
        .held_tokens = json_field_int(&f, "held_tokens", 0, 0, LARGEST_AMOUNT),
        .cached_tokens = json_field_int(&f, "cached_tokens", 0, 0, LARGEST_AMOUNT),
        .cache_tokens = json_field_int(&f, "cache_tokens", 0, 0, LARGEST_AMOUNT),
        .memory_bytes = (uint64_t)json_field_int(&f, "memory_bytes", 0, 0, LARGEST_AMOUNT),
        .memory_limit_bytes = (uint64_t)json_field_int(&f, "memory_limit_bytes", 0, 0, LARGEST_AMOUNT),
        .device_bytes = (uint64_t)json_field_int(&f, "device_bytes", 0, 0, LARGEST_AMOUNT),
        .cache_memory_bytes = (uint64_t)json_field_int(&f, "cache_memory_bytes", 0, 0, LARGEST_AMOUNT)};
    if (json_field_int(&f, "format", 0, 0, LARGEST_COUNT) != FLEET_WIRE_FORMAT || !ok ||
        !version_check_name(version, &err))
        return (struct replica_report){0};
    r->own_pool = (enum pool_kind)pool;
    snprintf(r->own_version, sizeof r->own_version, "%s", version);
    fleet_label(fleet, r, r->has_given_pool ? r->pool : r->own_pool,
                r->has_given_version ? r->version : r->own_version);
    return report;
}

/* As a client's base URL does. */
static bool ends_in_v1(const char *url)
{
    return strcmp(strrchr(url, '/'), "/v1") == 0;
}

static void judge(struct check *k, struct replica *r, double now_s)
{
    struct core *c = k->all->core;
    const struct upstream *u = k->upstream;
    json_t *body = json_parse_object(buffer_text(&k->body), k->body.length, "", &(struct error){0});
    if (u->status / 100 == 2) {
        const struct replica_report report = read_report(&c->shared.fleet, r, body);
        health_pass(&c->shared.fleet, r, &report, now_s);
    } else if (u->status / 100 == 4 && ends_in_v1(r->url)) {
        health_fail(&c->shared.fleet, r, "it has no /ready or /health there; give its URL without /v1",
                    now_s);
    } else if (u->status) {
        const char *message = json_string_value(json_member(json_member(body, "error"), "message"));
        char why[sizeof r->reason];
        snprintf(why, sizeof why, "its %s gave status %d%s%s", k->path, u->status, message ? ": " : "",
                 message ? message : "");
        health_fail(&c->shared.fleet, r, why, now_s);
    } else if (u->state != UPSTREAM_NO_SOCKET) {
        health_fail(&c->shared.fleet, r, u->failure, now_s);
    }
    json_decref(body);
}

static void advance(void *context)
{
    struct check *k = context;
    struct core *c = k->all->core;
    struct replica *r = fleet_get(&c->shared.fleet, k->replica);
    const double now_s = clock_seconds(), interval_s = c->config.settings.health_interval_s;
    upstream_take(k->upstream, &k->body);
    const int status = k->upstream->status;
    const bool is_over = k->upstream->state != UPSTREAM_OPEN || k->body.length > MAX_BODY_BYTES;
    if (r && !is_over && now_s < k->deadline_s)
        return;
    if (r && (status == 404 || status == 405 || status == 501) && strcmp(k->path, "/ready") == 0) {
        ask(k, r, "/health");
        return;
    }
    if (r) {
        if (is_over || status)
            judge(k, r, now_s);
        else
            health_miss(&c->shared.fleet, r, now_s);
        r->is_being_checked = false;
        r->was_checked = true;
        r->check_at_s =
            now_s + (r->state == REPLICA_STARTING ? fmin(interval_s, STARTING_INTERVAL_S) : interval_s);
    }
    check_free(k);
}

void checks_tick(struct checks *all, double now_s)
{
    struct core *c = all->core;
    for (struct check *k = LIST_FIRST(&all->open); k; k = LIST_NEXT(k, link))
        if (now_s >= k->deadline_s)
            alarm_ring(k->alarm);
    for (size_t i = 0; i < c->shared.fleet.n_replicas; i++) {
        struct replica *r = c->shared.fleet.replicas[i];
        if (r->is_being_checked || now_s < r->check_at_s)
            continue;
        r->is_being_checked = true;
        struct check *k = xmalloc(sizeof *k);
        *k = (struct check){.all = all,
                            .replica = r->id,
                            .alarm = alarm_new(c->shared.loop, advance, k),
                            .deadline_s = now_s + c->config.settings.health_timeout_s};
        LIST_INSERT_HEAD(&all->open, k, link);
        ask(k, r, "/ready");
    }
}

bool checks_have_settled(const struct checks *all)
{
    const struct fleet *f = &all->core->shared.fleet;
    for (size_t i = 0; i < f->n_replicas; i++)
        if (!f->replicas[i]->was_checked)
            return false;
    return true;
}
