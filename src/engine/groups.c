#include "engine/groups.h"

#include "base/alloc.h"
#include "engine/disk/archive.h"

enum { STEPS_BETWEEN_BALANCES = 32 };

void groups_init(struct groups *g, const struct model *m, const struct budget *budget,
                 struct group_services services)
{
    const int count = budget->layout.dp;
    *g = (struct groups){.list = xcalloc((size_t)count, sizeof *g->list),
                         .count = count,
                         .offers = xcalloc((size_t)count, sizeof *g->offers)};
    pipeline_init(&g->pipeline, services.team, budget, m->vocab_size);
    for (int i = 0; i < count; i++) {
        struct data_group *group = &g->list[i];
        struct scheduler *s = &group->scheduler;
        scheduler_init(s, budget, m->vocab_size);
        group->port = port_new(&s->cache, services.team, i, budget);
        s->port = &group->port;
        s->fingerprint = services.fingerprint;
        if ((s->archive = services.archive))
            archive_attach(s->archive, s->port);
        if (m->vision) {
            encoder_init(&group->encoder, m->vision, budget, services.team, i);
            s->gallery = gallery_new(budget, services.loader);
        }
    }
}

void groups_free(struct groups *g)
{
    for (struct data_group *group = g->list; group < g->list + g->count; group++) {
        gallery_free(group->scheduler.gallery);
        encoder_free(&group->encoder);
        scheduler_free(&group->scheduler);
    }
    pipeline_free(&g->pipeline);
    free(g->offers);
    free(g->list);
}

static int shared_length(const struct sequence *q, const struct sequence *other)
{
    const int most = MIN(sequence_reusable(q), other->job->n_prompt);
    return key_equals(&q->root, &other->root)
               ? common_length(sequence_labels(q), sequence_labels(other), most)
               : 0;
}

/* What a group will soon have computed counts as cached. The sequence may be waiting there already. */
static struct offer offer_of(const struct scheduler *s, const struct sequence *q)
{
    const struct engine_stats stats = scheduler_stats(s);
    struct offer offer = {.n_used_pages = stats.n_held_pages + stats.n_cached_pages};
    int n_known = cache_usable_length(&s->cache, &q->root, sequence_labels(q), sequence_reusable(q));
    int64_t n_due = 0;
    const struct sequence_list *lists[] = {&s->running, &s->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (const struct sequence *other = TAILQ_FIRST(lists[i]); other && other != q;
             other = TAILQ_NEXT(other, link)) {
            const int n_left = MAX(0, other->job->n_prompt - other->lease.n_tokens);
            const bool is_last = !TAILQ_NEXT(other, link) || TAILQ_NEXT(other, link) == q;
            if (n_left && (lists[i] == &s->running || is_last))
                n_known = MAX(n_known, shared_length(q, other));
            n_due += n_left;
            offer.n_sequences++;
        }
    }
    offer.n_new_tokens = q->job->n_prompt - n_known;
    offer.n_due_tokens = (int)MIN(n_due, INT32_MAX);
    offer.is_full = offer.n_sequences >= s->n_seats ||
                    !policy_has_room(cache_pages_left(&s->cache, &(struct lease){0}, offer.n_new_tokens),
                                     stats.n_running);
    return offer;
}

static struct scheduler *choose_group(const struct groups *g, const struct sequence *q)
{
    for (int i = 0; i < g->count; i++)
        g->offers[i] = offer_of(&g->list[i].scheduler, q);
    return &g->list[policy_choose_group(g->offers, g->count, g->total_steps - q->arrival_step)].scheduler;
}

static void move_to_best(struct groups *g, struct scheduler *from, struct sequence *q)
{
    struct scheduler *to = choose_group(g, q);
    if (to == from)
        return;
    scheduler_remove(from, q);
    scheduler_add(to, q);
}

void groups_add(struct groups *g, struct sequence *q)
{
    q->arrival_step = g->total_steps;
    scheduler_add(&g->list->scheduler, q);
    if (g->count > 1)
        move_to_best(g, &g->list->scheduler, q);
}

static bool any_wants_work(const struct groups *g)
{
    for (const struct data_group *group = g->list; group < g->list + g->count; group++)
        if (group->scheduler.stats.n_waiting == 0 &&
            group->scheduler.stats.n_running < group->scheduler.n_seats)
            return true;
    return false;
}

void groups_balance(struct groups *g)
{
    for (struct data_group *group = g->list; group < g->list + g->count; group++) {
        for (struct sequence *q = TAILQ_FIRST(&group->scheduler.waiting), *next; q && any_wants_work(g);
             q = next) {
            next = TAILQ_NEXT(q, link);
            if (!q->has_started && !sequence_is_following(q))
                move_to_best(g, &group->scheduler, q);
        }
    }
}

bool groups_plan(struct groups *g)
{
    struct pipeline *p = &g->pipeline;
    if (p->n_flying == p->depth)
        return false;
    struct tempo tempo = {.pace = g->pace};
    for (int i = 0; i < g->count; i++)
        tempo.any_decodes |= scheduler_is_decoding(&g->list[i].scheduler);
    bool has_more = false;
    for (int i = 0; i < g->count; i++) {
        scheduler_plan(&g->list[i].scheduler, p->steps[i], pipeline_next(p), tempo);
        has_more |= g->list[i].scheduler.has_more;
    }
    return has_more;
}

/* The groups wait for one another, so the fullest sets the pace. Returns false after a failure. */
static bool land_oldest(struct groups *g)
{
    const struct flight *flight;
    struct error failure;
    const bool ok = pipeline_land(&g->pipeline, &flight, &failure);
    struct step_load most = {0};
    for (int i = 0; i < g->count; i++) {
        const struct step_load load =
            scheduler_apply(&g->list[i].scheduler, flight->number,
                            flight->logits + i * g->pipeline.group_logits, ok ? NULL : &failure);
        most = (struct step_load){MAX(most.n_decodes, load.n_decodes),
                                  MAX(most.n_prompt_rows, load.n_prompt_rows),
                                  MAX(most.n_draft_rows, load.n_draft_rows), MAX(most.depth, load.depth)};
    }
    g->pace = pace_after_load(g->pace, most, flight->elapsed_s);
    for (int i = 0; !ok && g->pipeline.depth > 1 && i < g->count; i++)
        scheduler_fail_borrowers(&g->list[i].scheduler, &failure);
    if (++g->total_steps % STEPS_BETWEEN_BALANCES == 0)
        groups_balance(g);
    return ok;
}

bool groups_land(struct groups *g)
{
    const uint64_t n_before = g->total_steps;
    bool ok = true;
    /* The flights behind a failed one may have built on it, so all must be down before another is planned. */
    while (ok ? pipeline_can_land(&g->pipeline) : g->pipeline.n_flying > 0)
        ok &= land_oldest(g);
    if (!ok)
        team_recover(g->pipeline.team);
    return g->total_steps > n_before;
}

bool groups_encode(struct groups *g, bool beside_steps)
{
    for (int tries = 0; tries < g->count && g->list->scheduler.gallery; tries++) {
        struct data_group *group = &g->list[g->next_encoder];
        g->next_encoder = (g->next_encoder + 1) % g->count;
        if (encoder_work(&group->encoder, group->scheduler.gallery,
                         policy_encoding_seconds(g->pace, beside_steps)))
            return true;
    }
    return false;
}
