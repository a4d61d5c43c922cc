#include "server/rank_metrics.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "net/metrics.h"

struct digits {
    char text[16];
};

static struct digits digits_of(int number)
{
    struct digits out;
    snprintf(out.text, sizeof out.text, "%d", number);
    return out;
}

static void write_layout(struct buffer *out, const struct layout *l)
{
    static const char name[] = "cairn_layout_info";
    metrics_family(out, name, "gauge", "The layout of the ranks, in its labels.");
    metrics_sample(out, name,
                   (const char *const[]){"tp", digits_of(l->tp).text, "pp", digits_of(l->pp).text, "ep",
                                         digits_of(l->ep).text, "dp", digits_of(l->dp).text, "cp",
                                         digits_of(l->cp).text, NULL},
                   1);
}

static void write_places(struct buffer *out, const struct rank_stats *ranks, int n_ranks)
{
    static const char name[] = "cairn_rank_info";
    metrics_family(out, name, "gauge",
                   "Where a rank runs, and its --pp stage and --dp group, in its labels.");
    for (int i = 0; i < n_ranks; i++) {
        const struct rank_stats *r = &ranks[i];
        struct buffer host = {0};
        utf8_add_repaired(&host, r->host, strnlen(r->host, sizeof r->host), false);
        metrics_sample(out, name,
                       (const char *const[]){"rank", digits_of(i).text, "host", buffer_text(&host), "pid",
                                             digits_of(r->pid).text, "stage", digits_of(r->stage).text,
                                             "group", digits_of(r->group).text, NULL},
                       1);
        buffer_free(&host);
    }
}

/* It has a figure for each of the two states, or else only the first. */
struct gauge {
    const char *name, *help;
    bool has_states;
    double values[2];
};

enum { N_GAUGES = 7 };

struct gauges {
    struct gauge items[N_GAUGES];
};

static struct gauges gauges_of(const struct rank_stats *r)
{
    const double held = r->n_held_pages, cached = r->n_cached_pages, all = r->n_pages;
    const double page_bytes = (double)r->page_bytes;
    return (struct gauges){{
        {"cairn_rank_memory_bytes", "A rank's resident memory.", false, {(double)r->memory_bytes}},
        {"cairn_rank_weight_bytes",
         "Size of a rank's part of the weights.",
         false,
         {(double)r->weight_bytes}},
        {"cairn_rank_cache_tokens",
         "Tokens of a rank's pages, held by sequences or cached for later ones.",
         true,
         {held * PAGE_TOKENS, cached * PAGE_TOKENS}},
        {"cairn_rank_cache_limit_tokens",
         "Tokens that all of a rank's pages hold.",
         false,
         {all * PAGE_TOKENS}},
        {"cairn_rank_cache_bytes",
         "Size of a rank's part of those pages.",
         true,
         {held * page_bytes, cached * page_bytes}},
        {"cairn_rank_cache_limit_bytes",
         "Size of a rank's part of all its pages.",
         false,
         {all * page_bytes}},
        {"cairn_rank_state_slots",
         "Slots of recurrent state of which a rank has a part.",
         true,
         {r->n_held_slots, r->n_cached_slots}},
    }};
}

static void write_gauge(struct buffer *out, const struct rank_stats *ranks, int n_ranks, int which)
{
    static const char *const states[] = {"held", "cached"};
    for (int rank = 0; rank < n_ranks; rank++) {
        const struct gauge g = gauges_of(&ranks[rank]).items[which];
        if (rank == 0)
            metrics_family(out, g.name, "gauge", g.help);
        for (int i = 0; i <= g.has_states; i++)
            metrics_sample(out, g.name,
                           (const char *const[]){"rank", digits_of(rank).text, g.has_states ? "state" : NULL,
                                                 states[i], NULL},
                           g.values[i]);
    }
}

static void write_streaming(struct buffer *out, const struct rank_stats *ranks, int n_ranks)
{
    static const struct {
        const char *name, *type, *help;
    } families[] = {
        {"cairn_streamed_bytes_total", "counter", "Bytes of weights that a rank has read in steps."},
        {"cairn_streamed_wait_seconds_total", "counter", "Time that a rank has waited for them."},
        {"cairn_expert_hits_total", "counter", "Experts that a rank's steps found in memory."},
        {"cairn_expert_misses_total", "counter", "Experts that a rank's steps had to read."},
        {"cairn_expert_most_reads", "gauge", "The most times that a rank has read any one expert."},
    };
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        metrics_family(out, families[i].name, families[i].type, families[i].help);
        for (int rank = 0; rank < n_ranks; rank++) {
            const struct streaming_counts *c = &ranks[rank].streamed;
            const double values[COUNT_OF(families)] = {(double)c->read_bytes, c->waited_s,
                                                       (double)c->expert_hits, (double)c->expert_misses,
                                                       (double)c->most_expert_reads};
            metrics_sample(out, families[i].name, (const char *const[]){"rank", digits_of(rank).text, NULL},
                           values[i]);
        }
    }
}

/* The first stage has all the groups, in order. */
static void write_groups(struct buffer *out, const struct rank_stats *ranks, const struct layout *l)
{
    static const char name[] = "cairn_group_sequences_running";
    metrics_family(out, name, "gauge", "Sequences in the batch of one --dp group.");
    for (int rank = 0; rank < l->dp * l->tp; rank += l->tp)
        metrics_sample(out, name, (const char *const[]){"group", digits_of(ranks[rank].group).text, NULL},
                       ranks[rank].n_running);
}

void rank_metrics_write(struct buffer *out, const struct service *s)
{
    const struct layout *layout = &s->budget.layout;
    const int n_ranks = layout_ranks(layout);
    struct rank_stats *ranks = xcalloc((size_t)n_ranks, sizeof *ranks);
    for (int rank = 0; rank < n_ranks; rank++)
        ranks[rank] = engine_rank_stats(s->engine, rank);
    write_layout(out, layout);
    write_places(out, ranks, n_ranks);
    for (int i = 0; i < N_GAUGES; i++)
        write_gauge(out, ranks, n_ranks, i);
    if (s->budget.streams_weights)
        write_streaming(out, ranks, n_ranks);
    write_groups(out, ranks, layout);
    free(ranks);
}
