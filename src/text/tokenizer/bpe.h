/* Byte-pair encoding of one word: start from its bytes, and keep joining the neighbours of lowest rank,
 * leftmost first. The two file formats differ only in where a pair's rank comes from:
 *
 *     tiktoken.model    the id of the token that the pair spells
 *     tokenizer.json    the pair's place in a list of merges
 *
 * Merging never produces a control token. A word of n bytes takes O(n log n). */
#pragma once

#include "text/tokenizer/vocabulary.h"

struct merge {
    int32_t left, right, result;
    uint32_t rank;
};

struct bpe {
    struct vocabulary vocabulary;
    int32_t byte_ids[256]; /* -1 for a byte that the vocabulary lacks */
    struct merge *merges;  /* a hash table, with `left` -1 in its gaps; NULL if ids are ranks */
    size_t n_merge_slots;
    bool whole_words;   /* a word that is a token needs no merging */
    int32_t unknown_id; /* stands for a missing byte; with -1, such bytes are dropped */
    bool fuse_unknown;  /* one unknown_id stands for a whole run */
};

/* Call once the ordinary tokens are set. */
void bpe_index(struct bpe *bpe);
void bpe_set_merges(struct bpe *bpe, const struct merge *merges, size_t count);
void bpe_free(struct bpe *bpe);

/* Working memory that one thread keeps from word to word. Starts as `{0}`. */
struct bpe_scratch {
    struct bpe_part *parts;
    uint64_t *heap;
    size_t parts_capacity, heap_capacity, heap_count;
};

void bpe_scratch_free(struct bpe_scratch *scratch);

/* `length` is below 2^31. */
void bpe_encode(const struct bpe *bpe, const char *word, size_t length, struct bpe_scratch *scratch,
                struct id_list *out);
