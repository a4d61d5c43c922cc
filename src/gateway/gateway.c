/* The gateway's life: starting its parts, ticking, and draining. */
#include <assert.h>
#include <malloc.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "gateway/checks.h"
#include "gateway/discovery.h"
#include "gateway/relay.h"
#include "gateway/routes.h"
#include "gateway/saved_memos.h"

enum {
    N_MEMOS = 1 << 18,              /* 10 MB */
    OWN_DESCRIPTORS = 1024,         /* for health checks and the parts */
    MAPPED_BLOCK_BYTES = 256 << 10, /* larger blocks go back to the system when they are freed */
};

static const double SETTLING_S = 2;   /* the longest that the first checks hold up the first requests */
static const double LAST_WORDS_S = 2; /* for the errors of cut replies to be read */

void *gateway_part_self(struct gateway *g, const struct gateway_part *part)
{
    const struct core *c = (struct core *)g;
    for (size_t i = 0; i < c->n_parts; i++)
        if (gateway_parts[i] == part)
            return c->selves[i];
    return NULL;
}

static void on_state(void *context, const struct replica *r)
{
    struct core *c = context;
    char *action = xasprintf("%s is %s", r->url, replica_state_names[r->state]);
    decisions_add(&c->shared.decisions, "fleet", action, "%s", r->reason);
    c->statistics.n_ejections += r->state == REPLICA_EJECTED;
    free(action);
}

static void forget_leavers(struct fleet *f)
{
    for (size_t i = f->n_replicas; i-- > 0;)
        if (f->replicas[i]->is_leaving && f->replicas[i]->state == REPLICA_DRAINED)
            fleet_forget(f, f->replicas[i]);
}

static void settle(struct core *c, double now_s)
{
    c->shared.has_settled = now_s > c->started_s + SETTLING_S ||
                            (discovery_has_settled(c->discovery) && checks_have_settled(c->checks));
    if (!c->shared.has_settled)
        return;
    for (size_t i = 0; i < c->shared.fleet.n_replicas; i++) {
        const struct replica *r = c->shared.fleet.replicas[i];
        if (r->state == REPLICA_STARTING && *r->reason)
            log_warning("%s is not ready yet: %s", r->url, r->reason);
    }
    if (c->shared.state_dir)
        memos_restore(&c->affinity, &c->shared.fleet, c->shared.state_dir);
    c->options->on_ready(c->shared.url);
}

static bool has_busy_part(const struct core *c)
{
    for (size_t i = 0; i < c->n_parts; i++)
        if (gateway_parts[i]->is_busy && gateway_parts[i]->is_busy(c->selves[i]))
            return true;
    return false;
}

static bool has_drained(struct core *c, double now_s)
{
    if (now_s >= c->deadline_s)
        gateway_cut_relays(
            c, "the gateway is shutting down, and the time to finish ran out; send the request again");
    return !c->n_relays && (http_server_is_quiet(c->http) || now_s > c->deadline_s + LAST_WORDS_S) &&
           (c->is_hurried || !has_busy_part(c));
}

static void tick(void *context)
{
    struct core *c = context;
    const double now_s = clock_seconds();
    config_tick(c, now_s);
    discovery_tick(c->discovery, now_s);
    if (!c->shared.has_settled) /* the parts then set the shares before any request is placed */
        settle(c, now_s);
    for (size_t i = 0; i < c->n_parts; i++)
        if (gateway_parts[i]->tick)
            gateway_parts[i]->tick(c->selves[i], now_s);
    forget_leavers(&c->shared.fleet);
    checks_tick(c->checks, now_s);
    if (c->shared.is_stopping && has_drained(c, now_s))
        io_loop_stop(c->shared.loop);
    alarm_set(c->ticker, c->shared.has_settled ? GATEWAY_TICK_S : GATEWAY_TICK_S / 10);
}

static void on_signal(void *context)
{
    struct core *c = context;
    c->is_hurried = c->shared.is_stopping;
    c->shared.is_stopping = true;
    c->deadline_s = clock_seconds() + (c->is_hurried ? 0 : c->options->drain_s);
    if (!c->is_hurried)
        log_note("draining for up to %g s; a second signal ends the replies now", c->options->drain_s);
    alarm_ring(c->ticker);
}

static void on_hangup(void *context)
{
    struct error err;
    if (!config_reload(context, "SIGHUP asked for it", &err) && err.code == ERR_BUSY)
        log_note("%s", err.message);
}

static bool open_parts(struct core *c, struct error *err)
{
    for (const struct gateway_part *part; (part = gateway_parts[c->n_parts]); c->n_parts++) {
        assert(c->n_parts < MAX_PARTS);
        if (!(c->selves[c->n_parts] = part->open ? part->open(&c->shared, err) : &c->shared))
            return false;
    }
    return true;
}

/* The port comes first, so that a second gateway with the same config touches none of the first's state. */
static bool start(struct core *c, struct error *err)
{
    struct http_server_options http = c->options->http;
    http.extra_descriptors_each = 1;
    http.extra_descriptors = OWN_DESCRIPTORS;
    if (!config_check(c, c->options->config, err) ||
        !(c->http = http_server_open(c->shared.loop, &http, &c->memory, gateway_handlers(c), err)))
        return false;
    c->upstreams = upstreams_new(c->shared.loop, http_server_max_connections(c->http));
    c->shared.url = http_server_url(c->http);
    if (!open_parts(c, err))
        return false;
    config_apply(c, json_incref(c->options->config));
    for (size_t i = 0; i < c->n_parts; i++)
        if (gateway_parts[i]->start && !gateway_parts[i]->start(c->selves[i], err))
            return false;
    log_note("listening on %s", c->shared.url);
    return true;
}

static void core_free(struct core *c)
{
    for (size_t i = c->n_parts; i-- > 0;)
        if (gateway_parts[i]->close)
            gateway_parts[i]->close(c->selves[i]);
    http_server_close(c->http);
    checks_free(c->checks);
    upstreams_free(c->upstreams);
    discovery_free(c->discovery);
    json_decref(c->config.root);
    tallies_free(&c->statistics.tallies);
    affinity_free(&c->affinity);
    balancer_free(&c->balancer);
    fleet_free(&c->shared.fleet);
    alarm_free(c->ticker);
    io_loop_free(c->shared.loop);
    free(c);
}

bool gateway_run(const struct gateway_options *options, struct error *err)
{
    mallopt(M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
    struct io_loop *loop = io_loop_new(err);
    if (!loop)
        return false;
    struct core *c = xcalloc(1, sizeof *c);
    c->options = options;
    c->shared.loop = loop;
    c->shared.fleet = (struct fleet){.on_state = on_state, .context = c};
    c->shared.config_path = options->config_path;
    c->shared.state_dir = options->state_dir;
    c->shared.worker_key = options->worker_key;
    c->memory.limit_bytes = options->request_bytes;
    c->discovery = discovery_new(c);
    c->checks = checks_new(c);
    c->ticker = alarm_new(loop, tick, c);
    c->started_s = clock_seconds();
    affinity_init(&c->affinity, N_MEMOS);
    io_loop_catch_signals(loop, on_signal, c);
    io_loop_catch_hangup(loop, on_hangup, c);
    const bool ok = start(c, err);
    if (ok) {
        alarm_ring(c->ticker);
        io_loop_run(loop);
    }
    if (c->shared.has_settled && options->state_dir)
        memos_save(&c->affinity, &c->shared.fleet, options->state_dir);
    core_free(c);
    return ok;
}
