#include "base/alloc.h"
#include "engine/draft/drafter.h"

enum { KEY_TOKENS = 3, TABLE_BITS = 16, LONG_MATCH = 32, REMEMBERED_GUESSES = 16 };

/* The longer a match, the likelier it is to go on. Each sequence corrects these chances as it grows. */
static const struct {
    int least_length;
    float chance;
} GRADES[] = {{0, 0.3F}, {4, 0.45F}, {6, 0.65F}, {10, 0.8F}, {16, 0.9F}, {LONG_MATCH, 0.95F}};

struct lookup {
    struct drafter drafter;
    int n_prompt, n_seen;
    int next, length; /* the last `length` tokens also stand before position `next`; 0 without a match */
    float chances[COUNT_OF(GRADES)];
    int32_t latest[1 << TABLE_BITS]; /* the position after some tokens, by their hash */
};

_Static_assert(sizeof(struct lookup) <= DRAFTER_BYTES, "the budget covers a drafter");

static float *chance_after(struct lookup *l, int length)
{
    size_t grade = COUNT_OF(GRADES) - 1;
    while (length < GRADES[grade].least_length)
        grade--;
    return &l->chances[grade];
}

static int32_t *entry_before(struct lookup *l, const int32_t *end)
{
    uint32_t hash = 0;
    for (const int32_t *id = end - KEY_TOKENS; id < end; id++)
        hash = (hash + (uint32_t)*id + 1) * 0x9E3779B1U;
    return &l->latest[hash >> (32 - TABLE_BITS)];
}

static void follow_match(struct lookup *l, const int32_t *ids, int32_t id)
{
    const bool is_right = ids[l->next++] == id;
    float *chance = chance_after(l, l->length);
    *chance += ((float)is_right - *chance) / REMEMBERED_GUESSES;
    l->length = is_right ? l->length + 1 : 0;
}

static void try_match(struct lookup *l, const int32_t *ids, int next)
{
    int length = 0;
    while (length < MIN(next, (int)LONG_MATCH) && ids[next - 1 - length] == ids[l->n_seen - 1 - length])
        length++;
    if (length >= KEY_TOKENS && length > l->length) {
        l->next = next;
        l->length = length;
    }
}

static void see_next(struct lookup *l, const int32_t *ids)
{
    if (l->length)
        follow_match(l, ids, ids[l->n_seen]);
    if (++l->n_seen < KEY_TOKENS)
        return;
    int32_t *entry = entry_before(l, ids + l->n_seen);
    if (l->n_seen >= l->n_prompt)
        try_match(l, ids, *entry);
    *entry = l->n_seen;
}

static void propose(struct drafter *d, const int32_t *ids, int n_ids, int most, struct draft *out)
{
    struct lookup *l = (struct lookup *)d;
    while (l->n_seen < n_ids)
        see_next(l, ids);
    out->n_tokens = l->length ? most : 0;
    for (int i = 0; i < out->n_tokens; i++) {
        out->ids[i] = ids[l->next + i % (n_ids - l->next)]; /* a match that reaches the end is a loop */
        out->chances[i] = *chance_after(l, l->length + i);
    }
}

static void free_lookup(struct drafter *d)
{
    free(d);
}

struct drafter *lookup_drafter_new(int n_prompt)
{
    struct lookup *l = xcalloc(1, sizeof *l);
    l->drafter = (struct drafter){propose, free_lookup};
    l->n_prompt = n_prompt;
    for (size_t grade = 0; grade < COUNT_OF(GRADES); grade++)
        l->chances[grade] = GRADES[grade].chance;
    return &l->drafter;
}
