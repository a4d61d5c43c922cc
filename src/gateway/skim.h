/* Finds its way through JSON text without building a tree, so a body of any size or shape costs no memory.
 * It checks only quotes and the nesting of brackets: judging a request is the worker's business. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Some text, usually one value's. An absent value is empty. */
struct span {
    const char *at, *end;
};

struct span skim_text(const char *text, size_t length); /* from its first character that is not blank */

/* '{', '[', '"', or whatever else the value begins with; 0 if it is absent. */
char skim_kind(struct span value);

/* What the object or array holds, for skim_next; nothing for any other value. The text may be cut short. */
struct span skim_enter(struct span value);

/* Takes the next value from `rest`: an item, or a key and its value in turn. False if there is no whole one.
 */
bool skim_next(struct span *rest, struct span *value);

struct span skim_member(struct span object, const char *key);
struct span skim_first(struct span array);

/* A string's text as it is written, without its quotes; nothing for any other value. */
struct span skim_unquote(struct span value);

bool skim_is(struct span value, const char *text); /* whether it is that string, written without escapes */
bool skim_is_among(struct span value, const char *const *texts); /* they end in NULL */
bool skim_is_empty(struct span value);                           /* absent, null, "", [] or {} */
int64_t skim_count(struct span value);                           /* a whole number, or -1 */

static inline size_t span_length(struct span s)
{
    return s.at ? (size_t)(s.end - s.at) : 0;
}

bool span_starts_with(struct span s, const char *text);
