/* The page pool under random operations, beside a model that is a plain array. */
#include "base/alloc.h"
#include "support/audit.h"
#include "support/seeds.h"

enum { MOST_LANES = 3, MOST_IN_LANE = 8, N_ORIGINS = 4 };

struct page {
    int n_holders;
    int origin; /* from 1; or 0 if it cannot be found */
    int released_at;
    bool was_used;
};

struct model {
    struct block_pool pool;
    struct page pages[MOST_LANES * MOST_IN_LANE];
    int clock;
};

/* They differ only at the end, in pairs, so some share a bucket in every pool. */
static struct cache_key key_of(int origin)
{
    return (struct cache_key){{[0] = (uint8_t)(origin / 2), [31] = (uint8_t)origin}};
}

static void take(struct model *m, int lane)
{
    int n_free = 0;
    int n_used_before = 0;
    for (int i = lane; i < m->pool.n_blocks; i += m->pool.n_lanes) {
        const bool is_free = !m->pages[i].n_holders && !m->pages[i].origin;
        n_free += is_free;
        n_used_before += is_free && m->pages[i].was_used;
    }
    const struct block *b = block_take(&m->pool, lane);
    assert_int_equal(b != NULL, n_free > 0);
    if (!b)
        return;
    struct page *p = &m->pages[block_page(&m->pool, b)];
    assert_int_equal(block_page(&m->pool, b) % m->pool.n_lanes, lane);
    assert_true(!p->n_holders && !p->origin);
    assert_int_equal(p->was_used, n_used_before > 0); /* an untouched page would cost memory */
    *p = (struct page){.n_holders = 1, .was_used = true};
}

static void operate(struct model *m, struct random *r)
{
    const int page = random_below(r, m->pool.n_blocks);
    const int choice = random_below(r, 8);
    struct block *b = &m->pool.blocks[page];
    struct page *p = &m->pages[page];
    if (choice < 2) {
        take(m, page % m->pool.n_lanes);
    } else if (choice == 2 && (p->n_holders || p->origin)) {
        block_hold(&m->pool, b);
        p->n_holders++;
    } else if (choice == 3 && p->origin) {
        block_withdraw(&m->pool, b);
        p->origin = 0;
    } else if (choice <= 4 && p->n_holders && !p->origin) {
        p->origin = 1 + random_below(r, N_ORIGINS);
        const struct cache_key key = key_of(p->origin);
        block_publish(&m->pool, b, &key, 0);
    } else if (p->n_holders) {
        block_let_go(&m->pool, b);
        p->n_holders--;
        p->released_at = ++m->clock;
    }
}

static void compare(const struct model *m)
{
    int found_under[COUNT_OF(m->pages)] = {0};
    for (int origin = 1; origin <= N_ORIGINS; origin++) {
        const struct cache_key key = key_of(origin);
        for (const struct block *b = NULL; (b = block_next(&m->pool, &key, b));)
            found_under[block_page(&m->pool, b)] += origin;
    }
    for (int i = 0; i < m->pool.n_blocks; i++) {
        assert_int_equal(found_under[i], m->pages[i].origin);
        assert_int_equal(m->pool.blocks[i].n_holders, m->pages[i].n_holders);
    }
    int before = 0;
    for (const struct block *b = TAILQ_FIRST(&m->pool.idle); b; b = TAILQ_NEXT(b, unheld)) {
        assert_true(m->pages[block_page(&m->pool, b)].released_at > before);
        before = m->pages[block_page(&m->pool, b)].released_at;
    }
}

static void any_operations_leave_the_pool_as_its_model(void **state)
{
    (void)state;
    for (struct seeds s = seeds_begin(200); seeds_next(&s);) {
        struct model m = {0};
        const int n_lanes = 1 + random_below(&s.random, MOST_LANES);
        blocks_init(&m.pool, n_lanes * (1 + random_below(&s.random, MOST_IN_LANE)), n_lanes);
        for (int i = 0; i < 500; i++) {
            operate(&m, &s.random);
            compare(&m);
            audit_pages(&m.pool);
        }
        blocks_free(&m.pool);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {SEEDED(any_operations_leave_the_pool_as_its_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
