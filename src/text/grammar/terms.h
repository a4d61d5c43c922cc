/* Regular languages over code points, and their automata.
 *
 * The derivative of a language by a character is what may follow that character. Taking derivatives until no
 * new one appears gives a deterministic automaton, and works for AND and NOT as easily as for OR. Equal terms
 * are made only once, so a term's number is its identity. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

enum { CODE_POINT_END = 0x110000, SURROGATES = 0xD800, LOW_SURROGATES = 0xDC00, SURROGATES_END = 0xE000 };
enum { UNLIMITED = INT32_MAX };

enum term_kind {
    TERM_SET,    /* one character: the `b` edges from edges.ids[a] begin and end its ranges by turns */
    TERM_CONCAT, /* a, then b */
    TERM_OR,
    TERM_AND,
    TERM_NOT,
    TERM_REPEAT, /* a, from b to c times */
    TERM_CONSTANT,
    /* Assertions look at their surroundings. The parser replaces them before an automaton is made. */
    TERM_START,
    TERM_END,   /* a is what may still follow */
    TERM_AHEAD, /* a follows if b, and does not otherwise */
};

enum { NOTHING, EMPTY, ANYTHING, ANY_CHARACTER }; /* the first terms */

struct term {
    enum term_kind kind;
    int a, b, c;
    bool takes_empty, has_assertion;
    int derivative, derived_by; /* the latest, and its character plus one */
    int state;                  /* in the automaton, plus one */
    int next;                   /* in its hash bucket */
};

struct terms {
    struct term *all;
    size_t count, capacity;
    int *buckets;
    struct id_list edges;
    int64_t work_left; /* once it is negative, every result is meaningless */
    int depth;
};

void terms_init(struct terms *t, int64_t work);
void terms_free(struct terms *t);

int term_make(struct terms *t, enum term_kind kind, int a, int b, int c); /* as it is, without simplifying */
int term_set(struct terms *t, const struct id_list *edges);
int term_concat(struct terms *t, int a, int b);
int term_join(struct terms *t, enum term_kind or_and, int a, int b);
int term_repeat(struct terms *t, int a, int min, int max);

/* Characters that no set tells apart form a class. State 0 is the start. No surrogate is ever taken. */
struct automaton {
    int n_states, n_classes;
    int32_t *class_starts; /* rising from 0; one more entry ends the last class */
    int32_t *next;         /* [state][class], or -1 */
    bool *accepts;
};

/* NULL if the work runs out. */
struct automaton *automaton_new(struct terms *t, int term);
void automaton_free(struct automaton *a);

int automaton_class(const struct automaton *a, int32_t code_point);

static inline int automaton_next(const struct automaton *a, int state, int class)
{
    return a->next[(size_t)state * (size_t)a->n_classes + (size_t) class];
}

bool automaton_accepts(const struct automaton *a, const char *text, size_t length);
