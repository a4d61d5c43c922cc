/* Cuts text into the words that are merged one by one. A splitter is a chain of steps, each of which
 * takes the pieces that the one before it gives. Starts as `{0}`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* What a pattern does with its matches. The names are those of tokenizer.json. */
enum split_behavior {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
};

struct split_pattern {
    const char *text; /* in Oniguruma's syntax, unless `literal` */
    bool literal;
    bool invert; /* what lies between matches counts as the match */
    enum split_behavior behavior;
};

struct splitter {
    struct split_step *steps;
    size_t count, capacity;
};

bool splitter_add_pattern(struct splitter *s, struct split_pattern pattern, struct error *err);
void splitter_add_prefix_space(struct splitter *s); /* before each piece that does not begin with one */
void splitter_add_kimi_slices(struct splitter *s);  /* Moonshot's cuts in very long texts and runs */
void splitter_free(struct splitter *s);

/* Receives a word, never empty, which lives until the call returns. */
typedef void word_sink(void *context, const char *word, size_t length);

/* `text` is valid UTF-8, and shorter than 2 GiB. Fails if the regex engine gives up. */
bool splitter_run(const struct splitter *s, const char *text, size_t length, word_sink *sink, void *context,
                  struct error *err);
