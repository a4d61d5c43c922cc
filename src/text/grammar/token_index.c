#include "text/grammar/token_index.h"

#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"

enum { MAX_TOKEN_BYTES = 1024 }; /* a longer token is never allowed */

struct spelling {
    const char *bytes;
    size_t length;
    int32_t id;
};

static void mask_add(uint64_t *mask, int32_t id)
{
    mask[id / 64] |= (uint64_t)1 << id % 64;
}

static int compare_spellings(const void *left, const void *right)
{
    const struct spelling *a = left, *b = right;
    const int order = memcmp(a->bytes, b->bytes, MIN(a->length, b->length));
    return order ? order : (int)a->length - (int)b->length;
}

static void build_tree(struct token_tree *tree, struct spelling *tokens, size_t n_tokens)
{
    qsort(tokens, n_tokens, sizeof *tokens, compare_spellings);
    size_t path[MAX_TOKEN_BYTES], depth = 0; /* the nodes of the previous token */
    for (size_t i = 0; i <= n_tokens; i++) {
        const struct spelling token = i < n_tokens ? tokens[i] : (struct spelling){0};
        size_t n_shared = 0;
        while (n_shared < depth && n_shared + 1 < token.length &&
               tokens[i - 1].bytes[n_shared] == token.bytes[n_shared])
            n_shared++;
        while (depth > n_shared)
            tree->nodes[path[--depth]].after = (int32_t)tree->count;
        for (; depth < token.length; depth++) {
            tree->nodes = xgrow(tree->nodes, &tree->capacity, tree->count + 1, sizeof *tree->nodes);
            path[depth] = tree->count;
            tree->nodes[tree->count++] = (struct token_node){.id = depth + 1 == token.length ? token.id : -1,
                                                             .depth = (uint16_t)depth,
                                                             .byte = (uint8_t)token.bytes[depth]};
        }
    }
}

/* The characters of a plain token, or 0 for any other. */
static size_t count_plain(struct spelling token)
{
    size_t n = 0;
    for (size_t at = 0; at < token.length; n++)
        if (!is_plain(utf8_next(token.bytes, token.length, &at)))
            return 0;
    return n <= MAX_PLAIN_CHARACTERS ? n : 0;
}

bool token_index_is_end(const struct token_index *index, int32_t id)
{
    for (size_t i = 0; i < index->end_ids.count; i++)
        if (index->end_ids.ids[i] == id)
            return true;
    return false;
}

static void sort_tokens(struct token_index *index)
{
    /* Plain tokens fill the array from its start, and the others from its end. */
    struct spelling *tokens = xcalloc((size_t)index->vocab_size, sizeof *tokens);
    size_t n_plain = 0, others = (size_t)index->vocab_size;
    for (int32_t id = 0; id < index->vocab_size; id++) {
        struct spelling token = {.id = id};
        token.bytes = tokenizer_bytes(index->tokenizer, id, &token.length);
        if (token.length == 0 || token.length > MAX_TOKEN_BYTES || token_index_is_end(index, id))
            continue;
        if (tokenizer_is_control(index->tokenizer, id)) {
            id_list_add(&index->controls, id);
            continue;
        }
        if (token.length == 1)
            index->byte_ids[(uint8_t)token.bytes[0]] = id;
        index->max_token_bytes = MAX(index->max_token_bytes, (int)token.length);
        const size_t n_characters = count_plain(token);
        tokens[n_characters ? n_plain++ : --others] = token;
        for (size_t n = n_characters; n > 0 && n <= MAX_PLAIN_CHARACTERS; n++)
            mask_add(index->plain_masks + n * index->n_words, id);
    }
    build_tree(&index->plain, tokens, n_plain);
    build_tree(&index->others, tokens + others, (size_t)index->vocab_size - others);
    free(tokens);
}

struct token_index *token_index_new(const struct tokenizer *t, const struct id_list *end_ids, int vocab_size)
{
    struct token_index *index = xmalloc(sizeof *index);
    *index = (struct token_index){
        .tokenizer = t, .vocab_size = vocab_size, .n_words = CEIL_DIV((size_t)vocab_size, 64)};
    index->plain_masks = xcalloc((MAX_PLAIN_CHARACTERS + 1) * index->n_words, sizeof *index->plain_masks);
    memset(index->byte_ids, -1, sizeof index->byte_ids);
    for (size_t i = 0; i < end_ids->count; i++)
        if (end_ids->ids[i] >= 0 && end_ids->ids[i] < vocab_size)
            id_list_add(&index->end_ids, end_ids->ids[i]);
    sort_tokens(index);
    return index;
}

void token_index_free(struct token_index *index)
{
    if (!index)
        return;
    free(index->plain.nodes);
    free(index->others.nodes);
    free(index->plain_masks);
    id_list_free(&index->end_ids);
    id_list_free(&index->controls);
    free(index);
}

static void walk(const struct token_tree *tree, struct matcher *m, struct position start, uint64_t *mask)
{
    struct position path[MAX_TOKEN_BYTES + 1];
    path[0] = start;
    for (size_t i = 0; i < tree->count && start.first < start.end;) {
        const struct token_node *node = &tree->nodes[i];
        const bool fits = matcher_try(m, &path[node->depth], node->byte, &path[node->depth + 1]);
        if (fits && node->id >= 0)
            mask_add(mask, node->id);
        i = fits ? i + 1 : (size_t)node->after;
    }
}

void token_index_find(const struct token_index *index, struct matcher *m, uint64_t *mask)
{
    int room;
    const struct position particular = matcher_split_plain(m, &room);
    memcpy(mask, index->plain_masks + (size_t)MIN(room, MAX_PLAIN_CHARACTERS) * index->n_words,
           index->n_words * sizeof *mask);
    if (room < MAX_PLAIN_CHARACTERS)
        walk(&index->plain, m, particular, mask);
    walk(&index->others, m, m->now, mask);
    struct position next;
    for (size_t i = 0; i < index->controls.count; i++)
        if (matcher_try(m, &m->now, CONTROL_SYMBOLS + index->controls.ids[i], &next))
            mask_add(mask, index->controls.ids[i]);
    for (size_t i = 0; i < index->end_ids.count && m->now.is_complete; i++)
        mask_add(mask, index->end_ids.ids[i]);
}
