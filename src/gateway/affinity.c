#include "gateway/affinity.h"

#include <string.h>

#include "base/alloc.h"

enum { WAYS = 8 }; /* places in which one key may be */

void affinity_init(struct affinity *a, size_t n_memos)
{
    *a = (struct affinity){.memos = xcalloc(n_memos, sizeof *a->memos), .n_memos = n_memos};
    /* Or else the first few thousand requests would each touch a new page, and look like a leak. */
    memset(a->memos, 0, n_memos * sizeof *a->memos);
}

void affinity_free(struct affinity *a)
{
    free(a->memos);
}

static struct memo *places_of(const struct affinity *a, uint64_t key)
{
    return a->memos + key % (a->n_memos / WAYS) * WAYS;
}

static struct memo *find(const struct affinity *a, uint64_t key)
{
    struct memo *places = places_of(a, key);
    for (int i = 0; key && i < WAYS; i++)
        if (places[i].key == key)
            return &places[i];
    return NULL;
}

struct recall affinity_recall(struct affinity *a, const struct gist *d)
{
    struct memo *memo = find(a, d->pin);
    if (memo) {
        memo->stamp = ++a->clock;
        return (struct recall){BOND_PIN, *memo};
    }
    size_t n = d->n_marks;
    while (n > 0 && !(memo = find(a, d->marks[n - 1])))
        n--;
    if (!memo)
        return (struct recall){BOND_NONE, {0}};
    memo->stamp = ++a->clock;
    memo->n_uses = MIN(memo->n_uses + 1, MAX_BRANCHES + 1);
    const bool goes_on = n < d->n_marks || memo->is_ongoing;
    return (struct recall){goes_on && memo->n_uses <= MAX_BRANCHES ? BOND_TURN : BOND_HINT, *memo};
}

static struct memo *find_oldest(const struct affinity *a, uint64_t key)
{
    struct memo *places = places_of(a, key), *oldest = places;
    for (int i = 1; i < WAYS && oldest->key; i++)
        if (!places[i].key || a->clock - places[i].stamp > a->clock - oldest->stamp)
            oldest = &places[i];
    return oldest;
}

void affinity_note(struct affinity *a, struct memo memo)
{
    if (!memo.key)
        return;
    struct memo *place = find(a, memo.key);
    memo.n_uses = place ? place->n_uses : memo.n_uses;
    memo.stamp = ++a->clock;
    *(place ? place : find_oldest(a, memo.key)) = memo;
}
