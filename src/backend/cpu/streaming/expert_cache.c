#include "backend/cpu/streaming/expert_cache.h"

#include "backend/streaming.h"
#include "base/alloc.h"

enum { NO_EXPERT = -1, ROUNDS_TO_HALVE = 256 };

struct record {
    int32_t slot;
    uint32_t n_uses, n_reads;
    uint32_t last_round;
};

_Static_assert(sizeof(struct record) + 2 * sizeof(int32_t) + sizeof(char *) <= EXPERT_RECORD_BYTES,
               "the budget covers them");

struct expert_cache {
    int n_layers, n_experts, n_slots;
    struct record *records; /* [layer][expert] */
    int32_t *tenants;       /* of each slot; the slots go to the layers in turn */
    uint32_t *n_rounds;     /* of each layer */
    int layer;
};

struct expert_cache *expert_cache_new(int n_layers, int n_experts, int n_slots)
{
    const size_t n_records = (size_t)n_layers * n_experts;
    struct expert_cache *c = xmalloc(sizeof *c);
    *c = (struct expert_cache){n_layers,
                               n_experts,
                               n_slots,
                               .records = xcalloc(n_records, sizeof *c->records),
                               .tenants = xcalloc((size_t)n_slots, sizeof *c->tenants),
                               .n_rounds = xcalloc((size_t)n_layers, sizeof *c->n_rounds)};
    for (size_t i = 0; i < n_records; i++)
        c->records[i].slot = NOT_CACHED;
    for (int slot = 0; slot < n_slots; slot++)
        c->tenants[slot] = NO_EXPERT;
    return c;
}

void expert_cache_free(struct expert_cache *c)
{
    if (!c)
        return;
    free(c->n_rounds);
    free(c->tenants);
    free(c->records);
    free(c);
}

static struct record *record_of(const struct expert_cache *c, int expert)
{
    return &c->records[(size_t)c->layer * c->n_experts + expert];
}

void expert_cache_begin(struct expert_cache *c, int layer)
{
    c->layer = layer;
    if (++c->n_rounds[layer] % ROUNDS_TO_HALVE == 0)
        for (int expert = 0; expert < c->n_experts; expert++)
            record_of(c, expert)->n_uses /= 2;
}

void expert_cache_use(struct expert_cache *c, int expert)
{
    record_of(c, expert)->n_uses++;
    record_of(c, expert)->last_round = c->n_rounds[c->layer];
}

int expert_cache_find(const struct expert_cache *c, int expert)
{
    return record_of(c, expert)->slot;
}

void expert_cache_limit(struct expert_cache *c, int n_slots)
{
    for (int slot = n_slots; slot < c->n_slots; slot++) {
        if (c->tenants[slot] != NO_EXPERT)
            c->records[(size_t)(slot % c->n_layers) * c->n_experts + c->tenants[slot]].slot = NOT_CACHED;
        c->tenants[slot] = NO_EXPERT;
    }
    c->n_slots = n_slots;
}

int expert_cache_admit(struct expert_cache *c, int expert)
{
    struct record *victim = NULL;
    for (int slot = c->layer; slot < c->n_slots; slot += c->n_layers) {
        if (c->tenants[slot] == NO_EXPERT)
            return slot;
        struct record *r = record_of(c, c->tenants[slot]);
        if (r->last_round != c->n_rounds[c->layer] && (!victim || r->n_uses < victim->n_uses))
            victim = r;
    }
    if (!victim || victim->n_uses > record_of(c, expert)->n_uses)
        return NOT_CACHED;
    const int slot = victim->slot;
    victim->slot = NOT_CACHED;
    c->tenants[slot] = NO_EXPERT;
    return slot;
}

uint32_t expert_cache_fill(struct expert_cache *c, int expert, int slot)
{
    if (slot != NOT_CACHED)
        c->tenants[slot] = expert;
    record_of(c, expert)->slot = slot;
    return ++record_of(c, expert)->n_reads;
}
