#include "engine/cache/blocks.h"

#include "base/alloc.h"

void blocks_init(struct block_pool *pool, int n_pages, int n_lanes)
{
    *pool = (struct block_pool){.blocks = xcalloc((size_t)n_pages, sizeof *pool->blocks),
                                .n_blocks = n_pages,
                                .lanes = xcalloc((size_t)n_lanes, sizeof *pool->lanes),
                                .n_lanes = n_lanes,
                                .buckets = xcalloc((size_t)n_pages, sizeof *pool->buckets)};
    for (int lane = 0; lane < n_lanes; lane++)
        TAILQ_INIT(&pool->lanes[lane].free);
    TAILQ_INIT(&pool->idle);
}

void blocks_free(struct block_pool *pool)
{
    free(pool->blocks);
    free(pool->lanes);
    free(pool->buckets);
}

static struct lane *lane_of(const struct block_pool *pool, const struct block *b)
{
    return &pool->lanes[page_lane(block_page(pool, b), pool->n_lanes)];
}

struct block *block_take(struct block_pool *pool, int lane)
{
    struct lane *own = &pool->lanes[lane];
    struct block *b = TAILQ_FIRST(&own->free);
    if (b)
        TAILQ_REMOVE(&own->free, b, unheld);
    else if (own->n_touched < pool->n_blocks / pool->n_lanes)
        b = &pool->blocks[own->n_touched++ * pool->n_lanes + lane];
    else
        return NULL;
    *b = (struct block){.n_holders = 1, .has_writer = true};
    own->n_held++;
    return b;
}

void block_hold(struct block_pool *pool, struct block *b)
{
    if (b->n_holders++)
        return;
    TAILQ_REMOVE(&pool->idle, b, unheld);
    lane_of(pool, b)->n_idle--;
    lane_of(pool, b)->n_held++;
}

void block_let_go(struct block_pool *pool, struct block *b)
{
    assert(b->n_holders > 0);
    if (--b->n_holders)
        return;
    struct lane *lane = lane_of(pool, b);
    lane->n_held--;
    if (b->findable) {
        TAILQ_INSERT_TAIL(&pool->idle, b, unheld);
        lane->n_idle++;
    } else {
        assert(LIST_EMPTY(&b->snapshots) && !b->awaits_saving);
        TAILQ_INSERT_HEAD(&lane->free, b, unheld);
    }
}

static struct block_list *bucket_of(const struct block_pool *pool, const struct cache_key *origin)
{
    return &pool->buckets[key_bucket(origin, (size_t)pool->n_blocks)];
}

void block_publish(struct block_pool *pool, struct block *b, const struct cache_key *origin, int position)
{
    b->origin = *origin;
    b->position = position;
    b->findable = true;
    LIST_INSERT_HEAD(bucket_of(pool, origin), b, bucket);
}

void block_withdraw(struct block_pool *pool, struct block *b)
{
    block_hold(pool, b);
    LIST_REMOVE(b, bucket);
    b->findable = false;
    block_let_go(pool, b);
}

struct block *block_next(const struct block_pool *pool, const struct cache_key *origin,
                         const struct block *after)
{
    struct block *b = after ? LIST_NEXT(after, bucket) : LIST_FIRST(bucket_of(pool, origin));
    while (b && !key_equals(&b->origin, origin))
        b = LIST_NEXT(b, bucket);
    return b;
}

int common_length(const int32_t *a, const int32_t *b, int n)
{
    int length = 0;
    while (length < n && a[length] == b[length])
        length++;
    return length;
}
