#include "gateway/fleet.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "gateway/reason.h"
#include "net/url.h"

const char *const pool_names[] = {"plain", "prefill", "decode", NULL};
const char *const replica_state_names[] = {"starting", "ready", "ejected", "draining", "drained", NULL};
const char *const replica_source_names[] = {"flag", "config", "dns", "admin", "launcher", NULL};

static void replica_free(struct replica *r)
{
    free(r->url);
    free(r->name);
    free(r);
}

void fleet_free(struct fleet *f)
{
    for (size_t i = 0; i < f->n_replicas; i++)
        replica_free(f->replicas[i]);
    free(f->replicas);
    free(f->by_url);
    *f = (struct fleet){0};
}

char *replica_url(const char *text, struct error *err)
{
    const char *c = text;
    while (*c > ' ' && *c <= '~')
        c++;
    if (c - text > MAX_URL_LENGTH) {
        error_set(err, ERR_INVALID, "a worker's URL may have %d characters at most", MAX_URL_LENGTH);
        return NULL;
    }
    char *base = *c ? NULL : url_base(text);
    if (!base) /* the message never repeats the URL, which may hold a password */
        error_set(err, ERR_INVALID,
                  "a worker's URL looks like http://10.0.0.2:8080, without a user or a query");
    return base;
}

/* The place in `by_url` of the first replica whose URL is not less. */
static size_t place_of(const struct fleet *f, const char *base)
{
    size_t low = 0, high = f->n_replicas;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (strcasecmp(f->by_url[middle]->url, base) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct replica *find_base(const struct fleet *f, const char *base)
{
    const size_t i = place_of(f, base);
    return i < f->n_replicas && strcasecmp(f->by_url[i]->url, base) == 0 ? f->by_url[i] : NULL;
}

static bool has_place_for(const struct fleet *f, const char *base, struct error *err)
{
    if (find_base(f, base))
        return error_set(err, ERR_BUSY, "%s is among the workers already", base);
    return f->n_replicas < MAX_REPLICAS ||
           error_set(err, ERR_BUSY, "a gateway takes at most %d workers", MAX_REPLICAS);
}

struct replica *fleet_add(struct fleet *f, const struct replica_spec *spec, double now_s, struct error *err)
{
    char *base = replica_url(spec->url, err);
    if (!base || (spec->version && !version_check_name(spec->version, err)) || !has_place_for(f, base, err)) {
        free(base);
        return NULL;
    }
    struct replica *r = xmalloc(sizeof *r);
    *r = (struct replica){.id = ++f->last_id,
                          .url = base,
                          .name = spec->name ? xstrdup(spec->name) : NULL,
                          .has_given_pool = spec->has_pool,
                          .has_given_version = spec->version != NULL,
                          .own_version = DEFAULT_VERSION,
                          .source = spec->source,
                          .added_s = now_s,
                          .since_s = now_s};
    fleet_label(f, r, spec->has_pool ? spec->pool : POOL_PLAIN,
                spec->version ? spec->version : DEFAULT_VERSION);
    if (f->n_replicas == f->capacity) {
        f->replicas = xgrow(f->replicas, &f->capacity, f->n_replicas + 1, sizeof(struct replica *));
        f->by_url = xreallocarray(f->by_url, f->capacity, sizeof(struct replica *));
    }
    const size_t place = place_of(f, base);
    memmove(f->by_url + place + 1, f->by_url + place, (f->n_replicas - place) * sizeof(struct replica *));
    f->by_url[place] = r;
    f->replicas[f->n_replicas++] = r;
    return r;
}

/* Of the first replica whose id is not less. */
static size_t index_of(const struct fleet *f, uint64_t id)
{
    size_t low = 0, high = f->n_replicas;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (f->replicas[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct replica *fleet_get(const struct fleet *f, uint64_t id)
{
    const size_t i = index_of(f, id);
    return i < f->n_replicas && f->replicas[i]->id == id ? f->replicas[i] : NULL;
}

struct replica *fleet_find(const struct fleet *f, const char *url)
{
    char *base = url_base(url);
    struct replica *r = base ? find_base(f, base) : NULL;
    free(base);
    return r;
}

size_t fleet_count(const struct fleet *f, const char *version, enum pool_kind pool, enum replica_state state)
{
    size_t n = 0;
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *r = f->replicas[i];
        n += r->state == state && (pool == N_POOLS || r->pool == pool) &&
             (!version || strcmp(r->version, version) == 0);
    }
    return n;
}

void fleet_set_state(struct fleet *f, struct replica *r, enum replica_state state, const char *reason,
                     double now_s)
{
    if (reason != r->reason)
        reason_format(r->reason, sizeof r->reason, "%s", reason ? reason : "");
    if (r->state == state)
        return;
    r->state = state;
    r->since_s = now_s;
    f->n_changes++;
    if (f->on_state)
        f->on_state(f->context, r);
}

uint64_t version_key(const char *version)
{
    return checksum(version, strlen(version), 0);
}

void fleet_label(struct fleet *f, struct replica *r, enum pool_kind pool, const char *version)
{
    if (r->pool == pool && strcmp(r->version, version) == 0)
        return;
    r->pool = pool;
    if (version != r->version)
        snprintf(r->version, sizeof r->version, "%s", version);
    r->version_key = version_key(r->version);
    f->n_changes++;
}

void fleet_drain(struct fleet *f, struct replica *r, const char *reason, double now_s)
{
    if (r->state < REPLICA_DRAINING)
        fleet_set_state(f, r, replica_is_idle(r) ? REPLICA_DRAINED : REPLICA_DRAINING, reason, now_s);
}

void fleet_resume(struct fleet *f, struct replica *r, const char *reason, double now_s)
{
    if (r->state < REPLICA_DRAINING)
        return;
    r->is_leaving = r->was_checked = false;
    r->check_at_s = r->back_s = 0;
    fleet_set_state(f, r, REPLICA_STARTING, reason, now_s);
}

void fleet_remove(struct fleet *f, struct replica *r, const char *reason, double now_s)
{
    r->is_leaving = true;
    fleet_drain(f, r, reason, now_s);
}

void fleet_forget(struct fleet *f, struct replica *r)
{
    assert(replica_is_idle(r));
    const size_t i = index_of(f, r->id), place = place_of(f, r->url);
    memmove(f->replicas + i, f->replicas + i + 1, (--f->n_replicas - i) * sizeof(struct replica *));
    memmove(f->by_url + place, f->by_url + place + 1, (f->n_replicas - place) * sizeof(struct replica *));
    f->n_changes++;
    replica_free(r);
}

void fleet_split(struct fleet *f, const struct version_share *shares, size_t n_shares)
{
    assert(n_shares <= MAX_SHARES);
    for (size_t i = 0; i < n_shares; i++)
        f->shares[i] = shares[i];
    f->n_shares = n_shares;
}

const struct version_share *fleet_share(const struct fleet *f, const char *version)
{
    for (size_t i = 0; i < f->n_shares; i++)
        if (strcmp(f->shares[i].version, version) == 0)
            return &f->shares[i];
    return NULL;
}
