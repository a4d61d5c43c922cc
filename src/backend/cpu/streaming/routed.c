/* Streamed experts. Each that a step uses is computed once, on all its tokens: a missed one as soon as it has
 * arrived, and cached ones whenever nothing has. A pair's result has its own row, so that order is free. */
#include "backend/cpu/streaming/streamer.h"

/* The first from `expert` on that has tokens, and was cached when the round began; or was not. */
static int next_expert(const struct round *r, int expert, bool cached)
{
    while (expert < r->n_experts && (cached ? r->slots[expert] < 0 : r->slots[expert] != NOT_CACHED))
        expert++;
    return expert;
}

static int rows_at(const struct call *call, struct expert_piece at)
{
    const struct streamed_weight *w = call->streamer->round.parts[at.part];
    return MIN(piece_rows(call->streamer, call->device, w), w->source.shape.n_outputs - at.first);
}

static struct expert_piece after(const struct call *call, struct expert_piece at)
{
    const struct round *r = &call->streamer->round;
    if ((at.first += rows_at(call, at)) < r->parts[at.part]->source.shape.n_outputs)
        return at;
    return at.part + 1 < EXPERT_PARTS ? (struct expert_piece){at.expert, at.part + 1, 0}
                                      : (struct expert_piece){.expert = next_expert(r, at.expert + 1, false)};
}

static void read_on(const struct call *call)
{
    struct round *r = &call->streamer->round;
    for (struct expert_piece *at = &r->to_read;
         at->expert < r->n_experts && feed_add(&call->streamer->demanded, &r->parts[at->part]->source,
                                               at->expert, at->first, rows_at(call, *at));)
        *at = after(call, *at);
}

void streamer_send_for_experts(const struct call *call, const struct experts_op *op, struct share held,
                               struct tensor chosen)
{
    struct streamer *s = call->streamer;
    struct streamed_weight *gate = as_streamed(op->gate);
    if (call_has_failed(call))
        return;
    if (gate->layer < 0)
        gate->layer = s->n_known_layers++;
    assert(gate->layer < s->sizes.n_layers && held.n <= s->sizes.n_experts);
    struct round *r = &s->round;
    *r = (struct round){{gate, as_streamed(op->up), as_streamed(op->down)}, held.n, .slots = r->slots};
    for (int expert = 0; expert < held.n; expert++)
        r->slots[expert] = EXPERT_UNUSED;
    expert_cache_begin(s->cache, gate->layer);
    for (int token = 0; token < chosen.n_rows; token++) {
        for (const int32_t *e = i32_row(chosen, token), *end = e + chosen.width; e < end; e++) {
            const int expert = *e - held.first;
            if (!share_has(held, *e) || r->slots[expert] != EXPERT_UNUSED)
                continue;
            expert_cache_use(s->cache, expert);
            r->slots[expert] = expert_cache_find(s->cache, expert);
            s->disk.counts->expert_hits += r->slots[expert] != NOT_CACHED;
            s->disk.counts->expert_misses += r->slots[expert] == NOT_CACHED;
        }
    }
    r->to_read.expert = next_expert(r, 0, false);
    r->next_hit = next_expert(r, 0, true);
    read_on(call);
}

static int first_pair(const struct pairs *p, int expert)
{
    return expert ? p->ends[expert - 1] : 0;
}

static int count_pairs(const struct pairs *p, int expert)
{
    return p->ends[expert] - first_pair(p, expert);
}

static char *part_data(const struct call *call, int slot, int part)
{
    const struct streamer *s = call->streamer;
    char *data = slot == NOT_CACHED ? s->transit : s->slots[slot];
    for (int before = 0; before < part; before++) {
        const struct weight *w = &s->round.parts[before]->source.shape;
        data += cpu_weight_bytes(&call->device->device, w) / w->count;
    }
    return data;
}

struct expert_batch {
    int experts[STREAMED_BATCH_PAIRS], slots[STREAMED_BATCH_PAIRS];
    int count;
};

static void run_batch(const struct call *call, struct pairs *p, struct tensor x, const struct expert_batch *b)
{
    const struct round *r = &call->streamer->round;
    struct cpu_weight views[STREAMED_BATCH_PAIRS][EXPERT_PARTS];
    struct product outer[STREAMED_BATCH_PAIRS];
    struct product inner[STREAMED_BATCH_PAIRS];
    int n_pairs = 0;
    for (int i = 0; i < b->count; i++) {
        for (int part = 0; part < EXPERT_PARTS; part++) {
            const struct weight *w = &r->parts[part]->source.shape;
            views[i][part] = packed_view(w, w->n_outputs, part_data(call, b->slots[i], part));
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
    pairs_prepare(call, &p->outer_inputs, x, n_pairs);
    products_run(call, p->areas, outer, b->count);
    pairs_prepare(call, &p->inner_inputs, p->inner, n_pairs);
    products_run(call, p->areas, inner, b->count);
}

/* Only a few, so that the disk is not left idle for long. */
static void run_some_hits(const struct call *call, struct pairs *p, struct tensor x)
{
    struct round *r = &call->streamer->round;
    struct expert_batch b = {0};
    for (int n_pairs = 0; r->next_hit < r->n_experts && n_pairs < STREAMED_BATCH_PAIRS; b.count++) {
        b.experts[b.count] = r->next_hit;
        b.slots[b.count] = r->slots[r->next_hit];
        n_pairs += count_pairs(p, r->next_hit);
        r->next_hit = next_expert(r, r->next_hit + 1, true);
    }
    run_batch(call, p, x, &b);
}

static char *piece_data(const struct call *call, int slot, struct expert_piece at)
{
    const struct weight *w = &call->streamer->round.parts[at.part]->source.shape;
    return part_data(call, slot, at.part) +
           at.first / PANEL_OUTPUTS * weight_panel_bytes(weight_format(call->device, w), w);
}

/* Runs cached experts for as long as the next piece has not come. */
static void pass_the_time(const struct call *call, struct pairs *p, struct tensor x)
{
    const struct streamer *s = call->streamer;
    while (s->round.next_hit < s->round.n_experts && !feed_is_ready(&s->demanded))
        run_some_hits(call, p, x);
}

static bool pack_then_run(const struct call *call, struct pairs *p, struct tensor x, int expert, int slot)
{
    for (struct expert_piece at = {.expert = expert}; at.expert == expert; at = after(call, at)) {
        pass_the_time(call, p, x);
        if (!pack_piece(call, &call->streamer->demanded, piece_data(call, slot, at)))
            return false;
        read_on(call);
    }
    run_batch(call, p, x, &(struct expert_batch){{expert}, {slot}, 1});
    return true;
}

/* No cached expert may run in between, since it would use the same inputs. */
static bool run_while_packing(const struct call *call, struct pairs *p, struct tensor x, int expert, int slot)
{
    pass_the_time(call, p, x);
    const int n = count_pairs(p, expert);
    const struct factor factors[EXPERT_PARTS] = {p->gate, p->up, p->down};
    const struct tensor results[EXPERT_PARTS] = {p->inner, p->ups,
                                                 tensor_rows(p->results, first_pair(p, expert), n)};
    memcpy(p->batch_tokens, p->tokens + first_pair(p, expert), n * sizeof *p->tokens);
    pairs_prepare(call, &p->outer_inputs, x, n);
    for (struct expert_piece at = {.expert = expert}; at.expert == expert; at = after(call, at)) {
        if (at.part == EXPERT_PARTS - 1 && at.first == 0) {
            const struct activation a = p->op->activation;
            call->device->vector->glu(f32_row(p->inner, 0), f32_row(p->inner, 0), f32_row(p->ups, 0),
                                      (struct glu_caps){a.gate_cap, a.up_cap}, n * p->inner.width);
            pairs_prepare(call, &p->inner_inputs, p->inner, n);
        }
        const struct product product = {.factors = {factors[at.part]},
                                        .n_rows = n,
                                        .y = f32_row(results[at.part], 0),
                                        .y_stride = results[at.part].stride};
        if (!multiply_piece(call, &call->streamer->demanded,
                            slot == NOT_CACHED ? NULL : piece_data(call, slot, at), &product, p->areas))
            return false;
        read_on(call);
    }
    return true;
}

/* It enters the cache only once all of it is there. */
static void run_miss(const struct call *call, struct pairs *p, struct tensor x, int expert)
{
    struct streamer *s = call->streamer;
    const int slot = expert_cache_admit(s->cache, expert);
    if (!(count_pairs(p, expert) <= FEW_STREAMED_ROWS ? run_while_packing : pack_then_run)(call, p, x, expert,
                                                                                           slot))
        return;
    const uint32_t n_reads = expert_cache_fill(s->cache, expert, slot);
    s->disk.counts->most_expert_reads = MAX(s->disk.counts->most_expert_reads, n_reads);
}

void streamer_run_experts(const struct call *call, struct pairs *pairs, struct routed_tokens tokens)
{
    struct round *r = &call->streamer->round;
    if (!r->parts[0])
        streamer_send_for_experts(call, pairs->op, pairs->held, tokens.experts);
    for (int expert = 0; expert < r->n_experts && !call_has_failed(call); expert++)
        if (r->slots[expert] == NOT_CACHED)
            run_miss(call, pairs, tokens.x, expert);
    while (r->next_hit < r->n_experts && !call_has_failed(call))
        run_some_hits(call, pairs, tokens.x);
    feed_clear(&call->streamer->demanded);
    r->parts[0] = NULL;
}
