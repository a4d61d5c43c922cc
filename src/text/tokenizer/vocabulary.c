#include "text/tokenizer/vocabulary.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

void vocabulary_set(struct vocabulary *v, int32_t id, const char *bytes, size_t length, enum token_kind kind)
{
    assert(id >= 0 && id <= MAX_TOKEN_ID);
    v->tokens = xgrow(v->tokens, &v->capacity, (size_t)id + 1, sizeof *v->tokens);
    while (v->count <= (size_t)id)
        v->tokens[v->count++] = (struct token){.kind = TOKEN_UNUSED};
    v->tokens[id] = (struct token){(uint32_t)v->bytes.length, (uint32_t)length, kind};
    buffer_add(&v->bytes, bytes, length);
}

void vocabulary_free(struct vocabulary *v)
{
    buffer_free(&v->bytes);
    free(v->tokens);
    free(v->slots);
}

size_t table_size_for(size_t n_entries)
{
    size_t n_slots = 2;
    while (n_slots < 2 * n_entries)
        n_slots *= 2;
    return n_slots;
}

static size_t first_slot(const struct vocabulary *v, const char *bytes, size_t length)
{
    uint64_t hash = 0xCBF29CE484222325; /* FNV-1a */
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (uint8_t)bytes[i]) * 0x100000001B3;
    return table_slot(hash, v->n_slots);
}

/* The slot that holds these bytes, or the gap where they would go. */
static int32_t *find_slot(const struct vocabulary *v, const char *bytes, size_t length)
{
    size_t slot = first_slot(v, bytes, length);
    for (; v->slots[slot] >= 0; slot = (slot + 1) & (v->n_slots - 1)) {
        const struct token *token = &v->tokens[v->slots[slot]];
        if (token->length == length && memcmp(v->bytes.data + token->offset, bytes, length) == 0)
            break;
    }
    return &v->slots[slot];
}

void vocabulary_index(struct vocabulary *v)
{
    v->n_slots = table_size_for(v->count);
    v->slots = xreallocarray(NULL, v->n_slots, sizeof *v->slots);
    memset(v->slots, 0xFF, v->n_slots * sizeof *v->slots);
    for (size_t id = 0; id < v->count; id++)
        if (v->tokens[id].kind == TOKEN_ORDINARY)
            *find_slot(v, v->bytes.data + v->tokens[id].offset, v->tokens[id].length) = (int32_t)id;
}

int32_t vocabulary_find(const struct vocabulary *v, const char *bytes, size_t length)
{
    return *find_slot(v, bytes, length);
}

enum token_kind vocabulary_kind(const struct vocabulary *v, int32_t id)
{
    return id >= 0 && (size_t)id < v->count ? v->tokens[id].kind : TOKEN_UNUSED;
}
