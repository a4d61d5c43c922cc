#include "engine/benchmark.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/random.h"
#include "engine/pipeline.h"
#include "engine/policy.h"
#include "plan/planes.h"

enum { WARM_UP_TOKENS = 32, MOST_EVENTS = 1 << 20 /* of a rank, in a phase */ };

/* Sequence i is in group i mod n_groups, where it has slot i / n_groups, and a run of pages. */
struct trial {
    struct pipeline pipeline;
    int n_ranks, vocab_size, step_rows, sequence_pages;
    bool streams_weights;
    int32_t *ids, *pages;
    struct random random;
    double epoch_s;
};

static bool land_until(struct trial *t, int n_flying, struct error *err)
{
    bool ok = true;
    for (const struct flight *flight; t->pipeline.n_flying > n_flying;)
        ok &= pipeline_land(&t->pipeline, &flight, err);
    return ok;
}

static bool launch(struct trial *t, int most_flying, struct error *err)
{
    const bool ok = land_until(t, most_flying - 1, err);
    pipeline_launch(&t->pipeline);
    return ok;
}

/* For the sequences that have one slot in their groups. */
static void add_rows(struct trial *t, int n_sequences, int slot, struct step_part part)
{
    const int n_groups = t->pipeline.n_groups;
    part.ids = t->ids;
    part.pages = t->pages + (size_t)slot * t->sequence_pages;
    part.source_slot = part.position ? slot : NO_SLOT;
    part.target_slot = slot;
    for (int group = 0; group < MIN(n_groups, n_sequences - slot * n_groups); group++) {
        for (int i = 0; i < part.n_rows; i++)
            t->ids[i] = random_below(&t->random, t->vocab_size);
        step_add(t->pipeline.steps[group], part);
    }
}

/* Adds `count` tokens to each of the first sequences, in steps as large as the scheduler's would be. */
static bool prefill(struct trial *t, int n_sequences, int position, int count, struct error *err)
{
    const int n_slots = CEIL_DIV(n_sequences, t->pipeline.n_groups);
    const int depth = t->pipeline.depth;
    const int n_tokens = (int)MIN((int64_t)n_slots * count, INT32_MAX / 2);
    const int most_rows =
        MIN(t->step_rows,
            policy_micro_batch(t->step_rows, t->streams_weights ? 1 : depth, 0, n_tokens).n_prompt_rows);
    const struct step *first = t->pipeline.steps[0];
    for (int slot = 0; slot < n_slots; slot++) {
        for (int done = 0, n_rows; done < count; done += n_rows) {
            n_rows = MIN(count - done, most_rows - first->count.n_rows);
            add_rows(t, n_sequences, slot,
                     (struct step_part){
                         .n_rows = n_rows, .position = position + done, .n_outputs = done + n_rows == count});
            if (first->count.n_rows == most_rows && !launch(t, depth, err))
                return false;
        }
    }
    return launch(t, depth, err) && land_until(t, 0, err);
}

/* A sequence's next step waits for its last, as it would for the token. */
static bool decode(struct trial *t, int n_sequences, int position, int count, struct error *err)
{
    const int n_slots = CEIL_DIV(n_sequences, t->pipeline.n_groups);
    const int step_slots = policy_micro_batch(t->step_rows, t->pipeline.depth, n_slots, 0).n_decodes;
    for (int i = 0; i < count; i++) {
        for (int slot = 0; slot < n_slots; slot++) {
            add_rows(t, n_sequences, slot,
                     (struct step_part){.n_rows = 1, .position = position + i, .n_outputs = 1});
            if (((slot + 1) % step_slots == 0 || slot + 1 == n_slots) &&
                !launch(t, CEIL_DIV(n_slots, step_slots), err))
                return false;
        }
    }
    return land_until(t, 0, err);
}

static bool import(struct trial *t, int sequence, struct cache_span span, const void *bytes,
                   struct error *err)
{
    struct receipt receipt = {0};
    team_import(t->pipeline.team, sequence % t->pipeline.n_groups, span, bytes, &receipt);
    return team_wait(t->pipeline.team, &receipt, err);
}

/* Each value has a random sign and random digits, and is at most about 1. */
static void draw_plane(struct random *random, char *to, size_t size_bytes, enum dtype type)
{
    static const struct {
        uint64_t drawn, set;
    } bits[] = {
        [DTYPE_F32] = {0x81FFFFFF81FFFFFF, 0x3E0000003E000000},
        [DTYPE_BF16] = {0x81FF81FF81FF81FF, 0x3E003E003E003E00},
        [DTYPE_F16] = {0x8FFF8FFF8FFF8FFF, 0x3000300030003000},
        [DTYPE_I8] = {UINT64_MAX, 0},
        [DTYPE_I16] = {UINT64_MAX, 0},
    };
    for (size_t at = 0; at < size_bytes; at += sizeof(uint64_t))
        memcpy(to + at, &(uint64_t){(random_bits(random) & bits[type].drawn) | bits[type].set},
               sizeof(uint64_t));
    for (int16_t *value = (int16_t *)to; type == DTYPE_I16 && (char *)value < to + size_bytes; value++)
        *value /= 32; /* so that a key is short enough */
}

static void draw_page(struct random *random, char *page, const struct model *m, const struct device *device)
{
    for (const struct cache_part *part = m->cache; part < m->cache + m->n_cache_parts; part++) {
        struct cache_plane planes[MAX_PLANES];
        const int n_planes = part->kind == CACHE_PAGED ? cache_planes(planes, part, device, NULL) : 0;
        for (int i = 0; i < n_planes; i++) {
            const size_t n_values = (size_t)PAGE_TOKENS * part->n_runs * planes[i].width;
            if (i == 0)
                draw_plane(random, page, n_values * dtype_bytes(planes[i].type), planes[i].type);
            for (size_t at = 0; i > 0 && at < n_values; at++)
                ((uint16_t *)page)[at] = f32_to_bf16(planes[0].type == DTYPE_I8 ? 0x1p-7F : 0x1p-10F);
            page += n_values * dtype_bytes(planes[i].type);
        }
    }
}

static bool fill_cache(struct trial *t, const struct benchmark *b, const struct budget *budget,
                       const struct model *m, const struct device *device, struct error *err)
{
    void *bytes = xcalloc(MAX(budget->page_bytes, budget->slot_bytes), 1);
    bool ok = true;
    for (int sequence = 0; ok && sequence < b->batch; sequence++)
        ok = import(t, sequence, (struct cache_span){CACHE_STATE, sequence / t->pipeline.n_groups, 1}, bytes,
                    err);
    for (int sequence = 0; sequence < b->batch; sequence++) {
        const int32_t *pages = t->pages + (size_t)(sequence / t->pipeline.n_groups) * t->sequence_pages;
        for (int i = 0; ok && i * PAGE_TOKENS < b->depth; i++) {
            draw_page(&t->random, bytes, m, device);
            ok = import(t, sequence, (struct cache_span){CACHE_PAGED, pages[i], PAGE_TOKENS}, bytes, err);
        }
    }
    free(bytes);
    return ok;
}

static bool end_trace(struct team *team, struct trace *trace, struct error *err)
{
    struct receipt receipt = {0};
    team_end_trace(team, trace, &receipt);
    return team_wait(team, &receipt, err) &&
           (!trace_is_cut(trace) ||
            error_set(err, ERR_NO_ROOM,
                      "a rank ran more than the %d operators that a profile can hold; lower "
                      "--prompt or --generate",
                      MOST_EVENTS));
}

/* Takes away the ranks' counts so far, with a sign of -1; or adds them. */
static void add_streamed(struct streaming_counts *sum, const struct trial *t, int sign)
{
    for (int rank = 0; rank < t->n_ranks; rank++) {
        const struct streaming_counts c = team_report(t->pipeline.team, rank).streamed;
        sum->read_bytes += sign * c.read_bytes;
        sum->expert_hits += sign * c.expert_hits;
        sum->expert_misses += sign * c.expert_misses;
        sum->waited_s += sign * c.waited_s;
    }
}

static bool run_phase(struct trial *t, struct benchmark *b, enum phase phase, double *tokens_per_s,
                      struct error *err)
{
    const int count = phase == PHASE_PREFILL ? b->prompt : b->generate;
    if (count == 0)
        return true;
    if (b->profile)
        team_begin_trace(t->pipeline.team, (struct trace_wish){t->epoch_s, MOST_EVENTS});
    add_streamed(&b->streamed[phase], t, -1);
    const double started_s = clock_seconds();
    if (!(phase == PHASE_PREFILL ? prefill(t, b->batch, b->depth, count, err)
                                 : decode(t, b->batch, b->depth + b->prompt, count, err)))
        return false;
    const double wall_s = clock_seconds() - started_s;
    *tokens_per_s = (double)b->batch * count / wall_s;
    add_streamed(&b->streamed[phase], t, 1);
    if (!b->profile)
        return true;
    b->profile->wall_s[phase] = wall_s;
    b->profile->n_tokens[phase] = (double)b->batch * count;
    return end_trace(t->pipeline.team, &b->profile->traces[phase], err);
}

static bool measure(struct trial *t, struct benchmark *b, struct error *err)
{
    t->epoch_s = calendar_seconds();
    struct receipt receipt = {0};
    if (!run_phase(t, b, PHASE_PREFILL, &b->prefill_tokens_per_s, err) ||
        !run_phase(t, b, PHASE_DECODE, &b->decode_tokens_per_s, err))
        return false;
    if (b->profile)
        team_measure(t->pipeline.team, b->profile->ceilings, &receipt);
    return team_wait(t->pipeline.team, &receipt, err);
}

static bool collect_reports(struct benchmark *b, struct team *team, int n_ranks, struct error *err)
{
    struct receipt receipt = {0};
    team_refresh(team, &receipt);
    const bool ok = team_wait(team, &receipt, err);
    for (int rank = 0; rank < n_ranks; rank++)
        b->reports[rank] = team_report(team, rank);
    return ok;
}

bool benchmark_run(struct benchmark *b, struct model *m, const struct device *device,
                   const struct budget *budget, struct team_options options, struct error *err)
{
    const struct layout *l = &budget->layout;
    const int n_tokens = b->depth + b->prompt + b->generate;
    const int n_slots = CEIL_DIV(b->batch, l->dp);
    struct trial t = {.n_ranks = layout_ranks(l),
                      .vocab_size = m->vocab_size,
                      .step_rows = budget->step.n_rows,
                      .streams_weights = budget->streams_weights,
                      .sequence_pages = ROUND_UP(CEIL_DIV(n_tokens, PAGE_TOKENS), l->cp)};
    if (n_slots > budget->step.n_sequences || (int64_t)n_slots * t.sequence_pages > budget->n_pages)
        return error_set(err, ERR_NO_ROOM,
                         "%d sequences of %d tokens do not fit: there is room for %d sequences in a step, "
                         "and %lld tokens in all; lower --batch or --depth, or raise --memory or --chunk",
                         b->batch, n_tokens, budget->step.n_sequences * l->dp,
                         (long long)budget->n_pages * PAGE_TOKENS * l->dp);
    struct team *team = team_open(m, device, budget, options, err);
    if (!team)
        return false;
    pipeline_init(&t.pipeline, team, budget, m->vocab_size);
    t.ids = xcalloc((size_t)budget->step.n_rows, sizeof *t.ids);
    t.pages = xcalloc((size_t)n_slots * t.sequence_pages, sizeof *t.pages);
    for (int i = 0; i < n_slots * t.sequence_pages; i++)
        t.pages[i] = i;

    const bool ok = prefill(&t, MIN(b->batch, l->dp), 0, MIN(WARM_UP_TOKENS, n_tokens), err) &&
                    fill_cache(&t, b, budget, m, device, err) && measure(&t, b, err) &&
                    collect_reports(b, team, layout_ranks(l), err);
    team_close(team);
    pipeline_free(&t.pipeline);
    free(t.pages);
    free(t.ids);
    return ok;
}
