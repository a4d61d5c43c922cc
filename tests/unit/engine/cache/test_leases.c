/* The prefix cache under random leases, without a scheduler. The model is a list of all that was computed.
 *
 * A row or a slot holds a stamp of its tenant and prefix, so whatever is found or saved shows whose it is. */
#include "base/alloc.h"
#include "support/audit.h"
#include "support/seeds.h"

enum { N_TEXTS = 24, MOST_TOKENS = 5 * PAGE_TOKENS, N_SEATS = 4, MOST_PAGES = 6 * N_TEXTS, MOST_SLOTS = 256 };

struct text {
    int tenant, length, n_computed;
    int32_t ids[MOST_TOKENS];
    uint64_t stamps[MOST_TOKENS + 1]; /* of the prefix of each length */
    bool has_snapshot[MOST_TOKENS + 1];
    struct lease lease;
};

struct model {
    struct prefix_cache cache;
    bool is_roomy; /* nothing is evicted or discarded, so nothing may be forgotten */
    struct random *random;
    struct text texts[N_TEXTS];
    struct text *seats[N_SEATS];
    int n_texts, n_hits, n_saved;
    uint64_t rows[MOST_PAGES][PAGE_TOKENS], slots[MOST_SLOTS];
};

static uint64_t stamp_after(uint64_t stamp, int32_t id)
{
    return random_bits(&(struct random){stamp + (uint64_t)id});
}

static struct cache_key root_of(const struct text *t)
{
    return key_extend(&(struct cache_key){0}, &t->tenant, sizeof t->tenant);
}

/* Lengths gather around the edges of pages. */
static int draw_length(struct random *r, int least, int most)
{
    const int length = least + random_below(r, most - least + 1);
    const int near_edge = length / PAGE_TOKENS * PAGE_TOKENS + random_below(r, 3) - 1;
    return random_below(r, 3) ? length : MAX(least, MIN(most, near_edge));
}

static struct text *draw_text(struct model *m)
{
    struct random *r = m->random;
    struct text *t = &m->texts[m->n_texts];
    const struct text *earlier = &m->texts[random_below(r, m->n_texts)];
    const int n_copied = random_below(r, 2) ? earlier->length : draw_length(r, 0, earlier->length);
    t->tenant = random_below(r, 6) == 0;
    t->length = draw_length(r, 1, MOST_TOKENS);
    t->stamps[0] = (uint64_t)t->tenant << 32;
    for (int i = 0; i < t->length; i++) {
        t->ids[i] = i < n_copied ? earlier->ids[i] : random_below(r, 2);
        t->stamps[i + 1] = stamp_after(t->stamps[i], t->ids[i]);
    }
    m->n_texts++;
    return t;
}

/* The longest prefix of `t`, of at most `n` tokens, that was ever computed; or that was given a snapshot. */
static int longest_known(const struct model *m, const struct text *t, int n, bool needs_snapshot)
{
    for (; n > 0; n--)
        for (const struct text *other = m->texts; other < m->texts + m->n_texts; other++)
            if (other->n_computed >= n && other->stamps[n] == t->stamps[n] &&
                (other->has_snapshot[n] || !needs_snapshot))
                return n;
    return 0;
}

static void check_holdings(const struct model *m, const struct text *t)
{
    const struct lease *lease = &t->lease;
    for (int i = 0; i < lease->n_tokens; i++) {
        const bool is_shared = lease->shared && i / PAGE_TOKENS == lease->n_tokens / PAGE_TOKENS;
        const int page =
            is_shared ? block_page(&m->cache.pages, lease->shared) : lease->pages.ids[i / PAGE_TOKENS];
        assert_int_equal(m->rows[page][i % PAGE_TOKENS], t->stamps[i + 1]);
    }
    if (cache_has_state(&m->cache) && lease->n_tokens) {
        const int slot = snapshot_slot(&m->cache.slots, lease->source ? lease->source : lease->own);
        assert_int_equal(m->slots[slot], t->stamps[lease->n_tokens]);
    }
}

/* The disk knows an item by its origin and its tokens. */
static void check_saved(void *context, struct cache_item item)
{
    struct model *m = context;
    const struct block *b = item.block;
    const int end = b->position + item.n_tokens;
    for (const struct text *t = m->texts; t < m->texts + m->n_texts; t++) {
        if (t->n_computed < end || t->stamps[end] != m->rows[item.page][item.n_tokens - 1])
            continue;
        struct cache_key origin = root_of(t);
        for (int position = 0; position < b->position; position += PAGE_TOKENS)
            origin = key_of_tokens(&origin, t->ids + position, PAGE_TOKENS);
        assert_true(key_equals(&origin, &b->origin));
        assert_memory_equal(b->tokens, t->ids + b->position, item.n_tokens * sizeof *t->ids);
        assert_memory_equal(m->rows[item.page], t->stamps + b->position + 1,
                            item.n_tokens * sizeof(uint64_t));
        assert_true(item.slot == NO_SLOT || m->slots[item.slot] == t->stamps[end]);
        m->n_saved++;
        return;
    }
    fail_msg("page %d was saved with rows that nobody computed", item.page);
}

/* NULL if there is no room. */
static struct text *admit(struct model *m)
{
    struct prefix_cache *c = &m->cache;
    struct text *t = draw_text(m);
    const struct cache_key root = root_of(t);
    const int n = t->length - 1;
    const int n_promised = cache_usable_length(c, &root, t->ids, n);
    const int n_known = cache_find(c, &t->lease, &root, t->ids, n);
    const int most_known = longest_known(m, t, n, false);
    const int most_found = longest_known(m, t, n, cache_has_state(c));
    assert_int_equal(t->lease.n_tokens, n_promised);
    assert_in_range(n_known, m->is_roomy ? most_known : n_promised, most_known);
    assert_in_range(n_promised, m->is_roomy ? most_found : 0, most_found);
    check_holdings(m, t);
    m->n_hits += n_promised > 0;
    if (cache_pages_left(c, &t->lease, t->length) < 0) {
        cache_release(c, &t->lease, RELEASE_UNUSED);
        return NULL;
    }
    cache_admit(c, &t->lease);
    cache_reserve(c, &t->lease, t->length);
    return t;
}

static void take_snapshot(struct model *m, struct text *t, enum snapshot_reason reason)
{
    cache_snapshot(&m->cache, &t->lease, reason);
    t->has_snapshot[t->lease.n_tokens] = true;
}

static void compute(struct model *m, struct text *t)
{
    struct prefix_cache *c = &m->cache;
    struct lease *lease = &t->lease;
    if (!cache_take_slot(c, lease) || random_below(m->random, 8) == 0) /* a step may have no rows for it */
        return;
    const int end = draw_length(m->random, lease->n_tokens + 1, t->length);
    if (lease->shared)
        memcpy(m->rows[lease->pages.ids[lease->n_tokens / PAGE_TOKENS]],
               m->rows[block_page(&c->pages, lease->shared)],
               lease->n_tokens % PAGE_TOKENS * sizeof(uint64_t));
    for (int i = lease->n_tokens; i < end; i++)
        m->rows[lease->pages.ids[i / PAGE_TOKENS]][i % PAGE_TOKENS] = t->stamps[i + 1];
    if (lease->own)
        m->slots[snapshot_slot(&c->slots, lease->own)] = t->stamps[end];
    cache_commit(c, lease, t->ids, t->n_computed = end);
    if (random_below(m->random, 2))
        take_snapshot(m, t, (enum snapshot_reason)random_below(m->random, SNAPSHOT_TIP));
}

static void release(struct model *m, struct text *t)
{
    const bool discards = !m->is_roomy && random_below(m->random, 6) == 0;
    if (!discards)
        take_snapshot(m, t, SNAPSHOT_TIP);
    cache_release(&m->cache, &t->lease, discards ? RELEASE_DISCARD : RELEASE_KEEP);
}

/* Returns whether there is more to do. */
static bool operate(struct model *m)
{
    struct text **seat = &m->seats[random_below(m->random, N_SEATS)];
    const int choice = random_below(m->random, 12);
    if (choice == 0) {
        cache_save_next(&m->cache, random_below(m->random, 2));
    } else if (!*seat) {
        *seat = m->n_texts < N_TEXTS ? admit(m) : NULL;
    } else if (choice == 1) {
        cache_secure(&m->cache, &(*seat)->lease, (*seat)->lease.n_tokens);
    } else if (choice == 2 || (*seat)->lease.n_tokens == (*seat)->length) {
        release(m, *seat);
        *seat = NULL;
    } else {
        compute(m, *seat);
    }

    const struct lease *leases[N_SEATS];
    int n_leases = 0;
    for (int i = 0; i < N_SEATS; i++) {
        if (m->seats[i]) {
            check_holdings(m, m->seats[i]);
            leases[n_leases++] = &m->seats[i]->lease;
        }
    }
    audit_cache(&m->cache, leases, n_leases);
    return n_leases || m->n_texts < N_TEXTS;
}

static void check_random_leases(bool is_roomy)
{
    int n_hits = 0;
    int n_saved = 0;
    for (struct seeds s = seeds_begin(200); seeds_next(&s);) {
        struct model *m = xcalloc(1, sizeof *m);
        struct random *r = m->random = &s.random;
        const int n_lanes = is_roomy ? 1 : 1 + random_below(r, 3);
        const int n_pages = is_roomy ? MOST_PAGES : n_lanes * (3 + random_below(r, 18 / n_lanes));
        const int n_slots = is_roomy ? MOST_SLOTS : 1 + random_below(r, 10);
        cache_init(&m->cache, n_pages, n_lanes, random_below(r, 3) ? n_slots : 0);
        m->cache.save = check_saved;
        m->cache.save_context = m;
        m->is_roomy = is_roomy;
        for (int n_operations = 0; operate(m); n_operations++)
            assert_true(n_operations < 100000);
        n_hits += m->n_hits;
        n_saved += m->n_saved;
        cache_free(&m->cache);
        free(m);
    }
    assert_true(n_hits > 500 && n_saved > 500);
}

static void with_room_a_hit_is_the_longest_that_there_could_be(void **state)
{
    (void)state;
    check_random_leases(true);
}

static void without_room_whatever_is_found_or_saved_is_right(void **state)
{
    (void)state;
    check_random_leases(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SEEDED(with_room_a_hit_is_the_longest_that_there_could_be),
        SEEDED(without_room_whatever_is_found_or_saved_is_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
