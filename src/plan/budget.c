/* Choosing the step, and dividing the memory that is left. budget_rank.c counts what each rank needs. */
#include "plan/budget.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/units.h"
#include "plan/pictures.h"

enum {
    MIN_STEP_TOKENS = 16,
    LOGITS_BYTES = 32 << 20, /* in all steps, unless their sequences need more; only scoring wants so many */
    STREAMING_LOGITS_SHARE = 128, /* of the memory, in place of that */
    LEAST_PAGES = 2,
    TRANSFER_PAGES_BYTES = 8 << 20,
    SNAPSHOTS_PER_SEQUENCE = 16,
    SNAPSHOTS_OF_ONE_CHAT = 3,
    MAX_SNAPSHOTS = 1 << 12, /* choosing one to evict looks at them all */
    MAX_PAGES = INT32_MAX / PAGE_TOKENS,
    STEPS_PER_STAGE = 2,   /* of a short prompt: more would fill a pipeline better, */
    LEAST_MICRO_ROWS = 64, /* but each reads the weights again */
};

int micro_batch_rows(int n_stages, int n_prompt_tokens)
{
    return MAX(LEAST_MICRO_ROWS, CEIL_DIV(n_prompt_tokens, STEPS_PER_STAGE * n_stages));
}

static void set_step_limits(struct budget *b, const struct model *m, struct budget_wishes wishes)
{
    const size_t row_bytes = m->vocab_size * sizeof(float) * b->layout.pp * b->layout.dp;
    const int n_sequences = MIN(wishes.n_sequences, wishes.step_tokens);
    const uint64_t logits_bytes =
        wishes.streams_weights ? wishes.memory_bytes / STREAMING_LOGITS_SHARE : LOGITS_BYTES;
    const int n_outputs = MIN(wishes.step_tokens, MAX(n_sequences + wishes.drafts.n_tokens,
                                                      (int)MIN(logits_bytes / row_bytes, INT32_MAX)));
    const int64_t n_pages = (int64_t)n_sequences * CEIL_DIV(wishes.context_tokens, PAGE_TOKENS);
    b->step =
        (struct step_limits){wishes.step_tokens, n_sequences, n_outputs, (int32_t)MIN(n_pages, INT32_MAX)};
    if (m->vision)
        b->pass = pictures_pass_limits(m->vision, wishes);
}

/* The most of one kind of thing that every rank could add, out of a share of what it has spare. */
static uint64_t affordable(const struct budget *b, const struct cache_room *rooms, enum cache_thing thing,
                           int n_quarters)
{
    uint64_t most = UINT64_MAX;
    for (const struct cache_room *r = rooms; r < rooms + layout_ranks(&b->layout); r++)
        if (r->costs[thing])
            most = MIN(most, r->spare_bytes / 4 * n_quarters / r->costs[thing]);
    return most;
}

static uint64_t spend(const struct budget *b, struct cache_room *rooms, enum cache_thing thing,
                      uint64_t count)
{
    for (struct cache_room *r = rooms; r < rooms + layout_ranks(&b->layout); r++)
        r->spare_bytes -= count * r->costs[thing];
    return count;
}

static uint64_t count_snapshots(const struct budget *b, const struct cache_room *rooms,
                                struct budget_wishes wishes)
{
    if (!b->slot_bytes)
        return 0;
    const uint64_t for_draft = wishes.drafts.n_tokens > 0; /* which borrows a slot for its step */
    const uint64_t each =
        (wishes.keeps_prefixes ? SNAPSHOTS_PER_SEQUENCE : SNAPSHOTS_OF_ONE_CHAT) + for_draft;
    const uint64_t wanted =
        wishes.snapshot_bytes ? wishes.snapshot_bytes / b->slot_bytes : each * b->step.n_sequences;
    const uint64_t most = affordable(b, rooms, COST_SNAPSHOT, wishes.snapshot_bytes ? 3 : 1);
    return MIN(MIN(wanted, most), MAX_SNAPSHOTS);
}

void budget_divide(struct budget *b, struct cache_room *rooms, struct budget_wishes wishes)
{
    spend(b, rooms, COST_SEQUENCE, 1);
    spend(b, rooms, COST_PAGE, LEAST_PAGES);
    const uint64_t most_further = affordable(b, rooms, COST_SEQUENCE, 1);
    const uint64_t n_further =
        spend(b, rooms, COST_SEQUENCE, MIN((uint64_t)b->step.n_sequences - 1, most_further));
    const uint64_t n_snapshots = spend(b, rooms, COST_SNAPSHOT, count_snapshots(b, rooms, wishes));

    /* Pages are counted on one rank of a context group. */
    const int cp = b->layout.cp;
    const int round_tokens = cp * PAGE_TOKENS;
    const uint64_t running_pages =
        (1 + n_further) * (CEIL_DIV((uint64_t)wishes.context_tokens, round_tokens) + 1);
    const uint64_t wanted_pages = wishes.cache_tokens
                                      ? CEIL_DIV((uint64_t)wishes.cache_tokens, round_tokens) + 1
                                      : running_pages * (wishes.keeps_prefixes ? 2 : 1);
    const uint64_t most_pages = LEAST_PAGES + MIN(affordable(b, rooms, COST_PAGE, 4), (uint64_t)MAX_PAGES);
    const int n_pages = (int)MIN(MIN(wanted_pages, most_pages), (uint64_t)(MAX_PAGES / cp));
    b->n_pages = n_pages * cp;
    b->step.n_sequences = MIN(1 + (int)n_further, n_pages / LEAST_PAGES);
    b->n_slots = b->step.n_sequences + (int)n_snapshots;
    b->context_tokens = MIN(wishes.context_tokens, (n_pages - 1) * round_tokens);
}

/* The driver has the records of every group's pages, and each sequence's sampler and drafter. */
static struct cache_room cache_costs(const struct budget *b, const struct model *m,
                                     const struct device *device)
{
    const uint64_t n_groups = m->place.rank == 0 && !device->memory_bytes ? (uint64_t)m->layout.dp : 0;
    struct cache_room room = {0};
    room.costs[COST_PAGE] =
        budget_page_bytes(m, device, &m->place) + n_groups * m->layout.cp * PAGE_RECORD_BYTES;
    room.costs[COST_SNAPSHOT] = budget_slot_bytes(m, device, &m->place);
    room.costs[COST_SEQUENCE] =
        room.costs[COST_SNAPSHOT] +
        n_groups * (m->vocab_size * sizeof(int32_t) + (b->drafts.n_tokens ? DRAFTER_BYTES : 0));
    return room;
}

/* How the ranks fare with one size of step. */
struct survey {
    bool is_roomy; /* a step gets at most half of what the weights leave, or its share beside streamed ones */
    int fullest_rank;
    uint64_t most_bytes;  /* that it needs at the least */
    uint64_t tower_bytes; /* the least that a rank with a tower has beyond its needs */
};

/* With streamed weights: a rank's memory for them and its cache together, and the cache's part of that. */
struct shared_room {
    uint64_t size_bytes, cache_bytes;
};

/* What the wishes insist on, up to half of the memory. */
static uint64_t insisted_bytes(const struct budget *b, const struct cache_room *room,
                               struct budget_wishes wishes)
{
    const uint64_t n_tokens =
        (uint64_t)MAX(wishes.cache_tokens, wishes.needs_context ? wishes.context_tokens : 0);
    const uint64_t page_bytes = (CEIL_DIV(n_tokens / b->layout.cp, PAGE_TOKENS) + 2) * room->costs[COST_PAGE];
    /* Pictures, further sequences and snapshots each take a quarter of what is left before pages get any. */
    return MIN(room->costs[COST_SEQUENCE] + (page_bytes + wishes.snapshot_bytes) / 2 * 5,
               room->spare_bytes / 2);
}

static struct survey survey_ranks(struct budget *b, struct cache_room *rooms, struct shared_room *shared,
                                  struct model *m, const struct device *device, struct budget_wishes wishes)
{
    struct survey s = {.is_roomy = true, .tower_bytes = UINT64_MAX};
    const struct rank_kinds *kinds = &wishes.ledger->kinds;
    for (int kind = kinds->count - 1; kind >= 0; kind--) {
        const int rank = kinds->list[kind].first_rank;
        model_take_place(m, rank);
        const struct rank_needs needs = budget_measure(b, m, device);
        struct cache_room *room = &rooms[rank];
        *room = cache_costs(b, m, device);
        const uint64_t besides = wishes.reserved_bytes +
                                 (rank || device->memory_bytes ? 0 : wishes.driver_bytes) +
                                 needs.working_bytes + needs.collective_bytes;
        const uint64_t fixed = besides + MIN(needs.weight_bytes, UINT64_MAX / 2);
        wishes.ledger->rows[kind] = (struct ledger_row){needs, .fixed_bytes = fixed};
        memcpy(wishes.ledger->rows[kind].costs, room->costs, sizeof room->costs);
        const uint64_t least = fixed + room->costs[COST_SEQUENCE] + LEAST_PAGES * room->costs[COST_PAGE] +
                               (budget_has_tower(m, rank) ? pictures_least_bytes(m->vision, device) : 0);
        room->spare_bytes = wishes.memory_bytes - fixed;
        uint64_t further_bytes = wishes.memory_bytes - MIN(least, wishes.memory_bytes);
        if (shared) {
            const uint64_t own_bytes = room->spare_bytes + needs.weight_bytes + needs.working_bytes;
            const struct memory_shares shares = residency_shares(&needs.residency, own_bytes);
            s.is_roomy &= least <= wishes.memory_bytes &&
                          needs.working_bytes <= (wishes.needs_step ? own_bytes / 2 : shares.step_bytes);
            const uint64_t wanted_bytes = MAX(shares.cache_bytes, insisted_bytes(b, room, wishes));
            further_bytes = MIN(further_bytes, wanted_bytes - MIN(wanted_bytes, least - fixed));
            shared[rank] =
                (struct shared_room){room->spare_bytes + needs.weight_bytes, least - fixed + further_bytes};
        } else {
            s.is_roomy &= least + needs.working_bytes <= wishes.memory_bytes;
        }
        if (budget_has_tower(m, rank))
            s.tower_bytes = MIN(s.tower_bytes, further_bytes);
        if (least >= s.most_bytes) {
            s.most_bytes = least;
            s.fullest_rank = rank;
            b->fullest = needs;
        }
    }
    for (int rank = 0; rank < layout_ranks(&b->layout); rank++) {
        const int first = kinds->list[kinds->of_rank[rank]].first_rank;
        rooms[rank] = rooms[first];
        if (shared)
            shared[rank] = shared[first];
    }
    return s;
}

static bool does_not_fit(const struct budget *b, struct survey s, uint64_t memory_bytes, struct error *err)
{
    char who[32] = "the model";
    if (layout_ranks(&b->layout) > 1)
        snprintf(who, sizeof who, "rank %d", s.fullest_rank);
    if (b->streams_weights)
        return error_set(err, ERR_NO_ROOM,
                         "%s needs %s of memory even if its %s of weights stay on the disk, but has only %s",
                         who, format_bytes(s.most_bytes).text,
                         format_bytes(b->fullest.residency.all_bytes).text, format_bytes(memory_bytes).text);
    return error_set(
        err, ERR_NO_ROOM, "%s needs %s of memory (%s of weights and %s to run them), but has only %s", who,
        format_bytes(s.most_bytes).text, format_bytes(b->fullest.weight_bytes).text,
        format_bytes(s.most_bytes - b->fullest.weight_bytes).text, format_bytes(memory_bytes).text);
}

static void set_pictures_aside(struct budget *b, struct cache_room *rooms, const struct model *m,
                               const struct device *device, uint64_t further_bytes,
                               struct budget_wishes wishes)
{
    pictures_divide(b, m->vision, device, further_bytes, wishes);
    for (int rank = 0; rank < layout_ranks(&b->layout); rank++)
        if (budget_has_tower(m, rank))
            rooms[rank].spare_bytes -= b->picture_bytes;
}

static struct survey choose_step(struct budget *b, struct cache_room *rooms, struct model *m,
                                 const struct device *device, struct budget_wishes *wishes)
{
    for (;; wishes->step_tokens = MAX(MIN_STEP_TOKENS, wishes->step_tokens / 2)) {
        set_step_limits(b, m, *wishes);
        const struct survey s = survey_ranks(b, rooms, NULL, m, device, *wishes);
        if (s.is_roomy || wishes->step_tokens <= MIN_STEP_TOKENS)
            return s;
        if (b->fullest.weight_bytes > wishes->memory_bytes) /* then no size will do */
            wishes->step_tokens = MIN_STEP_TOKENS;
    }
}

/* Every step reads the weights, so this looks closely for the largest. It leaves the cache its share. */
static struct survey choose_streaming_step(struct budget *b, struct cache_room *rooms,
                                           struct shared_room *shared, struct model *m,
                                           const struct device *device, struct budget_wishes *wishes)
{
    int roomy = MIN(MIN_STEP_TOKENS, wishes->step_tokens);
    for (int too_many = wishes->step_tokens + 1; too_many - roomy > MAX(1, roomy / 64);) {
        set_step_limits(b, m, *wishes);
        *(survey_ranks(b, rooms, shared, m, device, *wishes).is_roomy ? &roomy : &too_many) =
            wishes->step_tokens;
        wishes->step_tokens = (roomy + too_many) / 2;
    }
    wishes->step_tokens = roomy;
    set_step_limits(b, m, *wishes);
    const struct survey s = survey_ranks(b, rooms, shared, m, device, *wishes);
    for (int rank = 0; rank < layout_ranks(&b->layout); rank++)
        rooms[rank].spare_bytes = shared[rank].cache_bytes;
    return s;
}

/* They get all that the cache has not taken. */
static void make_room_for_weights(struct budget *b, struct cache_room *rooms,
                                  const struct shared_room *shared, struct model *m,
                                  const struct device *device, struct budget_wishes wishes)
{
    b->weight_room_bytes[0] = b->weight_room_bytes[1] = UINT64_MAX;
    for (int rank = 0; rank < layout_ranks(&b->layout); rank++) {
        const uint64_t *costs = rooms[rank].costs;
        const uint64_t taken_bytes = (budget_has_tower(m, rank) ? b->picture_bytes : 0) +
                                     b->step.n_sequences * costs[COST_SEQUENCE] +
                                     (b->n_slots - b->step.n_sequences) * costs[COST_SNAPSHOT] +
                                     b->n_pages / b->layout.cp * costs[COST_PAGE];
        uint64_t *room_bytes = &b->weight_room_bytes[rank > 0];
        *room_bytes = MIN(*room_bytes, shared[rank].size_bytes - taken_bytes);
    }
    survey_ranks(b, rooms, NULL, m, device, wishes); /* for `fullest` */
}

bool budget_plan(struct budget *out, struct model *m, const struct device *device,
                 struct budget_wishes wishes, struct error *err)
{
    *out = (struct budget){.layout = m->layout,
                           .drafts = wishes.drafts,
                           .streams_weights = wishes.streams_weights,
                           .page_bytes = budget_page_bytes(m, device, NULL),
                           .slot_bytes = budget_slot_bytes(m, device, NULL)};
    if (wishes.uses_disk || wishes.hands_over)
        out->transfer_bytes = out->slot_bytes + MAX(out->page_bytes, TRANSFER_PAGES_BYTES);
    out->disk_batch_bytes = wishes.uses_disk ? out->transfer_bytes : 0;
    out->handover_bytes = wishes.hands_over ? 2 * out->transfer_bytes : 0;

    struct rank_ledger own_ledger = {0};
    struct rank_ledger *ledger = wishes.ledger = wishes.ledger ? wishes.ledger : &own_ledger;
    if (!ledger->rows) {
        ledger->kinds = rank_kinds_of(m);
        ledger->rows = xcalloc((size_t)ledger->kinds.count, sizeof *ledger->rows);
    }
    struct cache_room *rooms = xcalloc((size_t)layout_ranks(&m->layout), sizeof *rooms);
    struct shared_room *shared = xcalloc((size_t)layout_ranks(&m->layout), sizeof *shared);
    const struct survey s = wishes.streams_weights
                                ? choose_streaming_step(out, rooms, shared, m, device, &wishes)
                                : choose_step(out, rooms, m, device, &wishes);
    const bool fits = s.most_bytes <= wishes.memory_bytes || does_not_fit(out, s, wishes.memory_bytes, err);
    if (fits && m->vision)
        set_pictures_aside(out, rooms, m, device, s.tower_bytes / 4, wishes);
    if (fits)
        budget_divide(out, rooms, wishes);
    if (fits && wishes.streams_weights)
        make_room_for_weights(out, rooms, shared, m, device, wishes);
    free(shared);
    free(rooms);
    ledger_free(&own_ledger);
    return fits;
}

void ledger_free(struct rank_ledger *l)
{
    rank_kinds_free(&l->kinds);
    free(l->rows);
    l->rows = NULL;
}
