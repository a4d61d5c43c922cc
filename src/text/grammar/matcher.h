/* Follows a text through a grammar, along every way that is still open.
 *
 * An *item* is a place in a rule. A *position* is the set of items that wait for the next symbol. An item
 * that needs another rule makes a *call*, and waits on it. All items that need one rule at one position share
 * its call, so the work for a symbol is bounded by the grammar's size, however ambiguous that is.
 *
 *     item -> its call -> the items that wait on it -> their calls -> ... -> the root
 *
 * Nothing is changed once its position is complete. So trying a symbol only appends, and going back only
 * truncates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "text/grammar/grammar.h"

struct item {
    int32_t rule, call;
    int32_t taken; /* the list of strings that a record's extras have used */
    int32_t count; /* symbols, parts, items or members so far */
    union {
        struct string_place string;
        struct number_place number;
        struct {
            uint64_t seen;        /* a bit for each unordered member */
            int32_t next_ordered; /* counted from the first of them */
            int32_t n_required;   /* so far */
            int32_t stage, extra; /* what it waits for */
        } record;
        uint64_t words[3];
    };
};

struct position {
    size_t first, end; /* its items */
    size_t n_cells;
    uint64_t symbols; /* no item takes symbol s unless bit s % 64 is set */
    bool is_complete; /* the whole grammar has matched */
};

struct matcher {
    const struct grammar *grammar;
    struct position now; /* after the symbols that were accepted */
    struct item *items;
    size_t n_items, items_capacity;
    struct cell *cells;
    size_t n_cells, cells_capacity, n_cells_kept;
    struct entry *entries; /* for each rule, its latest call */
    uint64_t step;         /* a number for the position being made */
    uint64_t symbols;
    bool is_complete;
};

void matcher_init(struct matcher *m, const struct grammar *g, int root);
void matcher_free(struct matcher *m);

/* Makes the position after `symbol`, and returns false if no way leads there. It replaces any positions that
 * were made from `from` before. */
bool matcher_try(struct matcher *m, const struct position *from, int symbol, struct position *to);

/* Moves `now` on. If the symbol is refused, no way is left. */
void matcher_accept(struct matcher *m, int symbol);

/* Equal for two positions of one grammar only if the same texts of up to `horizon` bytes may follow them. */
uint64_t matcher_digest(struct matcher *m, int horizon);

/* Any `*room` plain characters may follow `now`. Returns a position with those of its items that may take
 * other plain text as well. */
struct position matcher_split_plain(struct matcher *m, int *room);

/* Finds the bytes that would close what is open at `now`, or lead towards that. Returns how many there are.
 */
int matcher_ways_out(const struct matcher *m, uint8_t bytes[2]);
