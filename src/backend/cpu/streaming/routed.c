/* Streamed experts. Each that a step uses is computed once, on all its tokens: a missed one as soon as it has
 * arrived, and cached ones whenever nothing has. A pair's result has its own row, so that order is free. */
#include "backend/cpu/streaming/streamer.h"

enum { N_PARTS = 3 };

/* A piece of a missed expert. After the last, `expert` is their number. */
struct cursor {
    int expert, part, first;
};

struct round {
    const struct call *call;
    struct pairs *pairs;
    struct tensor x;
    const struct streamed_weight *parts[N_PARTS]; /* gate, up and down */
    size_t part_offsets[N_PARTS];                 /* in a slot */
    struct cursor to_read;
    int next_hit;
};

static int first_pair(const struct pairs *p, int expert)
{
    return expert ? p->ends[expert - 1] : 0;
}

static int count_pairs(const struct pairs *p, int expert)
{
    return p->ends[expert] - first_pair(p, expert);
}

/* The first from `expert` on that has tokens, and was cached when the round began; or was not. */
static int next_expert(const struct pairs *p, int expert, bool cached)
{
    while (expert < p->held.n && (!count_pairs(p, expert) || (p->slots[expert] != NOT_CACHED) != cached))
        expert++;
    return expert;
}

static int rows_at(const struct round *r, struct cursor at)
{
    const struct streamed_weight *w = r->parts[at.part];
    return MIN(piece_rows(r->call->streamer, r->call->device, w), w->source.shape.n_outputs - at.first);
}

static struct cursor after(const struct round *r, struct cursor at)
{
    if ((at.first += rows_at(r, at)) < r->parts[at.part]->source.shape.n_outputs)
        return at;
    return at.part + 1 < N_PARTS ? (struct cursor){at.expert, at.part + 1, 0}
                                 : (struct cursor){.expert = next_expert(r->pairs, at.expert + 1, false)};
}

static void read_on(struct round *r)
{
    for (struct cursor *at = &r->to_read;
         at->expert < r->pairs->held.n && feed_add(&r->call->streamer->demanded, &r->parts[at->part]->source,
                                                   at->expert, at->first, rows_at(r, *at));)
        *at = after(r, *at);
}

static char *part_data(const struct round *r, int slot, int part)
{
    const struct streamer *s = r->call->streamer;
    return s->slots + (size_t)(slot + 1) * s->sizes.expert_bytes + r->part_offsets[part];
}

struct expert_batch {
    int experts[STREAMED_BATCH_PAIRS], slots[STREAMED_BATCH_PAIRS];
    int count;
};

static void run_batch(const struct round *r, const struct expert_batch *b)
{
    struct pairs *p = r->pairs;
    struct cpu_weight views[STREAMED_BATCH_PAIRS][N_PARTS];
    struct product outer[STREAMED_BATCH_PAIRS];
    struct product inner[STREAMED_BATCH_PAIRS];
    int n_pairs = 0;
    for (int i = 0; i < b->count; i++) {
        for (int part = 0; part < N_PARTS; part++) {
            const struct weight *w = &r->parts[part]->source.shape;
            views[i][part] = packed_view(w, w->n_outputs, part_data(r, b->slots[i], part));
        }
        const int first = first_pair(p, b->experts[i]);
        const int n = count_pairs(p, b->experts[i]);
        memcpy(p->batch_tokens + n_pairs, p->tokens + first, n * sizeof *p->tokens);
        outer[i] = (struct product){.factors = {{p->gate.input, {.matrix = &views[i][0].weight}},
                                                {p->up.input, {.matrix = &views[i][1].weight}}},
                                    .activation = p->op->activation,
                                    .first_row = n_pairs,
                                    .n_rows = n,
                                    .y = f32_row(p->inner, n_pairs),
                                    .y_stride = p->inner.stride};
        inner[i] = (struct product){.factors = {{p->down.input, {.matrix = &views[i][2].weight}}},
                                    .first_row = n_pairs,
                                    .n_rows = n,
                                    .y = f32_row(p->results, first),
                                    .y_stride = p->results.stride};
        n_pairs += n;
    }
    pairs_prepare(r->call, &p->outer_inputs, r->x, n_pairs);
    products_run(r->call, p->areas, outer, b->count);
    pairs_prepare(r->call, &p->inner_inputs, p->inner, n_pairs);
    products_run(r->call, p->areas, inner, b->count);
}

/* Only a few, so that the disk is not left idle for long. */
static void run_some_hits(struct round *r)
{
    const struct pairs *p = r->pairs;
    struct expert_batch b = {0};
    for (int n_pairs = 0; r->next_hit < p->held.n && n_pairs < STREAMED_BATCH_PAIRS; b.count++) {
        b.experts[b.count] = r->next_hit;
        b.slots[b.count] = p->slots[r->next_hit];
        n_pairs += count_pairs(p, r->next_hit);
        r->next_hit = next_expert(p, r->next_hit + 1, true);
    }
    run_batch(r, &b);
}

/* It enters the cache only once all of it is there. */
static bool run_miss(struct round *r, int expert)
{
    struct streamer *s = r->call->streamer;
    const int slot = expert_cache_admit(s->cache, expert);
    for (struct cursor at = {.expert = expert}; at.expert == expert; at = after(r, at)) {
        while (r->next_hit < r->pairs->held.n && !feed_is_ready(&s->demanded))
            run_some_hits(r);
        const struct weight *w = &r->parts[at.part]->source.shape;
        const size_t skipped_bytes =
            at.first / PANEL_OUTPUTS * weight_panel_bytes(weight_format(r->call->device, w), w);
        if (!pack_piece(r->call, &s->demanded, part_data(r, slot, at.part) + skipped_bytes))
            return false;
        read_on(r);
    }
    const uint32_t n_reads = expert_cache_fill(s->cache, expert, slot);
    s->disk.counts->most_expert_reads = MAX(s->disk.counts->most_expert_reads, n_reads);
    run_batch(r, &(struct expert_batch){{expert}, {slot}, 1});
    return true;
}

static void consult_cache(struct streamer *s, struct pairs *p)
{
    struct streamed_weight *gate = as_streamed(p->op->gate);
    if (gate->layer < 0)
        gate->layer = s->n_known_layers++;
    assert(gate->layer < s->sizes.n_layers && p->held.n <= s->sizes.n_experts);
    expert_cache_begin(s->cache, gate->layer);
    for (int expert = 0; expert < p->held.n; expert++) {
        if (!count_pairs(p, expert))
            continue;
        expert_cache_use(s->cache, expert);
        p->slots[expert] = expert_cache_find(s->cache, expert);
        ++*(p->slots[expert] == NOT_CACHED ? &s->disk.counts->expert_misses : &s->disk.counts->expert_hits);
    }
}

void streamer_run_experts(const struct call *call, struct pairs *pairs, struct tensor x)
{
    if (call_has_failed(call))
        return;
    const struct experts_op *op = pairs->op;
    struct round r = {call, pairs, x,
                      .parts = {as_streamed(op->gate), as_streamed(op->up), as_streamed(op->down)}};
    for (int part = 1; part < N_PARTS; part++) {
        const struct weight *w = &r.parts[part - 1]->source.shape;
        r.part_offsets[part] =
            r.part_offsets[part - 1] + cpu_weight_bytes(&call->device->device, w) / w->count;
    }
    consult_cache(call->streamer, pairs);
    const int first_miss = next_expert(pairs, 0, false);
    r.to_read.expert = first_miss;
    r.next_hit = next_expert(pairs, 0, true);
    read_on(&r);
    for (int expert = first_miss; expert < pairs->held.n; expert = next_expert(pairs, expert + 1, false))
        if (!run_miss(&r, expert))
            return;
    while (r.next_hit < pairs->held.n)
        run_some_hits(&r);
}
