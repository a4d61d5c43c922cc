#include "engine/vision/supply.h"

#include <limits.h>

#include "base/alloc.h"
#include "engine/seats.h"
#include "engine/vision/gallery.h"

/* So that small pictures share passes, and the next is loaded while one is encoded. */
enum { LOOKAHEAD_PICTURES = 32, LOOKAHEAD_PATCHES = 8192 };

/* A sequence holds its pictures [first_held, end_held). */

static void release_first(struct scheduler *s, struct sequence *q)
{
    gallery_release(s->gallery, q->encodings[q->first_held++]);
}

void supply_release(struct scheduler *s, struct sequence *q)
{
    while (q->first_held < q->end_held)
        release_first(s, q);
    q->first_held = q->end_held = 0;
}

static void release_those_behind(struct scheduler *s, struct sequence *q)
{
    const struct picture *pictures = q->job->pictures;
    while (q->first_held < q->job->n_pictures &&
           pictures[q->first_held].position + pictures[q->first_held].n_tokens <= q->lease.n_tokens) {
        if (q->first_held < q->end_held)
            release_first(s, q);
        else
            q->end_held = ++q->first_held;
    }
}

static bool hold_next(struct scheduler *s, struct sequence *q)
{
    q->encodings[q->end_held] = gallery_hold(s->gallery, &q->root, &q->job->pictures[q->end_held]);
    return q->encodings[q->end_held] && ++q->end_held;
}

/* The views of one image go together, so that it is decoded once. */
static bool wants_another(const struct sequence *q)
{
    const struct picture *pictures = q->job->pictures;
    if (q->stored_length || q->is_over || q->end_held == q->job->n_pictures ||
        q->end_held - q->first_held == LOOKAHEAD_PICTURES)
        return false;
    int n_patches = 0;
    for (int i = q->first_held; i < q->end_held; i++)
        n_patches += encoding_patches(q->encodings[i]);
    return n_patches < LOOKAHEAD_PATCHES || pictures[q->end_held].source == pictures[q->end_held - 1].source;
}

static const struct error *find_failure(const struct sequence *q)
{
    for (int i = q->first_held; i < q->end_held; i++)
        if (q->encodings[i]->state == ENCODING_FAILED)
            return &q->encodings[i]->load.failure;
    return NULL;
}

void supply_pictures(struct scheduler *s)
{
    for (struct sequence *q = TAILQ_FIRST(&s->running), *next; q; q = next) {
        next = TAILQ_NEXT(q, link);
        release_those_behind(s, q);
        const struct error *failure = find_failure(q);
        if (failure && !q->is_over && !sequence_fail(q, failure))
            seats_retire(s, q, RELEASE_KEEP);
    }
    /* Nobody looks ahead, or is served out of turn, while an earlier sequence has no picture to go on with.
     */
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link))
        if (q->first_held == q->end_held && wants_another(q) && !hold_next(s, q))
            return;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link))
        while (wants_another(q) && hold_next(s, q)) {
        }
}

static int first_unready(const struct sequence *q)
{
    int i = q->first_held;
    while (i < q->end_held && q->encodings[i]->state == ENCODING_READY)
        i++;
    return i;
}

bool supply_is_encoding(const struct sequence *q)
{
    return first_unready(q) < q->end_held;
}

int supply_ready_rows(const struct sequence *q)
{
    const int i = first_unready(q);
    return i < q->job->n_pictures ? MAX(0, q->job->pictures[i].position - q->lease.n_tokens) : INT_MAX;
}

void supply_features(const struct sequence *q, int n_rows, struct step *step)
{
    const int first = q->lease.n_tokens;
    const int first_row = step->count.n_rows - n_rows;
    for (int i = q->first_held; i < q->end_held; i++) {
        const struct picture *p = &q->job->pictures[i];
        const int32_t *pages = q->encodings[i]->feature_pages.ids;
        for (int at = MAX(first, p->position); at < MIN(first + n_rows, p->position + p->n_tokens); at++) {
            const int token = at - p->position;
            step_use_feature(step, first_row + at - first,
                             pages[token / PAGE_TOKENS] * PAGE_TOKENS + token % PAGE_TOKENS);
        }
    }
}
