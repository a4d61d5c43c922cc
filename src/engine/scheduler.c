#include "engine/scheduler.h"

#include "base/alloc.h"
#include "engine/disk/archive.h"
#include "engine/seats.h"
#include "engine/vision/supply.h"

/* A page's block, its bucket, and its ids and number in a sequence's lists, which grow by doubling. */
_Static_assert(sizeof(struct block) + sizeof(void *) + 2 * sizeof(int32_t[PAGE_TOKENS + 1]) <=
                   PAGE_RECORD_BYTES,
               "the budget covers the records");

void scheduler_init(struct scheduler *s, const struct budget *budget, int vocab_size)
{
    *s = (struct scheduler){.n_seats = budget->step.n_sequences,
                            .vocab_size = vocab_size,
                            .claims = xcalloc((size_t)budget->step.n_sequences, sizeof *s->claims),
                            .scratch = {xcalloc((size_t)vocab_size, sizeof *s->scratch.logits),
                                        xcalloc((size_t)vocab_size, sizeof *s->scratch.candidates)}};
    cache_init(&s->cache, budget->n_pages, budget->slot_bytes ? budget->n_slots : 0);
    TAILQ_INIT(&s->waiting);
    TAILQ_INIT(&s->running);
    TAILQ_INIT(&s->ended);
}

void scheduler_free(struct scheduler *s)
{
    assert(TAILQ_EMPTY(&s->waiting) && TAILQ_EMPTY(&s->running) && TAILQ_EMPTY(&s->ended));
    cache_free(&s->cache);
    free(s->claims);
    free(s->scratch.logits);
    free(s->scratch.candidates);
}

void scheduler_add(struct scheduler *s, struct sequence *q)
{
    q->arrival = s->n_arrivals++;
    q->root = key_extend(&s->fingerprint, q->job->salt, q->job->salt_length);
    TAILQ_INSERT_TAIL(&s->waiting, q, link);
    s->stats.n_waiting++;
}

/* A prompt has its pages from the start, so only a reply can run out of them. */
static void give_pages(struct scheduler *s)
{
    for (struct sequence *q = TAILQ_FIRST(&s->running); q;) {
        if (lease_pages_lacking(&q->lease, sequence_length(q)) > cache_spare_pages(&s->cache)) {
            seats_preempt(s);
            q = TAILQ_FIRST(&s->running);
        } else {
            cache_reserve(&s->cache, &q->lease, sequence_length(q));
            q = TAILQ_NEXT(q, link);
        }
    }
}

static struct claim claim_of(const struct scheduler *s, const struct sequence *q, int n_spare_outputs)
{
    const int done = q->lease.n_tokens;
    const int left = sequence_length(q) - done;
    struct claim claim = {.most_rows = q->stored_length ? 0 : MIN(left, supply_ready_rows(q)),
                          .rows_to_go = q->awaited_length > done ? q->awaited_length - done : left,
                          .decoding = left == 1};
    if (cache_has_state(&s->cache))
        claim.most_rows = MIN(claim.most_rows, sequence_next_mark(q, done).length - done);
    if (sequence_is_scoring(q))
        claim.most_rows = MIN(claim.most_rows, 1 + n_spare_outputs);
    return claim;
}

static void add_to_step(const struct scheduler *s, struct sequence *q, struct step *step)
{
    const struct lease *lease = &q->lease;
    const int done = lease->n_tokens;
    if (lease->shared)
        step_add_copy(step, (struct page_copy){block_page(&s->cache.pages, lease->shared),
                                               lease->pages.ids[done / PAGE_TOKENS], done % PAGE_TOKENS});
    const int32_t target = lease->own ? snapshot_slot(&s->cache.slots, lease->own) : NO_SLOT;
    const int32_t source = lease->source ? snapshot_slot(&s->cache.slots, lease->source)
                           : done        ? target
                                         : NO_SLOT;
    q->n_outputs = sequence_is_scoring(q) ? q->n_rows : done + q->n_rows == sequence_length(q);
    q->first_output = step_add(step, (struct step_part){q->ids.ids + done, q->n_rows, done, q->n_outputs,
                                                        lease->pages.ids, source, target});
    supply_features(q, step);
}

static void fill_step(struct scheduler *s, struct step *step)
{
    int n_spare_outputs = step->limits.n_outputs - s->stats.n_running; /* beyond one each, for scoring */
    struct claim *claim = s->claims;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link), claim++) {
        *claim = claim_of(s, q, n_spare_outputs);
        if (claim->most_rows && !cache_take_slot(&s->cache, &q->lease))
            claim->most_rows = 0;
        if (claim->most_rows && sequence_is_scoring(q))
            n_spare_outputs -= claim->most_rows - 1;
    }
    policy_share_rows(s->claims, s->stats.n_running, step->limits.n_rows, s->pace);
    claim = s->claims;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link), claim++)
        if ((q->n_rows = claim->n_rows))
            add_to_step(s, q, step);
}

void scheduler_plan(struct scheduler *s, struct step *step)
{
    step_clear(step);
    seats_drop_cancelled(s);
    give_pages(s);
    do {
        seats_fill(s);
    } while (!seats_restore(s));
    supply_pictures(s);
    fill_step(s, step);
}

/* Returns whether the sequence goes on. */
static bool advance(struct scheduler *s, struct sequence *q, const float *logits)
{
    struct job *job = q->job;
    const struct snapshot_mark mark = sequence_next_mark(q, q->lease.n_tokens);
    const int done = q->lease.n_tokens + q->n_rows;
    cache_commit(&s->cache, &q->lease, sequence_labels(q), done);
    if (done == mark.length ||
        snapshot_is_due(done, q->last_snapshot, done > job->n_prompt && q->n_outputs)) {
        cache_snapshot(&s->cache, &q->lease, done == mark.length ? mark.reason : SNAPSHOT_INTERVAL);
        q->last_snapshot = done;
    }
    if (done <= job->n_prompt && sequence_length(q) == job->n_prompt)
        job->progress(job, done);

    s->stats.total_generated_tokens += done == sequence_length(q) && job->max_tokens > 0;
    for (int i = 0; i < q->n_outputs; i++)
        if (!sequence_take_logits(q, done - q->n_outputs + i,
                                  logits + (size_t)(q->first_output + i) * s->vocab_size, s->scratch))
            return false;
    return true;
}

void scheduler_apply(struct scheduler *s, const float *logits, const struct error *failure, double elapsed_s)
{
    int n_decodes = 0;
    int n_rows = 0;
    struct sequence *next;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = next) {
        next = TAILQ_NEXT(q, link);
        n_decodes += q->n_rows == 1;
        n_rows += q->n_rows;
        if (q->n_rows && !(failure ? sequence_fail(q, failure) : advance(s, q, logits)))
            seats_retire(s, q, q->end == JOB_FAILED ? RELEASE_DISCARD : RELEASE_KEEP);
    }
    s->pace = pace_after_step(s->pace, n_decodes, n_rows - n_decodes, elapsed_s);
    s->stats.total_computed_tokens += (uint64_t)n_rows;
    s->stats.total_steps++;
}

struct sequence *scheduler_take_ended(struct scheduler *s)
{
    struct sequence *q = TAILQ_FIRST(&s->ended);
    if (q)
        TAILQ_REMOVE(&s->ended, q, link);
    return q;
}

struct engine_stats scheduler_stats(const struct scheduler *s)
{
    struct engine_stats stats = s->stats;
    stats.n_held_pages = s->cache.pages.n_held;
    stats.n_cached_pages = s->cache.pages.n_idle;
    for (int i = 0; i < s->cache.slots.n_slots; i++) {
        const struct snapshot *slot = &s->cache.slots.slots[i];
        stats.n_held_slots += slot->use == SLOT_OWNED || slot->n_readers;
        stats.n_cached_slots += slot->use == SLOT_SNAPSHOT && !slot->n_readers;
    }
    if (s->archive)
        archive_report(s->archive, &stats);
    return stats;
}
