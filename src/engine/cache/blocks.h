/* The page pool. A block is a page's record: which tokens it holds, and after which prefix.
 *
 *     free -> held (by one sequence or more) <-> idle (still findable) -> free
 *
 * Blocks with one origin are the known ways on from that prefix, so together they form a tree. Rows that
 * a block has never change, but one holder may add more. The pool deals in page numbers; the back end owns
 * the bytes. Pages lie in lanes, one for each rank of a context group. */
#pragma once

#include <sys/queue.h>

#include "backend/tensor.h"
#include "engine/cache/key.h"

struct block {
    struct cache_key origin; /* of the tokens before it */
    struct cache_key key;    /* once it is full */
    int32_t tokens[PAGE_TOKENS];
    int position, n_tokens;
    int n_holders;
    bool findable, has_writer, awaits_saving;
    LIST_HEAD(, snapshot) snapshots; /* of states after its tokens */
    LIST_ENTRY(block) bucket;
    TAILQ_ENTRY(block) unheld, saving;
};

struct block_pool {
    struct block *blocks;
    int n_blocks;
    struct lane {
        int n_held, n_idle;
        int n_touched; /* its pages from here on have never been used, and so cost no memory */
        TAILQ_HEAD(, block) free;
    } * lanes;
    int n_lanes;
    LIST_HEAD(block_list, block) * buckets;
    TAILQ_HEAD(, block) idle; /* in order of release */
};

void blocks_init(struct block_pool *pool, int n_pages, int n_lanes);
void blocks_free(struct block_pool *pool);

static inline int32_t block_page(const struct block_pool *pool, const struct block *b)
{
    return (int32_t)(b - pool->blocks);
}

/* An empty block, held once. NULL if that lane has none free. */
struct block *block_take(struct block_pool *pool, int lane);
void block_hold(struct block_pool *pool, struct block *b);

/* Once nobody holds it, it is idle if it is findable, and else free. */
void block_let_go(struct block_pool *pool, struct block *b);

void block_publish(struct block_pool *pool, struct block *b, const struct cache_key *origin, int position);
void block_withdraw(struct block_pool *pool, struct block *b);

/* The findable blocks with this origin: the first if `after` is NULL, and NULL past the last. */
struct block *block_next(const struct block_pool *pool, const struct cache_key *origin,
                         const struct block *after);

/* How many of the first `n` ids of two lists are equal. */
int common_length(const int32_t *a, const int32_t *b, int n);
