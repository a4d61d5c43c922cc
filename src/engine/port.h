/* Where values leave and enter one data group's cache, for the disk or for another engine. Outside, they are
 * the first rows of a page, and perhaps the state after them. */
#pragma once

#include "engine/cache/prefix_cache.h"
#include "engine/team/team.h"

struct cache_port {
    struct prefix_cache *cache;
    struct team *team;
    int group;
    size_t row_bytes, slot_bytes;
    size_t batch_bytes; /* that may be imported at one time */
    struct receipt imports;
};

struct cache_port port_new(struct prefix_cache *cache, struct team *team, int group, const struct budget *b);

static inline size_t port_bytes(const struct cache_port *p, int n_tokens, bool has_state)
{
    return n_tokens * p->row_bytes + (has_state ? p->slot_bytes : 0);
}

void port_export(const struct cache_port *p, struct cache_item item, char *payload, struct receipt *receipt);

/* Whether the last batch has reached its ranks. The engine is woken when it has. */
bool port_is_clear(const struct cache_port *p);

/* The next rows of a lease that ends at a page's edge, and has its pages and its slot. */
struct arrival {
    const int32_t *ids; /* from position 0 */
    int n_tokens;
    bool has_state;
    enum snapshot_reason reason; /* for keeping that */
    const char *payload;
};

bool port_import(struct cache_port *p, struct lease *lease, struct arrival arrival, struct error *err);
