#include "text/tokenizer/added.h"

#include "base/alloc.h"
#include "base/utf8.h"

struct added_node {
    uint32_t child, sibling;
    char byte;
    struct added_token token; /* whose spelling ends here, unless its id is -1 */
};

/* `parent` 0 stands for the top of the trie. */
static uint32_t find_child(const struct added_set *set, uint32_t parent, char byte)
{
    uint32_t node = parent ? set->nodes[parent].child : set->roots[(uint8_t)byte];
    while (node && set->nodes[node].byte != byte)
        node = set->nodes[node].sibling;
    return node;
}

static uint32_t add_child(struct added_set *set, uint32_t parent, char byte)
{
    const uint32_t node = (uint32_t)++set->count;
    set->nodes = xgrow(set->nodes, &set->capacity, set->count + 1, sizeof *set->nodes);
    uint32_t *first = parent ? &set->nodes[parent].child : &set->roots[(uint8_t)byte];
    set->nodes[node] = (struct added_node){.sibling = *first, .byte = byte, .token.id = -1};
    *first = node;
    return node;
}

void added_set_add(struct added_set *set, const char *spelling, size_t length, struct added_token token)
{
    uint32_t node = 0;
    for (size_t i = 0; i < length; i++) {
        const uint32_t child = find_child(set, node, spelling[i]);
        node = child ? child : add_child(set, node, spelling[i]);
    }
    if (node)
        set->nodes[node].token = token;
}

void added_set_free(struct added_set *set)
{
    free(set->nodes);
}

/* The longest token that may begin at `start`, with its end. */
static const struct added_token *longest_at(const struct added_search *s, size_t start, size_t *end)
{
    const struct added_token *longest = NULL;
    bool control_allowed = s->with_control;
    uint32_t node = 0;
    for (size_t at = start; at < s->source.length; at++) {
        node = find_child(s->set, node, s->source.text[at]);
        if (!node)
            break;
        if (s->source.foreign && s->source.foreign[at])
            control_allowed = false;
        const struct added_token *token = &s->set->nodes[node].token;
        if (token->id >= 0 && (control_allowed || !token->control)) {
            longest = token;
            *end = at + 1;
        }
    }
    return longest;
}

/* Reads the code point that ends at *at, and moves *at to its start. */
static int32_t read_backwards(const char *text, size_t *at)
{
    const size_t end = *at;
    do
        --*at;
    while ((text[*at] & 0xC0) == 0x80);
    return utf8_next(text, end, &(size_t){*at});
}

static bool touches_word(struct marked_text source, size_t start, size_t end)
{
    return (start > 0 && unicode_is_word(read_backwards(source.text, &start))) ||
           (end < source.length && unicode_is_word(utf8_next(source.text, source.length, &end)));
}

static size_t start_of_spaces(const char *text, size_t limit, size_t start)
{
    for (size_t at = start; at > limit && unicode_is_space(read_backwards(text, &at));)
        start = at;
    return start;
}

static size_t end_of_spaces(const char *text, size_t limit, size_t end)
{
    for (size_t at = end; at < limit && unicode_is_space(utf8_next(text, limit, &at));)
        end = at;
    return end;
}

int32_t added_next(struct added_search *search, struct marked_text *before)
{
    const struct marked_text source = search->source;
    while (search->set->count > 0 && search->at < source.length) {
        size_t start = search->at++;
        const struct added_token *token = longest_at(search, start, &search->at);
        if (!token || (token->single_word && touches_word(source, start, search->at)))
            continue;
        if (token->lstrip)
            start = start_of_spaces(source.text, search->used, start);
        *before = marked_slice(source, search->used, MAX(start, search->used));
        search->used = token->rstrip
                           ? end_of_spaces(source.text, source.length, MAX(search->at, search->used))
                           : search->at;
        return token->id;
    }
    *before = marked_slice(source, search->used, source.length);
    return -1;
}
