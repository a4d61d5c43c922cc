#include "engine/cache/snapshots.h"

#include <math.h>

static double worth(const struct slot_pool *pool, const struct snapshot *s)
{
    return snapshot_worth(s->reason, s->n_hits, s->length - (s->previous ? s->previous->length : 0),
                          (double)(pool->clock - s->used_at) / pool->n_slots);
}

static bool is_for_edits(const struct snapshot *s)
{
    return s->block && snapshot_is_for_edits(s->reason, s->n_hits);
}

struct snapshot *slot_choose(const struct slot_pool *pool, const struct snapshot *own_source)
{
    int n_for_edits = 0;
    for (struct snapshot *s = pool->slots; s < pool->slots + pool->n_slots; s++) {
        if (s->use == SLOT_FREE)
            return s;
        n_for_edits += is_for_edits(s);
    }
    const bool spares_edits = n_for_edits <= pool->n_slots / EDITS_SHARE;
    struct snapshot *least = NULL;
    double least_worth = 0;
    for (struct snapshot *s = pool->slots; s < pool->slots + pool->n_slots; s++) {
        if (s->use == SLOT_OWNED || s->n_readers > (s == own_source))
            continue;
        const double own_worth = !s->block ? 0 : spares_edits && is_for_edits(s) ? HUGE_VAL : worth(pool, s);
        if (!least || own_worth < least_worth) {
            least = s;
            least_worth = own_worth;
        }
    }
    return least;
}

struct snapshot *snapshot_within(const struct block *b, int length)
{
    struct snapshot *latest = NULL;
    for (struct snapshot *s = LIST_FIRST(&b->snapshots); s; s = LIST_NEXT(s, in_block))
        if (s->length <= length && (!latest || s->length > latest->length))
            latest = s;
    return latest;
}

void snapshot_attach(struct snapshot *s, struct block *b)
{
    if (s->block)
        LIST_REMOVE(s, in_block);
    s->block = b;
    LIST_INSERT_HEAD(&b->snapshots, s, in_block);
}

static bool ends_reply_to(const struct snapshot *tip, const struct snapshot *prompt_end)
{
    const struct snapshot *s = tip->previous;
    while (tip->reason == SNAPSHOT_TIP && s && s->reason == SNAPSHOT_INTERVAL)
        s = s->previous;
    return tip->reason == SNAPSHOT_TIP && s == prompt_end;
}

void snapshot_supersede_earlier(struct slot_pool *pool, const struct snapshot *latest)
{
    for (struct snapshot *s = latest->previous; s; s = s->previous) {
        for (int i = 0; s->reason == SNAPSHOT_PROMPT_END && i < pool->n_slots; i++)
            if (ends_reply_to(&pool->slots[i], s))
                pool->slots[i].reason = SNAPSHOT_INTERVAL;
        if (s->reason >= SNAPSHOT_PROMPT_END)
            s->reason = SNAPSHOT_MESSAGE;
    }
}

void snapshot_drop(struct slot_pool *pool, struct snapshot *s)
{
    for (struct snapshot *later = pool->slots; later < pool->slots + pool->n_slots; later++)
        if (later->previous == s)
            later->previous = s->previous;
    LIST_REMOVE(s, in_block);
    *s = (struct snapshot){.use = s->n_readers ? SLOT_SNAPSHOT : SLOT_FREE, .n_readers = s->n_readers};
}

void snapshot_stop_reading(struct snapshot *s)
{
    if (--s->n_readers == 0 && !s->block)
        s->use = SLOT_FREE;
}
