/* Reads a string a byte at a time, and takes a byte only if the string can still end as its rule demands.
 * That holds inside a character or an escape too, so the result is always whole UTF-8 without half a
 * surrogate pair. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "text/grammar/terms.h"

enum string_style {
    STRING_JSON,      /* with escapes, up to and including the closing quote */
    STRING_ATTRIBUTE, /* without escapes, up to and including a quote */
    STRING_RAW,       /* without escapes or an end of its own */
};

struct string_rule {
    enum string_style style;
    const struct automaton *automaton; /* borrowed */
    int min, max;                      /* code points */
    bool is_distinct;                  /* it differs from the strings that are `taken` */
    /* Made by string_rule_prepare: */
    int32_t *shortest; /* [n][state] is the shortest way to the end of at least n characters, for n up to
                          n_rows - 1 */
    int n_rows;
    bool *loops; /* [state] stays as it is for every plain character */
};

/* If `*work_left` becomes negative, the rule is fit only to be freed. */
void string_rule_prepare(struct string_rule *r, int64_t *work_left);
void string_rule_free(struct string_rule *r);

/* The strings that a distinct one must differ from, by their hashes. NULL stands for none. */
struct taken {
    bool (*holds)(const struct taken *taken, uint64_t hash);
};

uint64_t string_hash(const char *text, size_t length);

/* How many strings the rule has left, counting no further than `enough`. */
int string_rule_count(const struct string_rule *r, const struct taken *taken, int enough);

struct string_place { /* starts as zeros */
    uint64_t hash;    /* only of a distinct string */
    int32_t state, count;
    int32_t code;  /* of an unfinished character */
    uint16_t high; /* its first surrogate */
    uint8_t phase, n_missing;
};

enum string_step { STRING_REFUSED, STRING_GOES_ON, STRING_ENDED };
enum string_step string_take(const struct string_rule *r, struct string_place *p, const struct taken *taken,
                             int symbol);

/* Whether a raw string may end here. */
bool string_may_end(const struct string_rule *r, const struct string_place *p, const struct taken *taken);

/* Plain characters mean nothing special in any string or marker. Most tokens hold no others. */
static inline bool is_plain(int32_t c)
{
    return c >= ' ' && c != '"' && c != '\\' && c != '>' && c != '&';
}

/* Any text of this many plain characters may follow, and unless the string is distinct, no longer one. It is
 * -1 where the characters matter. */
int string_plain_room(const struct string_rule *r, const struct string_place *p);

/* The next byte of a shortest way to the end, or -1 if none is needed or that is no plain ASCII character. */
int string_way_out(const struct string_rule *r, const struct string_place *p);
