#include "support/audit.h"

#include "base/alloc.h"
#include "support/check.h"

static bool is_found(const struct block_pool *pool, const struct block *wanted)
{
    const struct block *b = block_next(pool, &wanted->origin, NULL);
    while (b && b != wanted)
        b = block_next(pool, &wanted->origin, b);
    return b != NULL;
}

static void audit_lane(const struct block_pool *pool, int lane)
{
    const struct lane *own = &pool->lanes[lane];
    int n_held = 0;
    int n_idle = 0;
    int n_free = 0;
    for (int i = 0; i < own->n_touched; i++) {
        const struct block *b = &pool->blocks[i * pool->n_lanes + lane];
        assert_int_equal(is_found(pool, b), b->findable);
        n_held += b->n_holders > 0;
        n_idle += b->n_holders == 0 && b->findable;
    }
    for (const struct block *b = TAILQ_FIRST(&own->free); b; b = TAILQ_NEXT(b, unheld), n_free++)
        assert_true(b->n_holders == 0 && !b->findable && block_page(pool, b) % pool->n_lanes == lane);
    assert_int_equal(own->n_held, n_held);
    assert_int_equal(own->n_idle, n_idle);
    assert_int_equal(own->n_touched, n_held + n_idle + n_free);
}

void audit_pages(const struct block_pool *pool)
{
    int n_idle = 0;
    for (int lane = 0; lane < pool->n_lanes; lane++) {
        audit_lane(pool, lane);
        n_idle += pool->lanes[lane].n_idle;
    }
    for (const struct block *b = TAILQ_FIRST(&pool->idle); b; b = TAILQ_NEXT(b, unheld), n_idle--)
        assert_true(b->n_holders == 0 && b->findable);
    assert_int_equal(n_idle, 0);
}

static void audit_holders(const struct prefix_cache *c, const struct lease *const *leases, int n_leases)
{
    struct {
        int n_holders, n_writers;
    } *pages = xcalloc((size_t)c->pages.n_blocks, sizeof *pages);
    for (int i = 0; i < n_leases; i++) {
        const struct lease *lease = leases[i];
        for (int index = 0; index < (int)lease->pages.count; index++) {
            pages[lease->pages.ids[index]].n_holders++;
            pages[lease->pages.ids[index]].n_writers += index >= lease->n_tokens / PAGE_TOKENS;
        }
        if (lease->shared)
            pages[block_page(&c->pages, lease->shared)].n_holders++;
    }
    int n_unsaved = 0;
    for (int page = 0; page < c->pages.n_blocks; page++) {
        const struct block *b = &c->pages.blocks[page];
        assert_int_equal(b->n_holders, pages[page].n_holders);
        if (b->findable || pages[page].n_writers)
            assert_int_equal(b->has_writer, pages[page].n_writers);
        n_unsaved += b->awaits_saving;
    }
    for (const struct block *b = TAILQ_FIRST(&c->saving); b; b = TAILQ_NEXT(b, saving), n_unsaved--)
        assert_true(b->awaits_saving && b->findable);
    assert_int_equal(n_unsaved, 0);
    free(pages);
}

static void audit_slot(const struct snapshot *s, const struct lease *const *leases, int n_leases)
{
    int n_readers = 0;
    int n_owners = 0;
    for (int i = 0; i < n_leases; i++) {
        n_readers += leases[i]->source == s;
        n_owners += (leases[i]->own == s) + (leases[i]->trial == s);
    }
    assert_int_equal(s->n_readers, n_readers);
    assert_int_equal(s->use == SLOT_OWNED, n_owners);
    assert_int_equal(s->use == SLOT_SNAPSHOT, s->block || n_readers);
    if (!s->block)
        return;
    assert_true(s->block->findable);
    assert_in_range(s->length - s->block->position, 1, s->block->n_tokens);
    assert_non_null(snapshot_within(s->block, s->length));
    assert_true(!s->previous || (s->previous->block && s->previous->length < s->length));
}

void audit_cache(const struct prefix_cache *c, const struct lease *const *leases, int n_leases)
{
    audit_pages(&c->pages);
    audit_holders(c, leases, n_leases);
    for (int i = 0; i < c->slots.n_slots; i++)
        audit_slot(&c->slots.slots[i], leases, n_leases);
}
