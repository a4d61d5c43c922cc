#include "gateway/discovery.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "gateway/core.h"
#include "net/lookup.h"
#include "net/url.h"

struct name {
    LIST_ENTRY(name) link;
    char *url;
    json_t *addresses; /* from the last lookup that succeeded */
    struct lookup *lookup;
    double look_at_s;
    bool is_listed, was_looked_up, is_failing;
};

struct discovery {
    struct core *core;
    LIST_HEAD(, name) names;
};

struct discovery *discovery_new(struct core *c)
{
    struct discovery *d = xcalloc(1, sizeof *d);
    d->core = c;
    return d;
}

static void drop_unlisted_names(struct discovery *d)
{
    for (struct name *n = LIST_FIRST(&d->names), *next; n; n = next) {
        next = LIST_NEXT(n, link);
        if (n->is_listed) {
            n->is_listed = false;
            continue;
        }
        LIST_REMOVE(n, link);
        lookup_free(n->lookup);
        json_decref(n->addresses);
        free(n->url);
        free(n);
    }
}

void discovery_free(struct discovery *d)
{
    if (d)
        drop_unlisted_names(d);
    free(d);
}

/* Reading. */

static void check_url(const struct json_fields *f, const char *key, const char *url)
{
    struct error err;
    char *base = replica_url(url, &err);
    if (!base)
        json_field_fail(f, key, "is faulty: %s", err.message);
    free(base);
}

struct replica_spec discovery_read_worker(const struct json_fields *f, enum replica_source source)
{
    config_refuse_unknown(f, (const char *const[]){"url", "dns", "version", "pool", "role", NULL});
    const bool is_name = json_member(f->object, "dns");
    const char *key = is_name ? "dns" : "url";
    const int pool = json_field_choice(f, json_member(f->object, "role") ? "role" : "pool", -1, pool_names);
    const struct replica_spec spec = {.url = json_field_string(f, key, ""),
                                      .version = config_read_version(f, "version"),
                                      .pool = (enum pool_kind)MAX(pool, 0),
                                      .has_pool = pool >= 0,
                                      .source = is_name ? SOURCE_DNS : source};
    if (is_name && json_member(f->object, "url"))
        json_field_fail(f, "dns", "takes the place of \"url\"; give only one of them");
    if (json_field_require(f, key))
        check_url(f, key, spec.url);
    return spec;
}

struct replica_spec discovery_read_item(const struct json_fields *root, size_t index,
                                        enum replica_source source)
{
    const char *url = json_string_value(json_array_get(json_member(root->object, "workers"), index));
    if (!url) {
        const struct json_fields item = json_field_item(root, "workers", index);
        return discovery_read_worker(&item, source);
    }
    char key[32];
    snprintf(key, sizeof key, "workers[%zu]", index);
    check_url(root, key, url);
    return (struct replica_spec){.url = url, .source = source};
}

void discovery_check(const struct json_fields *root)
{
    const size_t n = json_array_size(json_field_array(root, "workers"));
    if (n > MAX_REPLICAS)
        json_field_fail(root, "workers", "may list at most %d", MAX_REPLICAS);
    for (size_t i = 0; i < n && *root->ok; i++)
        discovery_read_item(root, i, SOURCE_CONFIG);
}

/* Following. */

static bool is_ours(const struct replica *r)
{
    return r->source == SOURCE_FLAG || r->source == SOURCE_CONFIG || r->source == SOURCE_DNS;
}

/* `wanted` has the URL of each replica that is listed. Of two mentions the first counts. One from the admin
 * API becomes ours if its own URL is listed, as it would at a restart. */
static void want(struct discovery *d, const struct replica_spec *spec, json_t *wanted, double now_s)
{
    struct gateway *g = &d->core->shared;
    struct replica *r = fleet_find(&g->fleet, spec->url);
    struct error err;
    if (!r && !(r = fleet_add(&g->fleet, spec, now_s, &err)))
        return; /* the fleet is full */
    const bool is_adopted = r->source == SOURCE_ADMIN && spec->source != SOURCE_DNS;
    if (!(is_ours(r) || is_adopted) || json_object_get(wanted, r->url))
        return;
    json_object_set_new(wanted, r->url, json_true());
    r->source = spec->source;
    free(r->name);
    r->name = spec->name ? xstrdup(spec->name) : NULL;
    r->has_given_pool = spec->has_pool;
    r->has_given_version = spec->version != NULL;
    fleet_label(&g->fleet, r, spec->has_pool ? spec->pool : r->own_pool,
                spec->version ? spec->version : r->own_version);
    if (r->is_leaving)
        fleet_resume(&g->fleet, r, "it is listed again", now_s);
}

static struct name *find_name(struct discovery *d, const char *url)
{
    char *base = url_base(url);
    struct name *n = LIST_FIRST(&d->names);
    while (n && strcmp(n->url, base) != 0)
        n = LIST_NEXT(n, link);
    if (!n) {
        n = xcalloc(1, sizeof *n);
        n->url = xstrdup(base);
        LIST_INSERT_HEAD(&d->names, n, link);
    }
    free(base);
    return n;
}

static void want_addresses(struct discovery *d, struct replica_spec spec, json_t *wanted, double now_s)
{
    struct name *n = find_name(d, spec.url);
    n->is_listed = true;
    spec.name = n->url;
    for (size_t i = 0; i < json_array_size(n->addresses); i++) {
        char *url = url_with_host(n->url, json_string_value(json_array_get(n->addresses, i)));
        spec.url = url;
        want(d, &spec, wanted, now_s);
        free(url);
    }
}

static void want_list(struct discovery *d, const json_t *root, enum replica_source source, json_t *wanted,
                      double now_s)
{
    const struct json_fields f = {.object = root, .ok = &(bool){true}, .err = &(struct error){0}};
    for (size_t i = 0; i < json_array_size(json_member(root, "workers")); i++) {
        const struct replica_spec spec = discovery_read_item(&f, i, source);
        if (spec.source == SOURCE_DNS)
            want_addresses(d, spec, wanted, now_s);
        else
            want(d, &spec, wanted, now_s);
    }
}

static bool awaits_listed_name(const struct discovery *d)
{
    for (const struct name *n = LIST_FIRST(&d->names); n; n = LIST_NEXT(n, link))
        if (n->is_listed && !n->was_looked_up)
            return true;
    return false;
}

void discovery_sync(struct discovery *d, double now_s)
{
    struct fleet *fleet = &d->core->shared.fleet;
    json_t *wanted = json_object();
    want_list(d, d->core->config.root, SOURCE_CONFIG, wanted, now_s);
    want_list(d, d->core->options->flags, SOURCE_FLAG, wanted, now_s);
    const bool knows_all = !awaits_listed_name(d); /* which may yet list them */
    for (size_t i = 0; knows_all && i < fleet->n_replicas; i++) {
        struct replica *r = fleet->replicas[i];
        if (is_ours(r) && !json_object_get(wanted, r->url))
            fleet_remove(fleet, r, "it is no longer listed", now_s);
    }
    json_decref(wanted);
    drop_unlisted_names(d);
}

static void end_lookup(struct discovery *d, struct name *n, double now_s)
{
    struct error err;
    const json_t *found = lookup_result(n->lookup, &err);
    if (found) {
        json_decref(n->addresses);
        n->addresses = json_deep_copy(found);
    } else if (!n->is_failing) {
        decisions_add(&d->core->shared.decisions, "fleet", "kept the addresses that a name had", "%s",
                      err.message);
    }
    n->is_failing = !found;
    n->was_looked_up = true;
    n->look_at_s = now_s + d->core->config.settings.dns_interval_s;
    lookup_free(n->lookup);
    n->lookup = NULL;
}

void discovery_tick(struct discovery *d, double now_s)
{
    bool has_news = false;
    for (struct name *n = LIST_FIRST(&d->names); n; n = LIST_NEXT(n, link)) {
        if (n->lookup && lookup_is_over(n->lookup)) {
            has_news |= !n->was_looked_up;
            end_lookup(d, n, now_s);
            has_news |= !n->is_failing;
        } else if (!n->lookup && now_s >= n->look_at_s) {
            char *host = url_host(n->url);
            n->lookup = lookup_start(host);
            free(host);
        }
    }
    if (has_news)
        discovery_sync(d, now_s);
}

bool discovery_has_settled(const struct discovery *d)
{
    const struct name *n = LIST_FIRST(&d->names);
    while (n && n->was_looked_up)
        n = LIST_NEXT(n, link);
    return !n;
}
