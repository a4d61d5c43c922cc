#include "gateway/admin.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "gateway/discovery.h"
#include "gateway/status.h"

enum { MAX_BODY_BYTES = 64 << 10 }; /* it is parsed on the loop */

static const char ASKED[] = "the admin API asked for it";

int admin_judge(const struct core *c, const struct http_call *call, struct error *err)
{
    if (!c->options->admin_token) {
        error_set(err, ERR_USAGE,
                  "the admin API is off; give the gateway --admin-token or CAIRN_ADMIN_TOKEN");
        return 403;
    }
    if (access_check_key(&(struct access){.key = c->options->admin_token}, call, err))
        return 200;
    error_set(err, ERR_INVALID,
              "the admin token is wrong or missing; send it as \"Authorization: Bearer TOKEN\"");
    return 401;
}

static json_t *show_status(void *core, const struct json_fields *body, struct error *err)
{
    (void)body, (void)err;
    return status_json(core);
}

static json_t *show_workers(void *core, const struct json_fields *body, struct error *err)
{
    (void)body, (void)err;
    return json_pack("{s:o}", "replicas", status_of_replicas(&((struct core *)core)->shared.fleet));
}

static json_t *add_worker(void *core, const struct json_fields *body, struct error *err)
{
    struct gateway *g = &((struct core *)core)->shared;
    const struct replica_spec spec = discovery_read_worker(body, SOURCE_ADMIN);
    if (spec.source == SOURCE_DNS)
        json_field_fail(body, "dns", "belongs in the config; give a \"url\" here");
    const struct replica *r = *body->ok ? fleet_add(&g->fleet, &spec, clock_seconds(), err) : NULL;
    if (!r)
        return NULL;
    char *action = xasprintf("added %s", r->url);
    decisions_add(&g->decisions, "fleet", action, "%s%s", ASKED,
                  g->state_dir ? "" : "; without --state-dir, a restart forgets it");
    free(action);
    return status_of_replica(r);
}

static json_t *change_worker(struct core *c, const struct json_fields *body, struct error *err,
                             void (*change)(struct fleet *, struct replica *, const char *, double))
{
    config_refuse_unknown(body, (const char *const[]){"url", NULL});
    json_field_require(body, "url");
    struct replica *r = fleet_find(&c->shared.fleet, json_field_string(body, "url", ""));
    if (*body->ok && !r)
        error_set(err, ERR_NOT_FOUND, "no worker has this URL; GET /admin/workers lists them");
    if (!*body->ok || !r)
        return NULL;
    change(&c->shared.fleet, r, ASKED, clock_seconds());
    return status_of_replica(r);
}

static json_t *drain_worker(void *core, const struct json_fields *body, struct error *err)
{
    return change_worker(core, body, err, fleet_drain);
}

static json_t *resume_worker(void *core, const struct json_fields *body, struct error *err)
{
    return change_worker(core, body, err, fleet_resume);
}

static json_t *remove_worker(void *core, const struct json_fields *body, struct error *err)
{
    return change_worker(core, body, err, fleet_remove);
}

static json_t *reload(void *core, const struct json_fields *body, struct error *err)
{
    (void)body;
    return config_reload(core, ASKED, err) ? json_pack("{s:b}", "reloaded", true) : NULL;
}

static const struct admin_route own_routes[] = {
    {"GET", "/admin/status", show_status},
    {"GET", "/admin/workers", show_workers},
    {"POST", "/admin/workers", add_worker},
    {"POST", "/admin/workers/drain", drain_worker},
    {"POST", "/admin/workers/resume", resume_worker},
    {"POST", "/admin/workers/remove", remove_worker},
    {"POST", "/admin/reload", reload},
    {0},
};

/* Adds the methods that the path takes to `allowed`. */
static const struct admin_route *find_in(const struct admin_route *routes, const struct http_call *call,
                                         struct buffer *allowed)
{
    for (; routes && routes->method; routes++) {
        if (strcmp(routes->path, http_call_path(call)) != 0)
            continue;
        if (strcmp(routes->method, http_call_method(call)) == 0)
            return routes;
        buffer_printf(allowed, "%s%s", allowed->length ? ", " : "", routes->method);
    }
    return NULL;
}

static json_t *read_body(struct http_call *call, struct error *err)
{
    if (http_call_body_length(call) > MAX_BODY_BYTES) {
        error_set(err, ERR_INVALID, "the admin API takes bodies of up to %d bytes", MAX_BODY_BYTES);
        return NULL;
    }
    size_t length;
    char *text = http_call_take_body(call, &length);
    json_t *body = length ? json_parse_object(text, length, "the body", err) : json_object();
    free(text);
    return body;
}

static int status_of(enum error_code code)
{
    return code == ERR_INVALID || code == ERR_USAGE ? 400
           : code == ERR_NOT_FOUND                  ? 404
           : code == ERR_BUSY                       ? 409
                                                    : 500;
}

static void run(const struct inquiry *q, const struct admin_route *route, void *self)
{
    struct error err = {0};
    json_t *body = read_body(q->call, &err);
    const struct json_fields fields = {.object = body, .code = ERR_INVALID, .ok = &(bool){true}, .err = &err};
    json_t *reply = body ? route->serve(self, &fields, &err) : NULL;
    if (reply)
        inquiry_reply_json(q, 200, reply);
    else
        inquiry_refuse(q, status_of(err.code), err.message);
    json_decref(body);
}

void admin_serve(const struct inquiry *q)
{
    struct buffer allowed = {0};
    void *self = q->core;
    const struct admin_route *route = find_in(own_routes, q->call, &allowed);
    for (size_t i = 0; !route && i < q->core->n_parts; i++) {
        route = find_in(gateway_parts[i]->routes, q->call, &allowed);
        self = q->core->selves[i];
    }
    if (route) {
        run(q, route, self);
    } else if (allowed.length) {
        http_call_add_header(q->call, "Allow", allowed.data);
        inquiry_refuse(q, 405, "this path takes other methods; see the Allow header");
    } else {
        inquiry_refuse(q, 404, "the admin API has no such path; try GET /admin/status");
    }
    buffer_free(&allowed);
}
