#include "engine/vision/gallery.h"

#include "base/alloc.h"
#include "engine/policy.h"

static void move_pages(struct id_list *to, struct id_list *from, size_t count)
{
    while (count--)
        id_list_add(to, from->ids[--from->count]);
}

/* The lowest come out first, and then the most recently used, so that few are ever touched. */
static void list_pages(struct id_list *list, int count)
{
    while (count--)
        id_list_add(list, count);
}

struct gallery *gallery_new(const struct budget *budget, struct loader *loader)
{
    struct gallery *g = xmalloc(sizeof *g);
    *g = (struct gallery){.loader = loader, .n_feature_pages = budget->n_feature_pages};
    TAILQ_INIT(&g->held);
    TAILQ_INIT(&g->idle);
    list_pages(&g->free_feature_pages, budget->n_feature_pages);
    list_pages(&g->free_patch_pages, budget->n_patch_pages);
    return g;
}

static void let_go_of_source(struct encoding *e)
{
    if (e->load.source && e->load.ok)
        e->load.source->unload(e->load.source);
    picture_source_release(e->load.source);
    e->load.source = NULL;
}

static void stop_work(struct gallery *g, struct encoding *e)
{
    let_go_of_source(e);
    move_pages(&g->free_patch_pages, &e->patch_pages, e->patch_pages.count);
    id_list_free(&e->patch_pages);
}

static void evict(struct gallery *g, struct encoding *e)
{
    TAILQ_REMOVE(&g->idle, e, link);
    stop_work(g, e);
    move_pages(&g->free_feature_pages, &e->feature_pages, e->feature_pages.count);
    id_list_free(&e->feature_pages);
    free(e);
}

void gallery_free(struct gallery *g)
{
    if (!g)
        return;
    assert(TAILQ_EMPTY(&g->held));
    for (struct encoding *e = TAILQ_FIRST(&g->idle), *next; e; e = next) {
        next = TAILQ_NEXT(e, link);
        evict(g, e);
    }
    id_list_free(&g->free_feature_pages);
    id_list_free(&g->free_patch_pages);
    free(g);
}

/* Evicts idle entries, the oldest first, until one of the two free lists is long enough. */
static bool make_room(struct gallery *g, const struct id_list *free_pages, size_t count)
{
    for (struct encoding *e = TAILQ_FIRST(&g->idle), *next; e && free_pages->count < count; e = next) {
        next = TAILQ_NEXT(e, link);
        if (e->state != ENCODING_LOADING && (free_pages == &g->free_feature_pages || e->patch_pages.count))
            evict(g, e);
    }
    return free_pages->count >= count;
}

static struct encoding *find(const struct gallery *g, const struct cache_key *key)
{
    struct encoding *lists[] = {TAILQ_FIRST(&g->held), TAILQ_FIRST(&g->idle)};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (struct encoding *e = lists[i]; e; e = TAILQ_NEXT(e, link))
            if (e->state != ENCODING_FAILED && !e->load.is_abandoned && key_equals(&e->key, key))
                return e;
    return NULL;
}

struct encoding *gallery_hold(struct gallery *g, const struct cache_key *tenant,
                              const struct picture *picture)
{
    const struct cache_key key = key_extend(tenant, picture->key, sizeof picture->key);
    const int n_pages = CEIL_DIV(picture->n_tokens, PAGE_TOKENS);
    struct encoding *e = find(g, &key);
    if (e && e->n_holders++)
        return e;
    if (e) {
        TAILQ_REMOVE(&g->idle, e, link);
    } else if (n_pages <= g->n_feature_pages - g->n_held_feature_pages &&
               make_room(g, &g->free_feature_pages, (size_t)n_pages)) {
        e = xmalloc(sizeof *e);
        *e = (struct encoding){.key = key,
                               .n_holders = 1,
                               .patch_rows = picture->patch_rows,
                               .patch_columns = picture->patch_columns,
                               .view = picture->view,
                               .load.source = picture->source};
        picture->source->n_owners++;
        move_pages(&e->feature_pages, &g->free_feature_pages, (size_t)n_pages);
    } else {
        return NULL;
    }
    g->n_held_feature_pages += n_pages;
    TAILQ_INSERT_TAIL(&g->held, e, link);
    return e;
}

void gallery_release(struct gallery *g, struct encoding *e)
{
    if (--e->n_holders)
        return;
    g->n_held_feature_pages -= (int)e->feature_pages.count;
    TAILQ_REMOVE(&g->held, e, link);
    TAILQ_INSERT_TAIL(&g->idle, e, link);
    /* Until its pixels have been used there is nothing worth keeping, and they take memory. */
    if (e->state == ENCODING_LOADING ? loader_withdraw(g->loader, &e->load)
                                     : e->stage == 0 || e->state == ENCODING_FAILED)
        evict(g, e);
}

static bool take_in_loads(struct gallery *g)
{
    bool any = false;
    for (struct encoding *e = TAILQ_FIRST(&g->idle), *next; e; e = next) {
        next = TAILQ_NEXT(e, link);
        if (e->state == ENCODING_LOADING && loader_is_done(g->loader, &e->load)) {
            evict(g, e);
            any = true;
        }
    }
    for (struct encoding *e = TAILQ_FIRST(&g->held); e; e = TAILQ_NEXT(e, link)) {
        if (e->state == ENCODING_LOADING && loader_is_done(g->loader, &e->load)) {
            e->state = e->load.ok ? ENCODING_RUNNING : ENCODING_FAILED;
            if (!e->load.ok)
                stop_work(g, e);
            any = true;
        }
    }
    return any;
}

bool gallery_tend(struct gallery *g)
{
    const bool any = take_in_loads(g);
    struct encoding *too_large = NULL;
    for (struct encoding *e = TAILQ_FIRST(&g->held); e; e = TAILQ_NEXT(e, link)) {
        if (e->state != ENCODING_QUEUED)
            continue;
        if (too_large && too_large->n_overtaken >= MAX_OVERTAKINGS)
            break;
        const size_t n_pages = (size_t)CEIL_DIV(encoding_patches(e), PAGE_TOKENS);
        if (!make_room(g, &g->free_patch_pages, n_pages)) {
            too_large = too_large ? too_large : e;
            continue;
        }
        move_pages(&e->patch_pages, &g->free_patch_pages, n_pages);
        e->state = ENCODING_LOADING;
        loader_add(g->loader, &e->load);
        if (too_large)
            too_large->n_overtaken++;
    }
    return any;
}

void gallery_end_stage(struct gallery *g, struct encoding *e, bool is_last)
{
    e->stage++;
    e->n_done = 0;
    let_go_of_source(e);
    if (is_last) {
        stop_work(g, e);
        e->state = ENCODING_READY;
    }
}

void gallery_fail(struct gallery *g, struct encoding *e, const struct error *failure)
{
    stop_work(g, e);
    e->load.failure = *failure;
    e->state = ENCODING_FAILED;
}
