/* Names for prefixes. A key is a SHA-256 over all that a prefix's cached values depend on:
 *
 *     root = H(fingerprint of the model, salt)        key of a block = H(key before it, its tokens)
 *
 * So equal keys mean equal values, in memory and on disk, and no client can make two prefixes collide. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cache_key {
    uint8_t bytes[32];
};

struct cache_key key_extend(const struct cache_key *before, const void *bytes, size_t length);

static inline struct cache_key key_of_tokens(const struct cache_key *before, const int32_t *ids, int n)
{
    return key_extend(before, ids, (size_t)n * sizeof *ids);
}

static inline bool key_equals(const struct cache_key *a, const struct cache_key *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static inline size_t key_bucket(const struct cache_key *key, size_t n_buckets)
{
    size_t word;
    memcpy(&word, key->bytes, sizeof word);
    return word % n_buckets;
}
