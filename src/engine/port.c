#include "engine/port.h"

struct cache_port port_new(struct prefix_cache *cache, struct team *team, int group, const struct budget *b)
{
    return (struct cache_port){
        cache, team, group, b->page_bytes / PAGE_TOKENS, b->slot_bytes, .batch_bytes = b->transfer_bytes};
}

void port_export(const struct cache_port *p, struct cache_item item, char *payload, struct receipt *receipt)
{
    team_export(p->team, p->group, (struct cache_span){CACHE_PAGED, item.page, item.n_tokens}, payload,
                receipt);
    if (item.slot != NO_SLOT)
        team_export(p->team, p->group, (struct cache_span){CACHE_STATE, item.slot, 1},
                    payload + port_bytes(p, item.n_tokens, false), receipt);
}

bool port_is_clear(const struct cache_port *p)
{
    return team_is_done(p->team, &p->imports);
}

/* It need not wait: one rank has finished already, and with several a failure would fail all that follows. */
bool port_import(struct cache_port *p, struct lease *lease, struct arrival a, struct error *err)
{
    const int32_t page = lease->pages.ids[lease->n_tokens / PAGE_TOKENS];
    team_import(p->team, p->group, (struct cache_span){CACHE_PAGED, page, a.n_tokens}, a.payload,
                &p->imports);
    if (a.has_state)
        team_import(p->team, p->group,
                    (struct cache_span){CACHE_STATE, snapshot_slot(&p->cache->slots, lease->own), 1},
                    a.payload + port_bytes(p, a.n_tokens, false), &p->imports);
    if (port_is_clear(p) && !team_wait(p->team, &p->imports, err))
        return false;
    cache_commit(p->cache, lease, a.ids, lease->n_tokens + a.n_tokens);
    if (a.has_state)
        cache_snapshot(p->cache, lease, a.reason);
    return true;
}
