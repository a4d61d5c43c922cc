/* A grammar over symbols: a symbol is a byte, or 256 plus the id of a control token. Rules name each other by
 * number, and may do so in a circle as long as a symbol is read on the way round.
 *
 * Besides choices and sequences there are rules for what a plain grammar spells out badly: counts, members in
 * any order, ranges of numbers. Once it is settled, a grammar holds no way that cannot be finished, and never
 * changes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "text/grammar/number.h"
#include "text/grammar/strings.h"

enum { CONTROL_SYMBOLS = 256 };
enum { RULE_NEVER, RULE_EMPTY };   /* the first two rules of every grammar */
enum { N_UNORDERED_MEMBERS = 64 }; /* a record's further members keep their order among themselves */

enum rule_kind {
    /* These read symbols themselves. */
    RULE_LITERAL, /* `parts` are its symbols */
    RULE_FREE,    /* any bytes that do not spell the marker in `parts` */
    RULE_STRING,
    RULE_NUMBER,
    /* These wait for other rules. */
    RULE_CHOICE,   /* one of `parts` */
    RULE_SEQUENCE, /* each of `parts` */
    RULE_LIST,     /* from min to max items: `parts` in turn, and then the last of them again and again */
    RULE_RECORD,   /* from min to max members in any order: each of `parts` at most once, and extras */
};

struct rule {
    enum rule_kind kind;
    bool is_viable; /* some text matches it */
    struct id_list parts;
    struct string_rule *string;
    struct number_range *number;
    /* Lists and records: */
    int min, max;
    int separator;
    /* Records: */
    int n_required;    /* the first parts; extras come only after all of them */
    int extra_opening; /* an extra is this, a distinct string, and the value that goes with that string's rule
                        */
    struct id_list extras; /* pairs of rules: the string, the value */
    uint64_t *reserved;    /* hashes of strings that no extra may have */
    size_t n_reserved;
};

struct grammar {
    struct rule *rules;
    size_t n_rules, capacity;
    size_t n_settled;
    struct automaton **automata; /* owned, for the string rules */
    size_t n_automata, automata_capacity;
};

void grammar_init(struct grammar *g);
void grammar_free(struct grammar *g);
uint64_t grammar_bytes(const struct grammar *g);

/* Each returns the number of a new rule. The grammar takes over what `rule` points to. */
int grammar_add(struct grammar *g, struct rule rule);
int grammar_literal(struct grammar *g, const char *bytes, size_t length);
int grammar_text(struct grammar *g, const char *text);
int grammar_control(struct grammar *g, int32_t id);
int grammar_free_text(struct grammar *g, const char *marker);
int grammar_number(struct grammar *g, struct number_range range);
int grammar_spaced(struct grammar *g, char punctuation); /* with or without one space after it */
int grammar_group(struct grammar *g, enum rule_kind kind, const int32_t *parts, size_t n_parts);

#define GRAMMAR_GROUP(g, kind, ...) \
    grammar_group(g, kind, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t))
#define ONE_OF(g, ...) GRAMMAR_GROUP(g, RULE_CHOICE, __VA_ARGS__)
#define IN_TURN(g, ...) GRAMMAR_GROUP(g, RULE_SEQUENCE, __VA_ARGS__)

/* Finds which of the rules added since the last call are viable, and cuts the ways into those that are not.
 * False if they nest too deeply to find all. */
bool grammar_settle(struct grammar *g);

/* Removes the rules from number `n_rules` on. */
void grammar_truncate(struct grammar *g, size_t n_rules);

/* What a record's extras must differ from before any is written. */
struct reserved {
    struct taken taken;
    const struct rule *record;
};

bool reserved_holds(const struct taken *reserved, uint64_t hash);
