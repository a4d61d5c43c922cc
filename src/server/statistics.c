#include "server/statistics.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "net/fleet_wire.h"
#include "server/handover/peers.h"
#include "server/rank_metrics.h"
#include "server/state.h"

struct capacity capacity_of(const struct budget *b)
{
    const int dp = b->layout.dp;
    return (struct capacity){(int64_t)b->n_pages * PAGE_TOKENS * dp, b->step.n_sequences * dp,
                             b->slot_bytes ? b->n_slots * dp : 0};
}

static void write_requests(struct buffer *out, const struct statistics *s)
{
    metrics_tallies(out, "cairn_requests_total", &s->tallies);
    metrics_histogram(out, "cairn_time_to_first_token_seconds",
                      "From a request's first byte to its first generated token.", &s->first_token);
    metrics_histogram(out, "cairn_time_between_tokens_seconds", "Between two tokens of one sequence.",
                      &s->between_tokens);
    metrics_histogram(out, "cairn_request_duration_seconds",
                      "From a request's first byte to the end of its generation.", &s->duration);
}

static void write_totals(struct buffer *out, const struct engine_stats *e)
{
    const struct {
        const char *name, *help;
        uint64_t value;
    } totals[] = {
        {"cairn_prompt_tokens_total", "Prompt tokens of sequences that have started.",
         e->total_prompt_tokens},
        {"cairn_cached_tokens_total", "Prompt tokens that came from the cache.", e->total_cached_tokens},
        {"cairn_disk_cached_tokens_total", "Tokens read back from the disk cache.", e->total_disk_tokens},
        {"cairn_computed_tokens_total", "Tokens that went through the model.", e->total_computed_tokens},
        {"cairn_generated_tokens_total", "Tokens generated.", e->total_generated_tokens},
        {"cairn_steps_total", "Steps of the engine.", e->total_steps},
        {"cairn_pictures_encoded_total", "Pictures that went through the vision tower.", e->total_pictures},
        {"cairn_picture_passes_total", "Passes of the vision tower, each over tiles of some pictures.",
         e->total_picture_passes},
        {"cairn_preemptions_total", "Times that a sequence made room for others.", e->total_preemptions},
        {"cairn_disk_cache_errors_total", "Cache files that could not be written or read.",
         e->total_disk_errors},
    };
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        metrics_counter(out, totals[i].name, totals[i].help, (double)totals[i].value);
}

static void write_drafts(struct buffer *out, const struct engine_stats *e, int most_tokens)
{
    static const char name[] = "cairn_drafts_total";
    uint64_t n_accepted = 0;
    metrics_family(out, name, "counter", "Drafts, by how many of their tokens were accepted.");
    for (int n = 0; n <= most_tokens; n++) {
        char label[16];
        snprintf(label, sizeof label, "%d", n);
        metrics_sample(out, name, (const char *const[]){"accepted", label, NULL}, (double)e->total_drafts[n]);
        n_accepted += e->total_drafts[n] * (uint64_t)n;
    }
    metrics_counter(out, "cairn_drafted_tokens_total", "Tokens that drafts proposed and steps tried.",
                    (double)e->total_drafted_tokens);
    metrics_counter(out, "cairn_accepted_tokens_total", "Drafted tokens that were right.",
                    (double)n_accepted);
}

static void write_use(struct buffer *out, const char *name, const char *help, double held, double cached)
{
    metrics_family(out, name, "gauge", help);
    metrics_sample(out, name, (const char *const[]){"state", "held", NULL}, held);
    metrics_sample(out, name, (const char *const[]){"state", "cached", NULL}, cached);
}

static void write_service(struct buffer *out, const struct service *s)
{
    const struct engine_stats e = engine_stats(s->engine);
    const struct capacity c = capacity_of(&s->budget);
    write_totals(out, &e);
    write_drafts(out, &e, s->budget.drafts.n_tokens);
    metrics_gauge(out, "cairn_sequences_running", "Sequences in the batch.", e.n_running);
    metrics_gauge(out, "cairn_sequences_waiting", "Sequences in the queue.", e.n_waiting);
    metrics_gauge(out, "cairn_prompt_tokens_due",
                  "Tokens of running prompts that are yet to be computed or read back.",
                  (double)e.n_due_tokens);
    metrics_gauge(out, "cairn_sequences_limit", "Sequences that can run at once.", c.n_sequences);
    write_use(out, "cairn_cache_tokens", "Tokens of pages held by sequences, or cached for later ones.",
              (double)e.n_held_pages * PAGE_TOKENS, (double)e.n_cached_pages * PAGE_TOKENS);
    metrics_gauge(out, "cairn_cache_limit_tokens", "Tokens that all pages hold.", (double)c.cache_tokens);
    write_use(out, "cairn_state_slots", "Slots of recurrent state held by sequences, or cached as snapshots.",
              e.n_held_slots, e.n_cached_slots);
    metrics_gauge(out, "cairn_state_slots_limit", "Slots of recurrent state.", c.n_slots);
    metrics_gauge(out, "cairn_disk_cache_bytes", "Size of the disk cache.", (double)e.disk_bytes);
    metrics_gauge(out, "cairn_memory_limit_bytes", "The memory budget, for each rank.",
                  (double)s->memory_bytes);
    rank_metrics_write(out, s);
}

void statistics_write(struct buffer *out, const struct server *server)
{
    metrics_gauge(out, "cairn_ready", "1 while requests are taken.", server->phase == PHASE_READY);
    write_requests(out, &server->statistics);
    if (server->service)
        write_service(out, server->service);
    if (server->handover)
        handover_write_metrics(out, server->handover);
    if (server->peers)
        peers_write_metrics(out, server->peers);
    metrics_gauge(out, "cairn_connections", "Open connections.",
                  (double)http_server_connections(server->http));
    metrics_gauge(out, "cairn_request_memory_bytes", "Memory counted for requests and unsent replies.",
                  (double)server->memory.used_bytes);
    metrics_gauge(out, "cairn_request_memory_limit_bytes", "Memory for requests and unsent replies.",
                  (double)server->memory.limit_bytes);
    metrics_gauge(out, "process_resident_memory_bytes", "Resident memory.", (double)process_memory());
}

static struct rank_stats largest_rank(const struct service *s)
{
    struct rank_stats largest = engine_rank_stats(s->engine, 0);
    for (int rank = 1; rank < layout_ranks(&s->budget.layout); rank++) {
        const struct rank_stats stats = engine_rank_stats(s->engine, rank);
        if (stats.memory_bytes > largest.memory_bytes)
            largest = stats;
    }
    return largest;
}

/* A device's cache takes whatever is left, so only the rest tells two versions apart. */
static uint64_t device_bytes(const struct service *s)
{
    const struct rank_needs *needs = &s->budget.fullest;
    return s->device->memory_bytes ? needs->weight_bytes + needs->working_bytes + needs->collective_bytes : 0;
}

json_t *statistics_report(struct server *server)
{
    static const char *const roles[] = {"plain", "prefill", "decode"};
    const struct service *s = server->service;
    const struct engine_stats e = engine_stats(s->engine);
    const struct capacity c = capacity_of(&s->budget);
    const struct rank_stats rank = largest_rank(s);
    uint64_t *cache_bytes = &server->statistics.most_cache_bytes; /* a page that was used stays resident */
    if (!s->device->memory_bytes)
        *cache_bytes =
            MAX(*cache_bytes, (uint64_t)(rank.n_held_pages + rank.n_cached_pages) * rank.page_bytes +
                                  (uint64_t)(rank.n_held_slots + rank.n_cached_slots) * rank.slot_bytes);
    return json_pack("{s:i, s:s, s:s?, s:i, s:i, s:i, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "format",
                     FLEET_WIRE_FORMAT, "role", roles[server->options->handover.role], "version",
                     server->options->version_name, "running", e.n_running, "waiting", e.n_waiting,
                     "max_running", c.n_sequences, "due_tokens", (json_int_t)e.n_due_tokens, "held_tokens",
                     (json_int_t)e.n_held_pages * PAGE_TOKENS, "cached_tokens",
                     (json_int_t)e.n_cached_pages * PAGE_TOKENS, "cache_tokens", (json_int_t)c.cache_tokens,
                     "memory_bytes", (json_int_t)rank.memory_bytes, "memory_limit_bytes",
                     (json_int_t)s->memory_bytes, "cache_memory_bytes", (json_int_t)*cache_bytes,
                     "device_bytes", (json_int_t)device_bytes(s));
}
