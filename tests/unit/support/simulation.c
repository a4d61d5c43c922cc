#include "support/simulation.h"

#include <math.h>

#include "base/alloc.h"
#include "support/audit.h"
#include "support/check.h"

enum { EMPTY_HASH = 2, POISONED = 1 /* the lowest bit, which sticks */, GARBAGE = 0x7E57 };
enum { AUDIT_STEPS = 16 }; /* wrong books stay wrong, and an audit costs more than a step */

static uint32_t hash_on(uint32_t hash, int32_t id)
{
    const uint32_t mixed = (uint32_t)random_bits(&(struct random){(uint64_t)hash << 8 | (uint32_t)id});
    return (mixed & ~(uint32_t)POISONED) | (hash & POISONED) | (id == TOY_POISON);
}

static int32_t next_token(uint32_t hash)
{
    return (int32_t)(hash / 2 % TOY_POISON);
}

void toy_add_random(struct id_list *ids, int n, struct random *random)
{
    for (int i = 0; i < n; i++)
        id_list_add(ids, random_below(random, TOY_POISON));
}

static void propose(struct drafter *d, const int32_t *ids, int n_ids, int most, struct draft *out)
{
    (void)d;
    uint32_t hash = EMPTY_HASH;
    for (int i = 0; i < n_ids; i++)
        hash = hash_on(hash, ids[i]);
    struct random r = {hash};
    out->n_tokens = random_below(&r, 4) ? most : random_below(&r, most);
    const int n_right = random_below(&r, most + 2);
    for (int i = 0; i < out->n_tokens; i++) {
        out->ids[i] = (next_token(hash) + (i == n_right)) % TOY_VOCAB;
        out->chances[i] = 0.9F;
        hash = hash_on(hash, out->ids[i]);
    }
}

static void free_drafter(struct drafter *d)
{
    free(d);
}

struct drafter *toy_drafter_new(int n_prompt)
{
    (void)n_prompt;
    struct drafter *d = xmalloc(sizeof *d);
    *d = (struct drafter){propose, free_drafter};
    return d;
}

struct budget toy_budget(int n_seats, int n_pages, int n_slots, int step_rows)
{
    return (struct budget){.layout = ONE_RANK,
                           .step = {step_rows, n_seats, MAX(n_seats, step_rows / 2), n_seats * n_pages},
                           .page_bytes = 1,
                           .slot_bytes = n_slots > 0,
                           .n_pages = n_pages,
                           .n_slots = n_slots,
                           .context_tokens = (n_pages - 1) * PAGE_TOKENS};
}

struct simulation *simulation_new(struct budget budget)
{
    struct simulation *sim = xmalloc(sizeof *sim);
    *sim = (struct simulation){
        .budget = budget,
        .step = step_new(budget_step_room(&budget)),
        .rows = xcalloc((size_t)budget.n_pages * PAGE_TOKENS, sizeof *sim->rows),
        .slots = xcalloc((size_t)budget.n_slots, sizeof *sim->slots),
        .logits = xcalloc((size_t)budget.layout.pp * budget.step.n_outputs * TOY_VOCAB, sizeof *sim->logits),
        .depth = budget.layout.pp,
        .reads_all_rows = true};
    scheduler_init(&sim->scheduler, &budget, TOY_VOCAB);
    return sim;
}

static void audit(const struct scheduler *s)
{
    const struct lease **leases = xcalloc((size_t)s->n_seats, sizeof(struct lease *));
    int n_running = 0;
    int n_waiting = 0;
    for (const struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link)) {
        assert_true(n_running < s->n_seats);
        leases[n_running++] = &q->lease;
    }
    for (const struct sequence *q = TAILQ_FIRST(&s->waiting); q; q = TAILQ_NEXT(q, link), n_waiting++)
        assert_true(!q->n_in_flight && (!TAILQ_NEXT(q, link) || q->arrival < TAILQ_NEXT(q, link)->arrival));
    assert_int_equal(s->stats.n_running, n_running);
    assert_int_equal(s->stats.n_waiting, n_waiting);
    audit_cache(&s->cache, leases, n_running);
    free(leases);
}

void simulation_free(struct simulation *sim)
{
    const struct engine_stats stats = scheduler_stats(&sim->scheduler);
    assert_int_equal(stats.n_running + stats.n_waiting, 0);
    assert_int_equal(stats.n_held_pages, 0);
    assert_int_equal(stats.n_held_slots, 0);
    audit(&sim->scheduler);
    scheduler_free(&sim->scheduler);
    free(sim->step);
    free(sim->rows);
    free(sim->slots);
    free(sim->logits);
    free(sim);
}

static void on_start(struct job *job, int n_cached)
{
    struct toy_job *t = (struct toy_job *)job;
    assert_int_equal(t->n_cached, -1);
    t->n_cached = n_cached;
    t->start_step = t->simulation->n_steps;
}

static void on_progress(struct job *job, int n_done)
{
    assert_in_range(n_done, 1, job->n_prompt);
}

static bool on_token(struct job *job, const struct token_report *report)
{
    struct toy_job *t = (struct toy_job *)job;
    const int64_t now = t->simulation->n_steps;
    if (report->in_prompt) {
        assert_int_equal(report->token.id, job->prompt[++t->n_scored]);
        return true;
    }
    if (t->reply.count)
        t->longest_wait_steps = MAX(t->longest_wait_steps, now - t->last_token_step);
    else
        t->first_token_step = now;
    t->last_token_step = now;
    id_list_add(&t->reply, report->token.id);
    return true;
}

static void on_finish(struct job *job, enum job_end end, const struct error *failure)
{
    struct toy_job *t = (struct toy_job *)job;
    assert_false(t->has_ended);
    assert_int_equal(failure != NULL, end == JOB_FAILED);
    t->has_ended = true;
    t->end = end;
}

struct toy_job *simulation_submit(struct simulation *sim, const int32_t *ids, size_t n, int max_tokens,
                                  const char *salt)
{
    assert_true((int)n + max_tokens <= sim->budget.context_tokens);
    struct toy_job *t = xcalloc(1, sizeof *t);
    id_list_extend(&t->prompt, ids, n);
    t->job = (struct job){.prompt = t->prompt.ids,
                          .n_prompt = (int)n,
                          .max_tokens = max_tokens,
                          .sampling = {.top_p = 1, .repetition_penalty = 1},
                          .salt = salt,
                          .salt_length = salt ? strlen(salt) : 0,
                          .start = on_start,
                          .progress = on_progress,
                          .take_token = on_token,
                          .finish = on_finish};
    t->n_cached = -1;
    t->simulation = sim;
    struct sequence *q = sequence_new(&t->job);
    q->request = sim->n_requests++;
    scheduler_add(&sim->scheduler, q);
    return t;
}

void toy_job_set_ends(struct toy_job *t, const struct id_list *ends)
{
    id_list_extend(&t->message_ends, ends->ids, ends->count);
    t->job.message_ends = t->message_ends.ids;
    t->job.n_message_ends = (int)ends->count;
}

void toy_job_free(struct toy_job *t)
{
    assert_true(t->has_ended);
    uint32_t hash = EMPTY_HASH;
    for (size_t i = 0; t->simulation->reads_all_rows && i < t->prompt.count; i++)
        hash = hash_on(hash, t->prompt.ids[i]);
    for (size_t i = 0; t->simulation->reads_all_rows && i < t->reply.count; i++) {
        assert_int_equal(t->reply.ids[i], next_token(hash));
        hash = hash_on(hash, t->reply.ids[i]);
    }
    if (t->end != JOB_CANCELLED)
        assert_int_equal(t->end, hash & POISONED ? JOB_FAILED : JOB_OUT_OF_TOKENS);
    if (t->end == JOB_OUT_OF_TOKENS) {
        assert_int_equal(t->reply.count, t->job.max_tokens);
        assert_int_equal(t->n_scored, t->job.scores_prompt ? t->job.n_prompt - 1 : 0);
    }
    id_list_free(&t->prompt);
    id_list_free(&t->message_ends);
    id_list_free(&t->reply);
    free(t);
}

static uint32_t *row_at(const struct simulation *sim, const struct batch_sequence *q, int position)
{
    const size_t page = (size_t)step_pages(sim->step)[q->first_page + position / PAGE_TOKENS];
    assert_int_equal(page % sim->budget.layout.cp, position / PAGE_TOKENS % sim->budget.layout.cp);
    return &sim->rows[page * PAGE_TOKENS + position % PAGE_TOKENS];
}

/* Each row must follow from the one before it, by some token. */
static void check_past(const struct simulation *sim, const struct batch_sequence *q)
{
    uint32_t before = EMPTY_HASH;
    for (int position = 0; position < q->position; position += 7) {
        before = position ? *row_at(sim, q, position - 1) : before;
        int32_t id = 0;
        while (id < TOY_VOCAB && hash_on(before, id) != *row_at(sim, q, position))
            id++;
        assert_true(id < TOY_VOCAB);
    }
}

static void run_sequence(struct simulation *sim, const struct batch_sequence *q, uint32_t *hashes)
{
    const struct step *step = sim->step;
    uint32_t hash = q->position ? *row_at(sim, q, q->position - 1) : EMPTY_HASH;
    if (sim->reads_all_rows)
        check_past(sim, q);
    if (sim->budget.slot_bytes) {
        assert_int_equal(q->source_slot == NO_SLOT ? EMPTY_HASH : sim->slots[q->source_slot], hash);
        for (const struct batch_sequence *other = step_sequences(step); other < q; other++) {
            const bool continues =
                sim->budget.streams_weights && other + 1 == q && other->first_page == q->first_page;
            assert_int_equal(other->target_slot == q->source_slot, continues);
            assert_true(other->target_slot != q->target_slot && other->source_slot != q->target_slot);
            sim->n_further_parts += continues;
        }
    }
    for (int i = 0; i < q->n_rows; i++) {
        hash = hash_on(hash, step_ids(step)[q->first_row + i]);
        hashes[q->first_row + i] = *row_at(sim, q, q->position + i) = hash;
    }
    if (sim->budget.slot_bytes)
        sim->slots[q->target_slot] = hash;
}

static float *logits_of(const struct simulation *sim, int flight)
{
    return sim->logits + (size_t)flight * sim->budget.step.n_outputs * TOY_VOCAB;
}

static void run_step(struct simulation *sim, float *logits)
{
    const struct step *step = sim->step;
    for (const struct page_copy *c = step_copies(step); c < step_copies(step) + step->n_copies; c++)
        for (size_t row = 0; row < PAGE_TOKENS; row++)
            sim->rows[(size_t)c->to * PAGE_TOKENS + row] =
                (int)row < c->n_rows ? sim->rows[(size_t)c->from * PAGE_TOKENS + row] : GARBAGE;
    uint32_t *hashes = xcalloc((size_t)step->count.n_rows, sizeof *hashes);
    for (int i = 0; i < step->count.n_sequences; i++)
        run_sequence(sim, &step_sequences(step)[i], hashes);
    for (size_t i = 0; i < (size_t)step->count.n_outputs; i++) {
        const uint32_t hash = hashes[step_outputs(step)[i]];
        memset(logits + i * TOY_VOCAB, 0, sizeof(float[TOY_VOCAB]));
        logits[i * TOY_VOCAB + next_token(hash)] = hash & POISONED ? NAN : 1;
    }
    free(hashes);
}

static void land_oldest(struct simulation *sim)
{
    const int flight = sim->oldest_flight;
    const struct step_load load = scheduler_apply(&sim->scheduler, flight, logits_of(sim, flight), NULL);
    sim->step_s = 0.02 + 0.001 * (load.n_decodes + load.n_prompt_rows + load.n_draft_rows) +
                  sim->key_s * load.depth * load.n_prompt_rows;
    sim->pace = pace_after_load(sim->pace, load, sim->step_s);
    sim->oldest_flight = (flight + 1) % sim->budget.layout.pp;
    sim->n_flying--;
}

bool simulation_step(struct simulation *sim)
{
    struct scheduler *s = &sim->scheduler;
    const int flight = (sim->oldest_flight + sim->n_flying) % sim->budget.layout.pp;
    scheduler_plan(s, sim->step, flight, (struct tempo){sim->pace, scheduler_is_decoding(s)});
    const bool has_rows = sim->step->count.n_rows > 0;
    if (has_rows) {
        sim->n_steps++;
        sim->n_flying++;
        sim->most_flying = MAX(sim->most_flying, sim->n_flying);
        run_step(sim, logits_of(sim, flight));
    }
    const bool is_busy = sim->n_flying > 0;
    if (!is_busy)
        assert_int_equal(s->stats.n_running + s->stats.n_waiting, 0);
    else if (!has_rows || sim->n_flying == sim->depth)
        land_oldest(sim);
    for (struct sequence *q; (q = scheduler_take_ended(s));)
        sequence_finish(q);
    if (sim->is_audited && has_rows && sim->n_steps % AUDIT_STEPS == 0)
        audit(s);
    return is_busy;
}

void simulation_drain(struct simulation *sim)
{
    const int64_t limit = sim->n_steps + 1000000;
    while (simulation_step(sim))
        assert_true(sim->n_steps < limit);
}

int simulation_cached(struct simulation *sim, const int32_t *ids, size_t n, int max_tokens)
{
    struct toy_job *t = simulation_submit(sim, ids, n, max_tokens, NULL);
    simulation_drain(sim);
    const int n_cached = t->n_cached;
    toy_job_free(t);
    return n_cached;
}
