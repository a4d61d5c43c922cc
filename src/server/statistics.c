#include "server/statistics.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "server/handover/peers.h"
#include "server/rank_metrics.h"
#include "server/state.h"

struct capacity capacity_of(const struct budget *b)
{
    const int dp = b->layout.dp;
    return (struct capacity){(int64_t)b->n_pages * PAGE_TOKENS * dp, b->step.n_sequences * dp,
                             b->slot_bytes ? b->n_slots * dp : 0};
}

void statistics_count_request(struct statistics *s, const char *route, int status)
{
    size_t i = 0;
    while (i < s->n_tallies && (s->tallies[i].status != status || strcmp(s->tallies[i].route, route) != 0))
        i++;
    if (i == s->n_tallies) {
        s->tallies = xgrow(s->tallies, &s->capacity, ++s->n_tallies, sizeof *s->tallies);
        s->tallies[i] = (struct tally){route, status, 0};
    }
    s->tallies[i].count++;
}

void statistics_free(struct statistics *s)
{
    free(s->tallies);
}

static void write_requests(struct buffer *out, const struct statistics *s)
{
    static const char name[] = "cairn_requests_total";
    metrics_family(out, name, "counter", "Requests that have ended. Status 499 means that the client left.");
    for (size_t i = 0; i < s->n_tallies; i++) {
        char status[16];
        snprintf(status, sizeof status, "%d", s->tallies[i].status);
        metrics_sample(out, name, (const char *const[]){"route", s->tallies[i].route, "status", status, NULL},
                       (double)s->tallies[i].count);
    }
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
