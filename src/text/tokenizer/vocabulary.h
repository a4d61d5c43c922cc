/* The tokens of a tokenizer: their bytes by id, and their ids by bytes. Starts as `{0}`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

enum { MAX_TOKEN_ID = (1 << 22) - 1 }; /* some sixteen times the largest published vocabulary */

enum token_kind {
    TOKEN_UNUSED,   /* a gap in the ids */
    TOKEN_ORDINARY, /* merging can produce it */
    TOKEN_ADDED,    /* text, but merging cannot produce it */
    TOKEN_CONTROL,  /* structure, not text */
};

struct token {
    uint32_t offset, length; /* in the vocabulary's bytes */
    enum token_kind kind;
};

struct vocabulary {
    struct buffer bytes;
    struct token *tokens;
    size_t count, capacity;
    int32_t *slots; /* a hash table of ordinary ids, with -1 in its gaps */
    size_t n_slots;
};

void vocabulary_set(struct vocabulary *v, int32_t id, const char *bytes, size_t length, enum token_kind kind);
void vocabulary_free(struct vocabulary *v);

/* Makes vocabulary_find work. Call it once, after setting the ordinary tokens. */
void vocabulary_index(struct vocabulary *v);

/* The id of the ordinary token with these bytes, or -1. */
int32_t vocabulary_find(const struct vocabulary *v, const char *bytes, size_t length);

/* Takes any id. */
enum token_kind vocabulary_kind(const struct vocabulary *v, int32_t id);

/* For the open-addressed tables here: a power of two that leaves half of them empty, and where a
 * search for `key` starts. */
size_t table_size_for(size_t n_entries);

static inline size_t table_slot(uint64_t key, size_t n_slots)
{
    return (size_t)(key * 0x9E3779B97F4A7C15 >> 32) & (n_slots - 1);
}
