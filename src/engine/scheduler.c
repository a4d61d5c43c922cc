#include "engine/scheduler.h"

#include "base/alloc.h"
#include "engine/draft/trial.h"
#include "engine/handover.h"
#include "engine/seats.h"
#include "engine/vision/supply.h"

/* A long sequence goes to the disk as it grows, so that a crash loses at most about so many of its tokens. */
enum { SECURED_TOKENS = 1 << 15 };

/* A page's block, its bucket, and its ids and number in a sequence's lists, which grow by doubling. */
_Static_assert(sizeof(struct block) + sizeof(void *) + 2 * sizeof(int32_t[PAGE_TOKENS + 1]) <=
                   PAGE_RECORD_BYTES,
               "the budget covers the records");

void scheduler_init(struct scheduler *s, const struct budget *budget, int vocab_size)
{
    *s = (struct scheduler){.n_seats = budget->step.n_sequences,
                            .n_stages = budget->layout.pp,
                            .vocab_size = vocab_size,
                            .streams_weights = budget->streams_weights,
                            .drafts = budget->drafts,
                            .new_drafter = lookup_drafter_new,
                            .passengers = xcalloc((size_t)budget->layout.pp * (budget->step.n_sequences + 1),
                                                  sizeof *s->passengers),
                            .claims = xcalloc((size_t)budget->step.n_sequences, sizeof *s->claims),
                            .scratch = {xcalloc((size_t)vocab_size, sizeof *s->scratch.logits),
                                        xcalloc((size_t)vocab_size, sizeof *s->scratch.candidates)}};
    cache_init(&s->cache, budget->n_pages, budget->layout.cp, budget->slot_bytes ? budget->n_slots : 0);
    TAILQ_INIT(&s->waiting);
    TAILQ_INIT(&s->running);
    TAILQ_INIT(&s->ended);
}

void scheduler_free(struct scheduler *s)
{
    assert(TAILQ_EMPTY(&s->waiting) && TAILQ_EMPTY(&s->running) && TAILQ_EMPTY(&s->ended));
    cache_free(&s->cache);
    free(s->claims);
    id_list_free(&s->trial_ids);
    free(s->passengers);
    free(s->scratch.logits);
    free(s->scratch.candidates);
}

void scheduler_add(struct scheduler *s, struct sequence *q)
{
    q->arrival = s->n_arrivals++;
    q->n_turns_to_skip = 0;
    q->root = key_extend(&s->fingerprint, q->job->salt, q->job->salt_length);
    TAILQ_INSERT_TAIL(&s->waiting, q, link);
    s->stats.n_waiting++;
}

void scheduler_remove(struct scheduler *s, struct sequence *q)
{
    TAILQ_REMOVE(&s->waiting, q, link);
    s->stats.n_waiting--;
    q->leader = NULL;
}

/* A prompt has its pages from the start, so only a reply can run out of them. Returns false if it must wait
 * for what is in flight. */
static bool give_pages(struct scheduler *s)
{
    for (struct sequence *q = TAILQ_FIRST(&s->running); q;) {
        if (q->is_over) {
            q = TAILQ_NEXT(q, link);
        } else if (cache_pages_left(&s->cache, &q->lease, sequence_length(q)) >= 0) {
            cache_reserve(&s->cache, &q->lease, sequence_length(q));
            q = TAILQ_NEXT(q, link);
        } else if (seats_preempt(s)) {
            q = TAILQ_FIRST(&s->running);
        } else {
            return false;
        }
    }
    return true;
}

/* Or else it awaits the token to do so with. */
static bool is_decoding(const struct sequence *q)
{
    return !q->job->sink && sequence_length(q) - MAX(q->lease.n_tokens, q->n_verified) <= 1;
}

bool scheduler_is_decoding(const struct scheduler *s)
{
    for (const struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link))
        if (is_decoding(q) && !q->stored_length)
            return true;
    return false;
}

static struct claim claim_of(const struct scheduler *s, const struct sequence *q, int n_spare_outputs)
{
    const int done = q->lease.n_tokens;
    const int left = sequence_goal(q) - done;
    const bool sits_out =
        q->stored_length || q->is_over || q->draft.n_tokens || (s->streams_weights && supply_is_encoding(q));
    struct claim claim = {.most_rows = sits_out ? 0 : MIN(left, supply_ready_rows(q)),
                          .rows_to_go = q->awaited_length > done ? q->awaited_length - done : left,
                          .decoding = is_decoding(q),
                          .n_missed = q->n_missed,
                          .position = done};
    if (cache_has_state(&s->cache) && (!s->streams_weights || claim.decoding))
        claim.most_rows = MIN(claim.most_rows, sequence_next_mark(q, done).length - done);
    if (sequence_is_scoring(q))
        claim.most_rows = MIN(claim.most_rows, 1 + n_spare_outputs);
    return claim;
}

/* Adds the rows in parts, if they are split. Returns the number of their first output. */
static int add_parts(const struct scheduler *s, const struct sequence *q, struct step_part rest,
                     struct step *step)
{
    const int first_output = step->count.n_outputs;
    for (const struct split_point *split; (split = splits_next(&s->splits, q, rest.position));) {
        struct step_part part = rest;
        part.n_rows = split->mark.length - rest.position;
        part.n_outputs = MAX(0, rest.n_outputs - (rest.n_rows - part.n_rows));
        step_add(step, part);
        rest = (struct step_part){rest.ids + part.n_rows,
                                  rest.n_rows - part.n_rows,
                                  split->mark.length,
                                  rest.n_outputs - part.n_outputs,
                                  rest.pages,
                                  part.target_slot,
                                  snapshot_slot(&s->cache.slots, split->slot),
                                  .continues = true};
    }
    step_add(step, rest);
    return first_output;
}

static struct passenger add_to_step(struct scheduler *s, struct sequence *q, const struct claim *claim,
                                    struct step *step)
{
    const struct lease *lease = &q->lease;
    const int done = lease->n_tokens;
    if (lease->shared)
        step_add_copy(step, (struct page_copy){block_page(&s->cache.pages, lease->shared),
                                               lease->pages.ids[done / PAGE_TOKENS], done % PAGE_TOKENS});
    const int32_t own = lease->own ? snapshot_slot(&s->cache.slots, lease->own) : NO_SLOT;
    const int32_t target = lease->trial ? snapshot_slot(&s->cache.slots, lease->trial) : own;
    const int32_t source = lease->source ? snapshot_slot(&s->cache.slots, lease->source)
                           : done        ? own
                                         : NO_SLOT;
    const int n_drafted = q->draft.n_tokens;
    const int n_rows = claim->n_rows + n_drafted;
    const int n_outputs =
        sequence_is_scoring(q) ? n_rows : n_drafted + (done + claim->n_rows == sequence_length(q));
    const int32_t *ids = n_drafted ? trial_rows(s, q) : q->ids.ids + done;
    const int first_output = add_parts(
        s, q, (struct step_part){ids, n_rows, done, n_outputs, lease->pages.ids, source, target, false},
        step);
    supply_features(q, n_rows, step);
    return (struct passenger){q,         n_rows,          done + n_rows, first_output,
                              n_outputs, claim->decoding, n_drafted > 0};
}

/* Decodes have a row each so far. They get those that they must replay, and then drafts. Beside a prompt the
 * step has no time to spare for drafts. */
static void extend_decodes(struct scheduler *s, struct draft_room room, struct pace pace)
{
    struct claim *const end = s->claims + s->stats.n_running;
    int n_decodes = 0;
    bool has_prompt = false;
    for (const struct claim *c = s->claims; c < end; c++) {
        room.n_rows -= c->n_rows;
        n_decodes += c->decoding && c->n_rows;
        has_prompt |= !c->decoding && c->n_rows;
    }
    for (struct claim *c = s->claims; c < end; c++) {
        const int n_replayed = c->decoding && c->n_rows ? MIN(c->most_rows - 1, room.n_rows) : 0;
        c->n_rows += n_replayed;
        room.n_rows -= n_replayed;
    }
    if (!s->drafts.n_tokens || (has_prompt && !s->drafts.always))
        return;
    room.row_cost = policy_draft_row_cost(pace, n_decodes);
    const struct claim *c = s->claims;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link), c++)
        if (c->decoding && c->n_rows && q->lease.n_tokens + c->n_rows == sequence_length(q))
            trial_prepare(s, q, &room);
}

static void split_prompts(struct scheduler *s)
{
    s->splits.count = 0;
    if (!cache_has_state(&s->cache))
        return;
    const struct claim *c = s->claims;
    for (const struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link), c++)
        splits_offer(&s->splits, q, q->lease.n_tokens + c->n_rows);
    splits_take_slots(&s->splits, &s->cache);
}

static void fill_step(struct scheduler *s, struct step *step, struct passenger *passenger, struct tempo tempo)
{
    int n_spare_outputs =
        step->limits.n_outputs - s->stats.n_running; /* beyond one each, for scoring and drafts */
    int n_decoding = 0;
    int n_replayed = 0;
    int64_t n_prompt_tokens = 0;
    struct claim *claim = s->claims;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link), claim++) {
        *claim = claim_of(s, q, n_spare_outputs);
        if (claim->most_rows && !cache_take_slot(&s->cache, &q->lease))
            claim->most_rows = 0;
        if (claim->most_rows && sequence_is_scoring(q))
            n_spare_outputs -= claim->most_rows - 1;
        n_decoding += claim->decoding;
        n_replayed += claim->decoding ? MAX(0, claim->most_rows - 1) : 0;
        n_prompt_tokens += claim->decoding ? 0 : sequence_length(q) - q->lease.n_found;
    }
    struct step_room room = policy_micro_batch(step->limits.n_rows, s->n_stages, n_decoding,
                                               (int)MIN(n_prompt_tokens, INT32_MAX / 2));
    room.holds_up_decodes = tempo.any_decodes;
    room.is_unpaced = s->streams_weights;
    if (s->streams_weights)
        room.n_prompt_rows = room.n_rows;
    room.n_rows -= MIN(n_replayed, room.n_rows - n_decoding);
    policy_share_rows(s->claims, s->stats.n_running, room, tempo.pace);
    extend_decodes(s, (struct draft_room){.n_rows = step->limits.n_rows, .n_outputs = n_spare_outputs},
                   tempo.pace);
    split_prompts(s);
    claim = s->claims;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link), claim++) {
        q->n_missed = claim->decoding && claim->most_rows && !claim->n_rows ? q->n_missed + 1 : 0;
        if (claim->n_rows)
            *passenger++ = add_to_step(s, q, claim, step);
    }
    passenger->sequence = NULL;
}

static void commit(struct scheduler *s, const struct passenger *p, int end)
{
    struct sequence *q = p->sequence;
    const struct snapshot_mark mark = sequence_next_mark(q, end - 1);
    cache_commit(&s->cache, &q->lease, sequence_labels(q), end);
    if (end == mark.length ||
        snapshot_is_due(end, q->last_snapshot, end > q->job->n_prompt && p->n_outputs)) {
        cache_snapshot(&s->cache, &q->lease, end == mark.length ? mark.reason : SNAPSHOT_INTERVAL);
        q->last_snapshot = end;
    }
}

static void commit_parts(struct scheduler *s, const struct passenger *p)
{
    struct sequence *q = p->sequence;
    for (const struct split_point *split; (split = splits_next(&s->splits, q, q->lease.n_tokens));) {
        commit(s, p, split->mark.length);
        cache_move_on(&q->lease, split->slot);
    }
    commit(s, p, p->end);
}

static struct passenger *passengers_of(const struct scheduler *s, int flight)
{
    return s->passengers + (size_t)flight * (s->n_seats + 1);
}

void scheduler_plan(struct scheduler *s, struct step *step, int flight, struct tempo tempo)
{
    struct passenger *passengers = passengers_of(s, flight);
    step_clear(step);
    passengers->sequence = NULL;
    s->has_more = false;
    seats_drop_cancelled(s);
    const bool has_pages = give_pages(s);
    for (bool is_settled = !has_pages; !is_settled; is_settled = seats_restore(s))
        seats_fill(s);
    handover_send(s);
    if (!has_pages) {
        s->has_more = !seats_are_in_flight(s);
        return;
    }
    supply_pictures(s);
    fill_step(s, step, passengers, tempo);
    for (const struct passenger *p = passengers; p->sequence; p++) {
        p->sequence->n_in_flight++;
        if (!p->has_draft)
            commit_parts(s, p);
    }
}

/* Returns whether the sequence goes on. */
static bool take_results(struct scheduler *s, const struct passenger *p, const float *logits)
{
    struct sequence *q = p->sequence;
    struct job *job = q->job;
    if (p->has_draft)
        return trial_judge(s, q, logits + (size_t)p->first_output * s->vocab_size);
    if (p->end <= job->n_prompt && sequence_length(q) == job->n_prompt)
        job->progress(job, p->end);
    s->stats.total_generated_tokens += p->end == sequence_length(q) && job->max_tokens > 0;
    for (int i = 0; i < p->n_outputs; i++)
        if (!sequence_take_logits(q, p->end - p->n_outputs + i,
                                  logits + (size_t)(p->first_output + i) * s->vocab_size, s->scratch))
            return false;
    return true;
}

struct step_load scheduler_apply(struct scheduler *s, int flight, const float *logits,
                                 const struct error *failure)
{
    struct step_load load = {0};
    for (const struct passenger *p = passengers_of(s, flight); p->sequence; p++) {
        struct sequence *q = p->sequence;
        const bool decodes = p->decodes || p->n_rows == 1;
        load.n_decodes += decodes;
        *(decodes ? &load.n_draft_rows : &load.n_prompt_rows) += p->n_rows - decodes;
        load.depth += decodes ? 0 : (double)p->n_rows * (p->end - p->n_rows);
        if (failure ? !sequence_fail(q, failure) : !q->is_over && !take_results(s, p, logits))
            seats_retire(s, q, q->end == JOB_FAILED ? RELEASE_DISCARD : RELEASE_KEEP);
        const int n_right = p->has_draft ? trial_end(s, q, p->end) : 0;
        if (n_right)
            commit(s, p, n_right);
        const int n_sure = MIN(p->end, q->lease.n_tokens);
        if (!q->is_over && n_sure - MAX(q->lease.n_found, q->lease.n_secured) >= SECURED_TOKENS)
            cache_secure(&s->cache, &q->lease, n_sure);
        seats_land(s, q);
    }
    load.depth /= MAX(1, load.n_prompt_rows);
    s->stats.total_computed_tokens += (uint64_t)(load.n_decodes + load.n_prompt_rows + load.n_draft_rows);
    return load;
}

void scheduler_fail_borrowers(struct scheduler *s, const struct error *failure)
{
    for (struct sequence *q = TAILQ_FIRST(&s->running), *next; q; q = next) {
        next = TAILQ_NEXT(q, link);
        if (q->lease.n_found && !q->is_over && !sequence_fail(q, failure))
            seats_retire(s, q, RELEASE_DISCARD);
    }
}

struct sequence *scheduler_take_ended(struct scheduler *s)
{
    struct sequence *q = TAILQ_FIRST(&s->ended);
    if (q)
        TAILQ_REMOVE(&s->ended, q, link);
    return q;
}

void scheduler_add_stats(const struct scheduler *s, struct engine_stats *stats)
{
    const struct engine_stats *own = &s->stats;
    stats->n_running += own->n_running;
    stats->n_waiting += own->n_waiting;
    stats->total_prompt_tokens += own->total_prompt_tokens;
    stats->total_cached_tokens += own->total_cached_tokens;
    stats->total_disk_tokens += own->total_disk_tokens;
    stats->total_computed_tokens += own->total_computed_tokens;
    stats->total_generated_tokens += own->total_generated_tokens;
    stats->total_preemptions += own->total_preemptions;
    stats->total_sent_tokens += own->total_sent_tokens;
    stats->total_received_tokens += own->total_received_tokens;
    stats->total_handovers += own->total_handovers;
    stats->total_handover_failures += own->total_handover_failures;
    stats->total_drafted_tokens += own->total_drafted_tokens;
    for (size_t i = 0; i < COUNT_OF(own->total_drafts); i++)
        stats->total_drafts[i] += own->total_drafts[i];
    for (const struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link))
        stats->n_due_tokens += MAX(0, q->job->n_prompt - q->lease.n_tokens);
    for (int lane = 0; lane < s->cache.pages.n_lanes; lane++) {
        stats->n_held_pages += s->cache.pages.lanes[lane].n_held;
        stats->n_cached_pages += s->cache.pages.lanes[lane].n_idle;
    }
    for (int i = 0; i < s->cache.slots.n_slots; i++) {
        const struct snapshot *slot = &s->cache.slots.slots[i];
        stats->n_held_slots += slot->use == SLOT_OWNED || slot->n_readers;
        stats->n_cached_slots += slot->use == SLOT_SNAPSHOT && !slot->n_readers;
    }
}

struct engine_stats scheduler_stats(const struct scheduler *s)
{
    struct engine_stats stats = {0};
    scheduler_add_stats(s, &stats);
    return stats;
}
