/* Added tokens: spellings that are found whole, before the text around them is split into words. The
 * leftmost wins, and then the longest. A set starts as `{0}`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "text/tokenizer/unicode.h"

struct added_token {
    int32_t id;
    bool control;
    bool single_word;    /* only where no word character touches it */
    bool lstrip, rstrip; /* swallows the white space on that side */
};

struct added_set {
    struct added_node *nodes; /* a trie; node 0 is unused, so that 0 means none */
    size_t count, capacity;
    uint32_t roots[256];
};

void added_set_add(struct added_set *set, const char *spelling, size_t length, struct added_token token);
void added_set_free(struct added_set *set);

/* A walk over one text; the other members start as 0. */
struct added_search {
    const struct added_set *set;
    struct marked_text source;
    bool with_control; /* even so, a control token must have no foreign byte */
    size_t at;         /* where the search goes on */
    size_t used;       /* where the last token ends, with the space that it swallowed */
};

/* Returns the id of the next token, or -1 when there are no more. Either way, `before` is the text
 * between the previous token and that point. */
int32_t added_next(struct added_search *search, struct marked_text *before);
