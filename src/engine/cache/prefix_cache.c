#include "engine/cache/prefix_cache.h"

#include "base/alloc.h"

void cache_init(struct prefix_cache *c, int n_pages, int n_lanes, int n_slots)
{
    *c = (struct prefix_cache){.slots = {xcalloc((size_t)n_slots, sizeof *c->slots.slots), n_slots}};
    blocks_init(&c->pages, n_pages, n_lanes);
    TAILQ_INIT(&c->saving);
}

void cache_free(struct prefix_cache *c)
{
    blocks_free(&c->pages);
    free(c->slots.slots);
}

static struct block *block_at(const struct prefix_cache *c, const struct lease *lease, int index)
{
    return &c->pages.blocks[lease->pages.ids[index]];
}

static const struct cache_key *origin_at(const struct prefix_cache *c, const struct lease *lease, int index)
{
    return index ? &block_at(c, lease, index - 1)->key : &lease->root;
}

const struct cache_key *cache_next_origin(const struct prefix_cache *c, const struct lease *lease)
{
    return origin_at(c, lease, lease->n_tokens / PAGE_TOKENS);
}

/* Saving and evicting. */

static void save_block(struct prefix_cache *c, struct block *b)
{
    if (!b->awaits_saving)
        return;
    TAILQ_REMOVE(&c->saving, b, saving);
    b->awaits_saving = false;
    c->save(c->save_context, (struct cache_item){b, block_page(&c->pages, b), NO_SLOT, b->n_tokens});
}

static void save_snapshot(struct prefix_cache *c, struct snapshot *s)
{
    if (s->saving != AWAITS_SAVING)
        return;
    s->saving = SAVED;
    c->save(c->save_context,
            (struct cache_item){s->block, block_page(&c->pages, s->block), snapshot_slot(&c->slots, s),
                                s->length - s->block->position});
}

bool cache_save_next(struct prefix_cache *c, bool states_too)
{
    if (!TAILQ_EMPTY(&c->saving)) {
        save_block(c, TAILQ_FIRST(&c->saving));
        return true;
    }
    for (int i = 0; states_too && i < c->slots.n_slots; i++) {
        if (c->slots.slots[i].saving == AWAITS_SAVING) {
            save_snapshot(c, &c->slots.slots[i]);
            return true;
        }
    }
    return false;
}

static void mark_for_saving(struct prefix_cache *c, struct block *b)
{
    /* A state takes its part-filled page with it. */
    if (!b->awaits_saving && (b->n_tokens == PAGE_TOKENS || !cache_has_state(c))) {
        b->awaits_saving = true;
        TAILQ_INSERT_TAIL(&c->saving, b, saving);
    }
    for (struct snapshot *s = LIST_FIRST(&b->snapshots); s; s = LIST_NEXT(s, in_block))
        if (s->saving == NOT_SAVED && s->reason > SNAPSHOT_INTERVAL)
            s->saving = AWAITS_SAVING;
}

static void forget_block(struct prefix_cache *c, struct block *b)
{
    while (!LIST_EMPTY(&b->snapshots))
        snapshot_drop(&c->slots, LIST_FIRST(&b->snapshots));
    if (b->awaits_saving)
        TAILQ_REMOVE(&c->saving, b, saving);
    b->awaits_saving = false;
    block_withdraw(&c->pages, b);
}

/* A lease lets go of its blocks from the last to the first, so the oldest idle block has none after it. */
static void evict_block(struct prefix_cache *c)
{
    struct block *b = TAILQ_FIRST(&c->pages.idle);
    save_block(c, b);
    for (struct snapshot *s = LIST_FIRST(&b->snapshots); s; s = LIST_NEXT(s, in_block))
        save_snapshot(c, s);
    forget_block(c, b);
}

/* Finding. */

/* The best of the blocks that continue one prefix. */
struct continuation {
    struct block *whole;  /* agrees in all its PAGE_TOKENS */
    struct block *usable; /* lets the computing start latest, at `n_usable` */
    struct snapshot *snapshot;
    int n_known, n_usable; /* counted from the start of the sequence */
};

static struct continuation find_continuation(const struct prefix_cache *c, const struct cache_key *origin,
                                             const int32_t *ids, int position, int n)
{
    struct continuation best = {.n_known = position};
    for (struct block *b = NULL; (b = block_next(&c->pages, origin, b));) {
        const int known = position + common_length(b->tokens, ids + position, MIN(b->n_tokens, n - position));
        struct snapshot *s = snapshot_within(b, known);
        const int usable = s ? s->length : cache_has_state(c) ? 0 : known;
        best.n_known = MAX(best.n_known, known);
        if (known == position + PAGE_TOKENS)
            best.whole = b;
        if (usable > MAX(position, best.n_usable)) {
            best.usable = b;
            best.snapshot = s;
            best.n_usable = usable;
        }
    }
    return best;
}

/* Lists the whole pages that agree, without holding them, and returns the latest place to start from. */
static struct continuation follow(const struct prefix_cache *c, struct lease *lease, const int32_t *ids,
                                  int n)
{
    struct continuation latest = {0};
    for (int index = 0;; index++) {
        const struct continuation next =
            find_continuation(c, origin_at(c, lease, index), ids, index * PAGE_TOKENS, n);
        if (next.usable)
            latest = next;
        latest.n_known = next.n_known;
        if (!next.whole)
            return latest;
        id_list_add(&lease->pages, block_page(&c->pages, next.whole));
    }
}

static void hold_pages(struct prefix_cache *c, struct lease *lease, int n_tokens)
{
    lease->n_tokens = lease->n_found = n_tokens;
    lease->pages.count = (size_t)n_tokens / PAGE_TOKENS;
    for (int i = 0; i < (int)lease->pages.count; i++)
        block_hold(&c->pages, block_at(c, lease, i));
}

int cache_find(struct prefix_cache *c, struct lease *lease, const struct cache_key *root, const int32_t *ids,
               int n)
{
    *lease = (struct lease){.root = *root};
    const struct continuation found = follow(c, lease, ids, n);
    hold_pages(c, lease, found.n_usable);
    if ((lease->source = found.snapshot))
        lease->source->n_readers++;
    const int n_rows = found.n_usable % PAGE_TOKENS;
    if (found.usable && n_rows) {
        struct block *last = found.usable;
        block_hold(&c->pages, last);
        if (last->n_tokens == n_rows && !last->has_writer) {
            last->has_writer = true;
            id_list_add(&lease->pages, block_page(&c->pages, last));
        } else {
            lease->shared = last;
        }
    }
    return found.n_known;
}

int cache_usable_length(const struct prefix_cache *c, const struct cache_key *root, const int32_t *ids, int n)
{
    struct lease trial = {.root = *root};
    const int length = follow(c, &trial, ids, n).n_usable;
    id_list_free(&trial.pages);
    return length;
}

void cache_find_pages(struct prefix_cache *c, struct lease *lease, const struct cache_key *root,
                      const int32_t *ids, int n)
{
    *lease = (struct lease){.root = *root};
    follow(c, lease, ids, n);
    hold_pages(c, lease, (int)lease->pages.count * PAGE_TOKENS);
}

void cache_admit(struct prefix_cache *c, const struct lease *lease)
{
    c->slots.clock++;
    if (lease->source) {
        lease->source->n_hits = MIN(lease->source->n_hits + 1, INT16_MAX);
        lease->source->used_at = c->slots.clock;
    }
}

/* Growing. */

int cache_pages_left(const struct prefix_cache *c, const struct lease *lease, int n_tokens)
{
    const int n_lanes = c->pages.n_lanes;
    const int n_held = (int)lease->pages.count;
    const int n_wanted = MAX(n_held, CEIL_DIV(n_tokens, PAGE_TOKENS));
    int least = INT32_MAX;
    for (int lane = 0; lane < n_lanes; lane++) {
        const int n_lacking = CEIL_DIV(n_wanted - lane, n_lanes) - CEIL_DIV(n_held - lane, n_lanes);
        least = MIN(least, c->pages.n_blocks / n_lanes - c->pages.lanes[lane].n_held - n_lacking);
    }
    return least;
}

void cache_reserve(struct prefix_cache *c, struct lease *lease, int n_tokens)
{
    assert(cache_pages_left(c, lease, n_tokens) >= 0);
    while ((int)lease->pages.count < CEIL_DIV(n_tokens, PAGE_TOKENS)) {
        const struct block *b = block_take(&c->pages, (int)lease->pages.count % c->pages.n_lanes);
        if (b)
            id_list_add(&lease->pages, block_page(&c->pages, b));
        else
            evict_block(c);
    }
}

static void stop_reading(struct lease *lease)
{
    if (lease->source)
        snapshot_stop_reading(lease->source);
    lease->source = NULL;
}

static struct snapshot *take_slot(struct prefix_cache *c, struct lease *lease)
{
    struct snapshot *s = slot_choose(&c->slots, lease->source);
    if (!s)
        return NULL;
    if (s->block) {
        save_snapshot(c, s);
        snapshot_drop(&c->slots, s);
    }
    if (s == lease->source)
        stop_reading(lease);
    *s = (struct snapshot){.use = SLOT_OWNED};
    return s;
}

bool cache_take_slot(struct prefix_cache *c, struct lease *lease)
{
    if (!lease->own && cache_has_state(c))
        lease->own = take_slot(c, lease);
    return lease->own || !cache_has_state(c);
}

struct snapshot *cache_take_further_slot(struct prefix_cache *c)
{
    return take_slot(c, &(struct lease){0});
}

void cache_move_on(struct lease *lease, struct snapshot *slot)
{
    if (lease->own)
        lease->own->use = SLOT_FREE;
    lease->own = slot;
}

bool cache_begin_trial(struct prefix_cache *c, struct lease *lease)
{
    if (lease->source || !cache_has_state(c))
        return true;
    lease->trial = take_slot(c, lease);
    return lease->trial != NULL;
}

void cache_end_trial(struct lease *lease, bool keeps_state)
{
    if (!lease->trial)
        return;
    (keeps_state ? lease->own : lease->trial)->use = SLOT_FREE;
    if (keeps_state)
        lease->own = lease->trial;
    lease->trial = NULL;
}

static void stop_sharing(struct prefix_cache *c, struct lease *lease)
{
    if (lease->shared)
        block_let_go(&c->pages, lease->shared);
    lease->shared = NULL;
}

/* Ends the writing of a block. If another already has all its tokens, the lease moves to that one. */
static void close_block(struct prefix_cache *c, struct lease *lease, int index)
{
    struct block *b = block_at(c, lease, index);
    b->has_writer = false;
    for (struct block *twin = NULL; b->findable && (twin = block_next(&c->pages, &b->origin, twin));) {
        if (twin == b || common_length(twin->tokens, b->tokens, twin->n_tokens) < b->n_tokens)
            continue;
        while (!LIST_EMPTY(&b->snapshots))
            snapshot_attach(LIST_FIRST(&b->snapshots), twin);
        block_hold(&c->pages, twin);
        lease->pages.ids[index] = block_page(&c->pages, twin);
        forget_block(c, b);
        block_let_go(&c->pages, b);
        return;
    }
}

void cache_commit(struct prefix_cache *c, struct lease *lease, const int32_t *ids, int n_tokens)
{
    stop_reading(lease);
    stop_sharing(c, lease);
    for (int index = lease->n_tokens / PAGE_TOKENS; index < CEIL_DIV(n_tokens, PAGE_TOKENS); index++) {
        struct block *b = block_at(c, lease, index);
        const int position = index * PAGE_TOKENS;
        if (b->n_tokens == 0)
            block_publish(&c->pages, b, origin_at(c, lease, index), position);
        b->n_tokens = MIN(PAGE_TOKENS, n_tokens - position);
        memcpy(b->tokens, ids + position, (size_t)b->n_tokens * sizeof *ids);
        if (b->n_tokens == PAGE_TOKENS) {
            b->key = key_of_tokens(&b->origin, b->tokens, PAGE_TOKENS);
            close_block(c, lease, index);
        }
    }
    lease->n_tokens = n_tokens;
}

/* The latest snapshot of a prefix of the lease's tokens, in its own blocks or their siblings. */
static struct snapshot *latest_snapshot(const struct prefix_cache *c, const struct lease *lease)
{
    struct snapshot *latest = NULL;
    for (int index = CEIL_DIV(lease->n_tokens, PAGE_TOKENS); !latest && index-- > 0;) {
        const struct block *own = block_at(c, lease, index);
        for (const struct block *b = NULL; (b = block_next(&c->pages, &own->origin, b));) {
            const int n = common_length(b->tokens, own->tokens, MIN(b->n_tokens, own->n_tokens));
            struct snapshot *s = snapshot_within(b, b->position + n);
            if (s && (!latest || s->length > latest->length))
                latest = s;
        }
    }
    return latest;
}

void cache_snapshot(struct prefix_cache *c, struct lease *lease, enum snapshot_reason reason)
{
    if (!cache_has_state(c) || lease->n_tokens == 0)
        return;
    struct snapshot *s = lease->source;
    if (!s) {
        struct block *b = block_at(c, lease, (lease->n_tokens - 1) / PAGE_TOKENS);
        if (lease->shared || !b->findable)
            return;
        s = latest_snapshot(c, lease);
        if (!s || s->length < lease->n_tokens) {
            *lease->own = (struct snapshot){
                .use = SLOT_SNAPSHOT, .n_readers = 1, .length = lease->n_tokens, .previous = s};
            s = lease->source = lease->own;
            lease->own = NULL;
            snapshot_attach(s, b);
        }
    }
    s->reason = MAX(s->reason, reason);
    s->used_at = c->slots.clock;
    if (reason == SNAPSHOT_PROMPT_END)
        snapshot_supersede_earlier(&c->slots, s);
}

void cache_secure(struct prefix_cache *c, struct lease *lease, int n_tokens)
{
    struct snapshot *latest = NULL;
    for (int index = lease->n_secured / PAGE_TOKENS; c->save && index < CEIL_DIV(n_tokens, PAGE_TOKENS);
         index++) {
        struct block *b = block_at(c, lease, index);
        struct snapshot *s = snapshot_within(b, n_tokens);
        latest = s ? s : latest;
        if (b->findable && b->position + PAGE_TOKENS <= n_tokens)
            mark_for_saving(c, b);
    }
    if (latest && latest->saving == NOT_SAVED)
        latest->saving = AWAITS_SAVING;
    lease->n_secured = n_tokens;
}

void cache_release(struct prefix_cache *c, struct lease *lease, enum release how)
{
    const int n_pages = (int)lease->pages.count;
    const int last = lease->n_tokens / PAGE_TOKENS;
    if (last < n_pages && how != RELEASE_DISCARD)
        close_block(c, lease, last);
    for (int index = 0; index < n_pages; index++) {
        struct block *b = block_at(c, lease, index);
        if (b->findable && how == RELEASE_DISCARD && index >= lease->n_found / PAGE_TOKENS)
            forget_block(c, b);
        else if (b->findable && how == RELEASE_KEEP && c->save)
            mark_for_saving(c, b);
    }
    stop_reading(lease);
    stop_sharing(c, lease);
    if (lease->own)
        lease->own->use = SLOT_FREE;
    for (int index = n_pages; index-- > 0;)
        block_let_go(&c->pages, block_at(c, lease, index));
    id_list_free(&lease->pages);
    *lease = (struct lease){0};
}
