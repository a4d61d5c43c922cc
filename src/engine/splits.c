#include "engine/splits.h"

#include "base/alloc.h"

/* The list is in order of reasons, the best first. */
static void insert(struct splits *s, struct split_point point)
{
    int at = s->count;
    for (; at > 0 && s->points[at - 1].mark.reason < point.mark.reason; at--)
        if (at < MAX_FURTHER_PARTS)
            s->points[at] = s->points[at - 1];
    if (at < MAX_FURTHER_PARTS)
        s->points[at] = point;
    s->count = MIN(s->count + 1, (int)MAX_FURTHER_PARTS);
}

void splits_offer(struct splits *s, const struct sequence *q, int end)
{
    for (struct snapshot_mark mark = sequence_next_mark(q, q->lease.n_tokens); mark.length < end;
         mark = sequence_next_mark(q, mark.length))
        insert(s, (struct split_point){q, mark, NULL});
}

/* Taken in turn, snapshots for edits would evict one another once they had their share. Taken at once they
 * cannot, so they are held to that share here. */
void splits_take_slots(struct splits *s, struct prefix_cache *cache)
{
    int n_for_edits = 0;
    for (int i = 0; i < s->count; i++) {
        n_for_edits += snapshot_is_for_edits(s->points[i].mark.reason, 0);
        if (n_for_edits > cache->slots.n_slots / EDITS_SHARE ||
            !(s->points[i].slot = cache_take_further_slot(cache)))
            s->count = i;
    }
}

const struct split_point *splits_next(const struct splits *s, const struct sequence *q, int length)
{
    const struct split_point *next = NULL;
    for (const struct split_point *p = s->points; p < s->points + s->count; p++)
        if (p->sequence == q && p->mark.length > length && (!next || p->mark.length < next->mark.length))
            next = p;
    return next;
}
