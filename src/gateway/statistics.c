#include "gateway/statistics.h"

#include <string.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "gateway/status.h"

#define NAME(rest) "cairn_gateway_" rest
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct version_tries *tries_of(struct gateway_statistics *s, const char *version)
{
    struct version_tries *oldest = s->versions;
    for (struct version_tries *t = s->versions; t < s->versions + N_COUNTED_VERSIONS; t++) {
        if (strcmp(t->version, version) == 0)
            return t;
        oldest = t->used_s < oldest->used_s ? t : oldest;
    }
    *oldest = (struct version_tries){0};
    memcpy(oldest->version, version, strlen(version));
    return oldest;
}

void statistics_count_outcome(struct gateway_statistics *s, const struct request_outcome *o)
{
    struct version_tries *tries = tries_of(s, o->replica->version);
    tries->counts[o->blame]++;
    tries->used_s = o->ended_s;
    if (o->first_token_s < 0)
        return;
    histogram_add(&s->first_token, o->first_token_s);
    if (o->generation_s >= 0 && o->generated_tokens > 1)
        histogram_add(&s->between_tokens, o->generation_s / (double)(o->generated_tokens - 1));
    s->prompt_tokens += (uint64_t)o->prompt_tokens;
    s->cached_tokens += (uint64_t)MAX(o->cached_tokens, 0);
    s->generated_tokens += (uint64_t)MAX(o->generated_tokens, 0);
}

static void write_totals(struct buffer *out, const struct core *c)
{
    const struct gateway_statistics *s = &c->statistics;
    const struct {
        const char *name, *help;
        uint64_t value;
    } totals[] = {
        {NAME("retries_total"), "Tries of a request after its first.", s->n_retries},
        {NAME("cut_replies_total"), "Replies that broke off after they had begun.", s->n_cut},
        {NAME("unplaced_total"), "Requests that found no ready replica.", c->shared.n_unplaced},
        {NAME("ejections_total"), "Times that a replica was ejected.", s->n_ejections},
        {NAME("prompt_tokens_total"), "Prompt tokens of requests that have ended.", s->prompt_tokens},
        {NAME("cached_tokens_total"), "Of those, the ones that came from a cache.", s->cached_tokens},
        {NAME("computed_tokens_total"), "The other prompt tokens, and those generated.",
         s->prompt_tokens - s->cached_tokens + s->generated_tokens},
        {NAME("generated_tokens_total"), "Tokens generated for requests that have ended.",
         s->generated_tokens},
    };
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        metrics_counter(out, totals[i].name, totals[i].help, (double)totals[i].value);
}

static void write_requests(struct buffer *out, const struct gateway_statistics *s)
{
    static const char *const outcomes[] = {"ok", "client", "busy", "failed"};
    metrics_tallies(out, NAME("requests_total"), &s->tallies);
    metrics_family(out, NAME("tries_total"), "counter",
                   "Tries of generations on replicas, by how they ended.");
    for (const struct version_tries *t = s->versions; t < s->versions + N_COUNTED_VERSIONS; t++)
        for (size_t i = 0; *t->version && i < COUNT_OF(outcomes); i++)
            metrics_sample(out, NAME("tries_total"), LABELS("version", t->version, "outcome", outcomes[i]),
                           (double)t->counts[i]);
    metrics_family(out, NAME("placements_total"), "counter",
                   "New conversations, and turns that returned to their replica or moved.");
    for (int i = 0; i < N_PLACEMENTS; i++)
        metrics_sample(out, NAME("placements_total"), LABELS("kind", placement_names[i]),
                       (double)s->placements[i]);
    metrics_histogram(out, NAME("time_to_first_token_seconds"),
                      "From sending a request to a replica to its first token.", &s->first_token);
    metrics_histogram(out, NAME("time_between_tokens_seconds"), "Each request's mean time between tokens.",
                      &s->between_tokens);
}

static void write_reports(struct buffer *out, const struct fleet *f)
{
    double running = 0, waiting = 0, held = 0, cached = 0, limit = 0;
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *r = f->replicas[i];
        if (r->state != REPLICA_READY && r->state != REPLICA_DRAINING)
            continue;
        running += r->report.n_running;
        waiting += r->report.n_waiting;
        held += (double)r->report.held_tokens;
        cached += (double)r->report.cached_tokens;
        limit += (double)r->report.cache_tokens;
    }
    metrics_gauge(out, NAME("sequences_running"), "Sequences in the replicas' batches.", running);
    metrics_gauge(out, NAME("sequences_waiting"), "Sequences in the replicas' queues.", waiting);
    metrics_family(out, NAME("cache_tokens"), "gauge", "Tokens that the replicas hold, or have cached.");
    metrics_sample(out, NAME("cache_tokens"), LABELS("state", "held"), held);
    metrics_sample(out, NAME("cache_tokens"), LABELS("state", "cached"), cached);
    metrics_gauge(out, NAME("cache_limit_tokens"), "Tokens that the replicas' caches take.", limit);
}

static void write_pool(struct buffer *out, const struct fleet *f, const char *version, enum pool_kind pool)
{
    size_t counts[N_REPLICA_STATES], sum = 0;
    for (int state = 0; state < N_REPLICA_STATES; state++)
        sum += counts[state] = fleet_count(f, version, pool, (enum replica_state)state);
    for (int state = 0; sum && state < N_REPLICA_STATES; state++)
        metrics_sample(
            out, NAME("replicas"),
            LABELS("pool", pool_names[pool], "version", version, "state", replica_state_names[state]),
            (double)counts[state]);
}

static void write_versions(struct buffer *out, struct core *c)
{
    json_t *versions = status_of_versions(c), *entry;
    size_t i;
    metrics_family(out, NAME("version_share"), "gauge", "A version's part of new conversations.");
    json_array_foreach (versions, i, entry) {
        metrics_sample(out, NAME("version_share"),
                       LABELS("version", json_string_value(json_member(entry, "version"))),
                       json_real_value(json_member(entry, "share")));
    }
    metrics_family(out, NAME("replicas"), "gauge", "Replicas in each state.");
    json_array_foreach (versions, i, entry) {
        for (int pool = 0; pool < N_POOLS; pool++)
            write_pool(out, &c->shared.fleet, json_string_value(json_member(entry, "version")),
                       (enum pool_kind)pool);
    }
    json_decref(versions);
}

static void write_replicas(struct buffer *out, const struct fleet *f)
{
    static const struct {
        const char *name, *help;
    } gauges[] = {
        {NAME("replica_ready"), "1 while a replica is given requests."},
        {NAME("replica_requests"), "Requests that are open on a replica."},
        {NAME("replica_held_tokens"), "Their prompts, and what they have generated."},
        {NAME("replica_due_tokens"), "Their prompts' tokens that are thought to be still to compute."},
    };
    for (size_t g = 0; g < COUNT_OF(gauges); g++) {
        metrics_family(out, gauges[g].name, "gauge", gauges[g].help);
        for (size_t i = 0; i < f->n_replicas; i++) {
            const struct replica *r = f->replicas[i];
            const int64_t values[] = {r->state == REPLICA_READY, r->load.n_requests, r->load.held_tokens,
                                      r->load.due_tokens};
            metrics_sample(out, gauges[g].name,
                           LABELS("url", r->url, "pool", pool_names[r->pool], "version", r->version),
                           (double)values[g]);
        }
    }
}

void gateway_write_metrics(struct buffer *out, struct core *c)
{
    const struct fleet *f = &c->shared.fleet;
    metrics_gauge(out, NAME("ready"), "1 while requests are taken.",
                  !c->shared.is_stopping && balancer_is_ready(&c->balancer, f));
    metrics_gauge(out, NAME("config_ok"), "0 while the config file is refused.", !c->config.refusal.code);
    metrics_gauge(out, NAME("connections"), "Clients' open connections.",
                  (double)http_server_connections(c->http));
    metrics_gauge(out, NAME("open_requests"), "Requests that are being relayed.", (double)c->n_relays);
    write_requests(out, &c->statistics);
    write_totals(out, c);
    write_reports(out, f);
    write_versions(out, c);
    write_replicas(out, f);
    for (size_t i = 0; i < c->n_parts; i++)
        if (gateway_parts[i]->write_metrics)
            gateway_parts[i]->write_metrics(c->selves[i], out);
    metrics_gauge(out, NAME("request_memory_bytes"), "Memory counted for requests and unsent replies.",
                  (double)c->memory.used_bytes);
    metrics_gauge(out, NAME("request_memory_limit_bytes"), "Memory for requests and unsent replies.",
                  (double)c->memory.limit_bytes);
    metrics_gauge(out, "process_resident_memory_bytes", "Resident memory.", (double)process_memory());
}
