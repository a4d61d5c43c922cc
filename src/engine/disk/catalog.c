#include "engine/disk/catalog.h"

#include "base/alloc.h"

enum { RECORDS_PER_BUCKET = 4, MALLOC_OVERHEAD_BYTES = 16 };

uint64_t catalog_bytes(size_t most_records)
{
    return most_records * (sizeof(struct record) + MALLOC_OVERHEAD_BYTES + sizeof(struct catalog_bucket));
}

void catalog_init(struct catalog *c, size_t most_records)
{
    *c = (struct catalog){.n_buckets = CEIL_DIV(most_records, RECORDS_PER_BUCKET)};
    c->buckets = xcalloc(c->n_buckets, sizeof *c->buckets);
    TAILQ_INIT(&c->by_age);
}

void catalog_free(struct catalog *c)
{
    struct record *next;
    for (struct record *r = TAILQ_FIRST(&c->by_age); r; r = next) {
        next = TAILQ_NEXT(r, by_age);
        free(r);
    }
    free(c->buckets);
}

static struct catalog_bucket *bucket_of(const struct catalog *c, const struct cache_key *key)
{
    return &c->buckets[key_bucket(key, c->n_buckets)];
}

struct record *catalog_find(const struct catalog *c, const struct cache_key *key, bool has_state)
{
    struct record *r = LIST_FIRST(&bucket_of(c, key)->by_key);
    while (r && !(r->id.has_state == has_state && key_equals(&r->id.key, key)))
        r = LIST_NEXT(r, by_key);
    return r;
}

struct record *catalog_next(const struct catalog *c, const struct cache_key *origin,
                            const struct record *after)
{
    struct record *r = after ? LIST_NEXT(after, by_origin) : LIST_FIRST(&bucket_of(c, origin)->by_origin);
    while (r && !key_equals(&r->id.origin, origin))
        r = LIST_NEXT(r, by_origin);
    return r;
}

struct record *catalog_add(struct catalog *c, const struct entry_id *id, uint64_t size_bytes)
{
    struct record *r = xmalloc(sizeof *r);
    *r = (struct record){.id = *id, .size_bytes = size_bytes};
    LIST_INSERT_HEAD(&bucket_of(c, &id->origin)->by_origin, r, by_origin);
    LIST_INSERT_HEAD(&bucket_of(c, &id->key)->by_key, r, by_key);
    TAILQ_INSERT_TAIL(&c->by_age, r, by_age);
    c->count++;
    c->size_bytes += size_bytes;
    return r;
}

void catalog_touch(struct catalog *c, struct record *r)
{
    TAILQ_REMOVE(&c->by_age, r, by_age);
    TAILQ_INSERT_TAIL(&c->by_age, r, by_age);
}

static bool ends_chain(const struct catalog *c, const struct record *r)
{
    return r->id.has_state || !catalog_next(c, &r->id.key, NULL);
}

void catalog_remove(struct catalog *c, struct record *r)
{
    LIST_REMOVE(r, by_origin);
    LIST_REMOVE(r, by_key);
    TAILQ_REMOVE(&c->by_age, r, by_age);
    c->count--;
    c->size_bytes -= r->size_bytes;
    /* A page is as old as the last thing after it. */
    struct record *before = catalog_find(c, &r->id.origin, false);
    if (before && ends_chain(c, before)) {
        TAILQ_REMOVE(&c->by_age, before, by_age);
        TAILQ_INSERT_HEAD(&c->by_age, before, by_age);
    }
    free(r);
}

struct record *catalog_victim(struct catalog *c, const struct record *spared)
{
    for (size_t tries = 0; tries < c->count; tries++) {
        struct record *r = TAILQ_FIRST(&c->by_age);
        if (r != spared && ends_chain(c, r))
            return r;
        catalog_touch(c, r); /* it comes back to the front when its chain is gone */
    }
    return NULL;
}
