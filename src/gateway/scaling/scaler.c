#include "gateway/scaling/scaler.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "gateway/scaling/launcher.h"
#include "gateway/scaling/rules.h"
#include "net/metrics.h"

enum { MAX_LISTED_VERSIONS = 32 };

struct scaled_pool {
    struct pool_policy policy;
    struct pool_view view; /* the last */
    bool is_short;         /* of room, and has said so */
};

struct scaler {
    struct gateway *gateway;
    struct launcher *launcher;
    struct scaling_settings settings;
    struct scaled_pool pools[N_POOLS];
    uint64_t n_unplaced;
    char version[VERSION_BYTES]; /* that it starts */
};

/* A pool that the config does not scale is still measured, if it has replicas, and never moved. */
static bool is_watched(const struct scaler *s, enum pool_kind pool)
{
    return s->settings.scales[pool] || s->pools[pool].policy.has_begun;
}

static void choose_version(struct scaler *s)
{
    const struct fleet *f = &s->gateway->fleet;
    const char *version = launcher_stable_version(s->launcher);
    version = version ? version : s->settings.version;
    for (size_t i = 0; i < f->n_replicas && !version; i++)
        if (f->replicas[i]->state == REPLICA_READY)
            version = f->replicas[i]->version;
    if (version)
        snprintf(s->version, sizeof s->version, "%s", version);
}

static bool is_own(const struct scaler *s, const char *version)
{
    return strcmp(version, s->version) == 0;
}

static bool can_launch(const struct scaler *s, enum pool_kind pool)
{
    return s->settings.scales[pool] && launcher_can_start(s->launcher, pool_names[pool], s->version);
}

static bool has_share(const struct scaler *s, const char *version)
{
    const struct version_share *share = fleet_share(&s->gateway->fleet, version);
    return share && share->share > 0;
}

/* A canary that waits for its rollout, or a version that has lost one, is no help with the load. Nor does one
 * count that only stands in for the stable version, or the stable one would never be started again. */
static bool version_counts(const struct scaler *s, enum pool_kind pool, const char *version)
{
    return s->gateway->fleet.n_shares == 0 || is_own(s, version) ||
           (has_share(s, version) && (launcher_is_rolling_out(s->launcher) || !can_launch(s, pool)));
}

/* One that somebody else has started is expected for as long as a start takes, and then made up for. */
static void view_fleet(const struct scaler *s, enum pool_kind pool, struct pool_view *v, double now_s)
{
    const struct fleet *f = &s->gateway->fleet;
    const struct scaling_rules *rules = &s->settings.rules[pool];
    const double patience_s = fmax(rules->grow_after_s, fmax(rules->start_s, s->pools[pool].policy.start_s));
    int n_reports = 0;
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *r = f->replicas[i];
        if (r->pool != pool)
            continue;
        const bool helps = version_counts(s, pool, r->version), is_ready = r->state == REPLICA_READY;
        const bool is_coming =
            r->state == REPLICA_STARTING && r->source != SOURCE_LAUNCHER && now_s - r->added_s < patience_s;
        v->n_ready += helps && is_ready;
        v->n_coming += helps && is_coming;
        v->n_own += is_own(s, r->version) && (is_ready || is_coming);
        const bool has_report = r->report.is_known && is_ready; /* any other's is stale */
        if (!has_report) {
            v->n_requests += r->load.n_requests;
            v->held_tokens += (double)r->load.held_tokens;
            continue;
        }
        /* The report also has the requests of other gateways. */
        v->n_requests += MAX(r->load.n_requests, r->report.n_running + r->report.n_waiting);
        v->n_waiting += r->report.n_waiting;
        v->held_tokens += (double)r->report.held_tokens;
        v->n_seats += r->report.max_running;
        v->cache_tokens += (double)r->report.cache_tokens;
        n_reports++;
    }
    v->n_seats /= MAX(n_reports, 1);
    v->cache_tokens /= MAX(n_reports, 1);
}

/* One that is leaving had the URL before. */
static const struct replica *replica_of(const struct scaler *s, const struct launch *launch)
{
    const struct replica *r = launch->url ? fleet_find(&s->gateway->fleet, launch->url) : NULL;
    return r && !r->is_leaving ? r : NULL;
}

/* Whether a launch counts toward the pool's size. One that the admin has drained does not, and is left alone.
 */
static bool counts(const struct scaler *s, enum pool_kind pool, const struct launch *launch)
{
    if (strcmp(launch->pool, pool_names[pool]) != 0 || launch->state > LAUNCH_RUNNING ||
        !version_counts(s, pool, launch->version))
        return false;
    const struct replica *r = replica_of(s, launch);
    return !r || r->state < REPLICA_DRAINING;
}

static struct pool_view view_pool(const struct scaler *s, enum pool_kind pool, double now_s)
{
    struct pool_view v = {.has_launcher = can_launch(s, pool),
                          .is_rolling_out = launcher_is_rolling_out(s->launcher)};
    view_fleet(s, pool, &v, now_s);
    for (size_t i = 0; i < launcher_count(s->launcher); i++) {
        const struct launch *launch = launcher_at(s->launcher, i);
        v.n_leaving += launch->state == LAUNCH_DRAINING || launch->state == LAUNCH_STOPPING;
        if (counts(s, pool, launch)) {
            const struct replica *r = replica_of(s, launch);
            const bool is_coming = !r || r->state != REPLICA_READY;
            v.n_coming += is_coming;
            v.n_own += is_coming && is_own(s, launch->version);
            v.n_stoppable += s->settings.scales[pool];
        }
    }
    /* Decode replicas prefill for themselves when they must, so no request fails for want of a prefill one.
     */
    v.is_asked = v.n_ready == 0 && (pool == POOL_PREFILL ? s->pools[POOL_DECODE].view.n_requests > 0
                                                         : s->gateway->n_unplaced > s->n_unplaced);
    return v;
}

static void start_one(struct scaler *s, enum pool_kind pool, double now_s)
{
    struct scaled_pool *p = &s->pools[pool];
    const struct scaling_rules *rules = &s->settings.rules[pool];
    char *reason =
        xasprintf("the pool wants %d and has %d", p->policy.wanted, p->view.n_ready + p->view.n_coming);
    struct error err = {0};
    if (launcher_start(s->launcher, pool_names[pool], s->version, reason, &err))
        policy_count_launch(&p->policy, rules, now_s);
    else if (err.code != ERR_NO_ROOM || launcher_room(s->launcher, pool_names[pool], s->version) > 0)
        policy_count_failed_start(&p->policy, rules, now_s, now_s);
    if (err.code && !p->is_short) {
        char *action = xasprintf("cannot start a %s replica", pool_names[pool]);
        decisions_add(&s->gateway->decisions, scaler_part.name, action, "%s, but %s", reason, err.message);
        free(action);
    }
    p->is_short = err.code != ERR_NONE;
    free(reason);
}

static void stop_one(struct scaler *s, enum pool_kind pool)
{
    const struct fleet *f = &s->gateway->fleet;
    struct spare_replica *spares = xcalloc(launcher_count(s->launcher), sizeof *spares);
    int64_t *ids = xcalloc(launcher_count(s->launcher), sizeof *ids);
    size_t n = 0;
    for (size_t i = 0; i < launcher_count(s->launcher); i++) {
        const struct launch *launch = launcher_at(s->launcher, i);
        if (!counts(s, pool, launch))
            continue;
        const struct replica *r = replica_of(s, launch);
        spares[n] = (struct spare_replica){.began_s = launch->began_s};
        if (r && r->state == REPLICA_READY) {
            spares[n].is_ready = true;
            spares[n].is_last_of_version = fleet_count(f, r->version, pool, REPLICA_READY) == 1;
            spares[n].n_requests = r->load.n_requests;
            spares[n].held_tokens = MAX(r->load.held_tokens, r->report.held_tokens);
            spares[n].cached_tokens = r->report.cached_tokens;
        }
        ids[n++] = launch->id;
    }
    const size_t cheapest = policy_cheapest(spares, n);
    char *reason = xasprintf("the pool wants %d, and this one %s", s->pools[pool].policy.wanted,
                             spares[cheapest].is_ready ? "holds the fewest tokens" : "is not ready");
    launcher_cancel(s->launcher, ids[cheapest], reason);
    free(reason);
    free(ids);
    free(spares);
}

static void stop_unused_versions(struct scaler *s, enum pool_kind pool)
{
    for (size_t i = 0; i < launcher_count(s->launcher); i++) {
        const struct launch *launch = launcher_at(s->launcher, i);
        if (launch->state <= LAUNCH_RUNNING && strcmp(launch->pool, pool_names[pool]) == 0 &&
            !version_counts(s, pool, launch->version) && !has_share(s, launch->version))
            launcher_cancel(s->launcher, launch->id, "its version gets no new conversations");
    }
}

static void scale(struct scaler *s, enum pool_kind pool, double now_s)
{
    struct scaled_pool *p = &s->pools[pool];
    p->view = view_pool(s, pool, now_s);
    if (!is_watched(s, pool) && p->view.n_ready == 0)
        return;
    if (policy_observe(&p->policy, &s->settings.rules[pool], &p->view, now_s) && s->settings.scales[pool]) {
        char *action = xasprintf("the %s pool wants %d", pool_names[pool], p->policy.wanted);
        decisions_add(&s->gateway->decisions, scaler_part.name, action, "%s", p->policy.reason);
        free(action);
    }
    if (p->view.has_launcher && !p->view.is_rolling_out && p->view.n_ready > 0)
        stop_unused_versions(s, pool);
    const enum scaling_move move = policy_move(&p->policy, &p->view, now_s);
    if (move == MOVE_START)
        start_one(s, pool, now_s);
    else if (move == MOVE_STOP)
        stop_one(s, pool);
}

static void tick(void *self, double now_s)
{
    struct scaler *s = self;
    /* Until their first checks, the pools and versions of listed workers are unknown. */
    if (!s->gateway->has_settled || s->gateway->is_stopping)
        return;
    choose_version(s);
    for (enum pool_kind pool = 0; pool < N_POOLS; pool++)
        scale(s, pool, now_s);
    s->n_unplaced = s->gateway->n_unplaced;
}

/* A canary's troubles are the rollout's. */
static void on_news(void *context, const struct launch *launch)
{
    struct scaler *s = context;
    const double now_s = clock_seconds(), began_s = now_s - (calendar_seconds() - launch->began_s);
    for (int pool = 0; pool < N_POOLS; pool++) {
        if (strcmp(launch->pool, pool_names[pool]) != 0 || !is_own(s, launch->version))
            continue;
        struct pool_policy *p = &s->pools[pool].policy;
        if (launch->fault == LAUNCH_NEVER_READY)
            policy_count_failed_start(p, &s->settings.rules[pool], began_s, now_s);
        else if (launch->fault == LAUNCH_DIED)
            policy_count_death(p, &s->settings.rules[pool], began_s, now_s);
        else
            policy_count_start(p, launch->start_s);
    }
}

/* In a pair, the wait for the first token is the prefill pool's doing, and the rest the decode pool's. */
static void on_outcome(void *self, const struct request_outcome *o)
{
    struct scaler *s = self;
    const bool is_whole = o->blame == BLAME_NONE,
               has_pace = is_whole && o->generated_tokens > 1 && o->generation_s >= 0;
    struct served_request own = {o->started_s, is_whole ? o->first_token_s : -1,
                                 has_pace ? o->generation_s / (double)(o->generated_tokens - 1) : -1,
                                 o->blame == BLAME_LOAD};
    if (o->prefill) {
        const struct served_request prefill = {o->started_s, own.first_token_s, -1, false};
        policy_count_request(&s->pools[POOL_PREFILL].policy, &s->settings.rules[POOL_PREFILL], &prefill);
        own.first_token_s = -1;
    }
    if (is_watched(s, o->replica->pool))
        policy_count_request(&s->pools[o->replica->pool].policy, &s->settings.rules[o->replica->pool], &own);
}

static void *open_scaler(struct gateway *g, struct error *err)
{
    (void)err;
    struct scaler *s = xmalloc(sizeof *s);
    *s = (struct scaler){
        .gateway = g, .launcher = gateway_part_self(g, &launcher_part), .version = DEFAULT_VERSION};
    launcher_watch(s->launcher, on_news, s);
    return s;
}

static void check_config(void *self, const struct json_fields *root)
{
    (void)self;
    scaling_settings_read(root);
}

/* A new config may have mended the command that was failing. */
static void apply_config(void *self, const struct json_fields *root)
{
    struct scaler *s = self;
    s->settings = scaling_settings_read(root);
    for (int pool = 0; pool < N_POOLS; pool++) {
        policy_forgive(&s->pools[pool].policy);
        s->pools[pool].is_short = false;
    }
}

static json_t *pool_status(const struct scaler *s, enum pool_kind pool)
{
    const struct scaled_pool *p = &s->pools[pool];
    json_t *needs = json_object();
    for (int signal = 0; signal < N_SIGNALS; signal++)
        json_object_set_new(needs, scaling_signal_names[signal], json_real(p->policy.needs[signal]));
    return json_pack("{s:s, s:b, s:i, s:i, s:i, s:i, s:i, s:s, s:o, s:f, s:f}", "pool", pool_names[pool],
                     "launches", p->view.has_launcher, "min", s->settings.rules[pool].min, "max",
                     s->settings.rules[pool].max, "wanted", p->policy.wanted, "ready", p->view.n_ready,
                     "starting", p->view.n_coming, "reason", p->policy.reason, "needs", needs,
                     "start_seconds", p->policy.start_s, "retry_seconds",
                     fmax(p->policy.retry_s - clock_seconds(), 0));
}

static json_t *status(void *self)
{
    const struct scaler *s = self;
    json_t *pools = json_array();
    for (enum pool_kind pool = 0; pool < N_POOLS; pool++)
        if (s->pools[pool].policy.has_begun)
            json_array_append_new(pools, pool_status(s, pool));
    return json_pack("{s:s, s:o}", "version", s->version, "pools", pools);
}

/* Its share of new conversations; but while it still has more of the open requests, that. */
static double part_of(const struct fleet *f, enum pool_kind pool, const char *version)
{
    double all_shares = 0, n_requests = 0, all_requests = 0;
    for (size_t i = 0; i < f->n_shares; i++)
        all_shares += f->shares[i].share;
    if (all_shares <= 0)
        return (double)fleet_count(f, version, pool, REPLICA_READY) /
               fmax((double)fleet_count(f, NULL, pool, REPLICA_READY), 1);
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *r = f->replicas[i];
        const int n = r->pool == pool ? r->load.n_requests : 0;
        all_requests += n;
        n_requests += strcmp(r->version, version) == 0 ? n : 0;
    }
    const struct version_share *share = fleet_share(f, version);
    return fmax(share ? share->share / all_shares : 0, n_requests / fmax(all_requests, 1));
}

static void write_versions(const struct scaler *s, enum pool_kind pool, const char *name, struct buffer *out)
{
    const struct fleet *f = &s->gateway->fleet;
    const char *listed[MAX_LISTED_VERSIONS];
    size_t n_listed = 0;
    for (size_t i = 0; i < f->n_replicas && n_listed < MAX_LISTED_VERSIONS; i++) {
        const char *version = f->replicas[i]->version;
        size_t at = 0;
        while (at < n_listed && strcmp(listed[at], version) != 0)
            at++;
        if (at < n_listed || f->replicas[i]->pool != pool || f->replicas[i]->state != REPLICA_READY)
            continue;
        listed[n_listed++] = version;
        metrics_sample(out, name, (const char *const[]){"pool", pool_names[pool], "version", version, NULL},
                       fmax(ceil(s->pools[pool].policy.wanted * part_of(f, pool, version) - 1e-9), 0));
    }
}

static void write_metrics(void *self, struct buffer *out)
{
    static const char wanted[] = "cairn_gateway_wanted_replicas",
                      by_version[] = "cairn_gateway_version_wanted_replicas",
                      most[] = "cairn_gateway_max_replicas", needed[] = "cairn_gateway_needed_replicas";
    const struct scaler *s = self;
    enum pool_kind pools[N_POOLS];
    int n = 0;
    for (enum pool_kind pool = 0; pool < N_POOLS; pool++)
        if (s->pools[pool].policy.has_begun)
            pools[n++] = pool;
    metrics_family(out, wanted, "gauge", "Replicas that the pool should have.");
    for (int i = 0; i < n; i++)
        metrics_sample(out, wanted, (const char *const[]){"pool", pool_names[pools[i]], NULL},
                       s->pools[pools[i]].policy.wanted);
    metrics_family(out, by_version, "gauge", "A version's part of the wanted replicas, rounded up.");
    for (int i = 0; i < n; i++)
        write_versions(s, pools[i], by_version, out);
    metrics_family(out, most, "gauge", "Replicas that the pool may have.");
    for (int i = 0; i < n; i++)
        metrics_sample(out, most, (const char *const[]){"pool", pool_names[pools[i]], NULL},
                       s->settings.rules[pools[i]].max);
    metrics_family(out, needed, "gauge", "Replicas that would just meet one signal's target.");
    for (int i = 0; i < n; i++)
        for (int signal = 0; signal < N_SIGNALS; signal++)
            metrics_sample(out, needed,
                           (const char *const[]){"pool", pool_names[pools[i]], "signal",
                                                 scaling_signal_names[signal], NULL},
                           s->pools[pools[i]].policy.needs[signal]);
}

const struct gateway_part scaler_part = {
    .name = "scaling",
    .config_keys = (const char *const[]){"scaling", NULL},
    .open = open_scaler,
    .close = free,
    .check_config = check_config,
    .apply_config = apply_config,
    .tick = tick,
    .on_outcome = on_outcome,
    .status = status,
    .write_metrics = write_metrics,
};
