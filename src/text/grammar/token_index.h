/* Finds the tokens that may come next, by walking a tree of their bytes beside a matcher: one refused byte
 * rules out a whole branch.
 *
 * Inside a string hardly a branch is refused, so the tokens are in two trees. *Plain* tokens are a few whole,
 * plain characters (strings.h), and where any such text fits they are allowed from a ready mask, without a
 * walk. They are about nineteen in twenty. */
#pragma once

#include <stdint.h>

#include "text/constraint.h"
#include "text/grammar/matcher.h"

enum { MAX_PLAIN_CHARACTERS = 32 };

/* Nodes lie in the order of a depth-first walk. Tokens with the same bytes have a node each. */
struct token_tree {
    struct token_node {
        int32_t id;    /* of the token that ends here, or -1 */
        int32_t after; /* the first node that is not below this one */
        uint16_t depth;
        uint8_t byte;
    } * nodes;
    size_t count, capacity;
};

struct token_index {
    const struct tokenizer *tokenizer;
    int vocab_size;
    size_t n_words; /* of a mask, which has a bit for each id */
    int max_token_bytes;
    struct token_tree plain, others;
    uint64_t *plain_masks; /* [n] has the plain tokens of up to n characters */
    struct id_list end_ids, controls;
    int32_t byte_ids[256]; /* a token that is just this byte, or -1 */
};

bool token_index_is_end(const struct token_index *index, int32_t id);

/* Overwrites `mask` with the tokens that may follow the matcher's position. */
void token_index_find(const struct token_index *index, struct matcher *m, uint64_t *mask);
