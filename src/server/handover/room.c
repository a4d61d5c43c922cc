#include "server/handover/room.h"

static bool is_plain(const struct room *r, uint64_t size_bytes)
{
    return size_bytes <= r->page_bytes;
}

bool room_take(struct room *r, struct guest *g, uint64_t size_bytes)
{
    r->n_guests += !g->has_come;
    g->has_come = true;
    const uint64_t beside_largest = r->capacity_bytes - (r->page_bytes + r->slot_bytes);
    const uint64_t for_plain = r->slot_bytes ? beside_largest : r->capacity_bytes;
    const uint64_t held_bytes = g->held_bytes + size_bytes;
    if (r->used_bytes + size_bytes > r->capacity_bytes || held_bytes > beside_largest)
        return false;
    if (is_plain(r, size_bytes)) {
        /* A share is never the whole, or a stalled guest could keep a newcomer out. */
        const uint64_t share = for_plain / (r->n_guests > 2 ? r->n_guests : 2);
        if (r->plain_bytes + size_bytes > for_plain || (g->held_bytes && held_bytes > share))
            return false;
        r->plain_bytes += size_bytes;
    }
    r->used_bytes += size_bytes;
    g->held_bytes = held_bytes;
    return true;
}

void room_give_back(struct room *r, struct guest *g, uint64_t size_bytes)
{
    r->plain_bytes -= is_plain(r, size_bytes) ? size_bytes : 0;
    r->used_bytes -= size_bytes;
    g->held_bytes -= size_bytes;
}

void room_leave(struct room *r, struct guest *g)
{
    r->n_guests -= g->has_come;
    g->has_come = false;
}
