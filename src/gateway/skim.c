#include "gateway/skim.h"

#include <string.h>

#include "base/utf8.h"

enum { MAX_DIGITS = 12 };

static bool is_gap(char c)
{
    return c == ' ' || c == ',' || c == ':' || c == '\n' || c == '\r' || c == '\t';
}

struct span skim_text(const char *text, size_t length)
{
    struct span s = {text + utf8_mark_length(text, length), text + length};
    while (s.at < s.end && is_gap(*s.at))
        s.at++;
    return s;
}

char skim_kind(struct span value)
{
    return (char)(span_length(value) ? *value.at : 0);
}

struct span skim_enter(struct span value)
{
    const char kind = skim_kind(value);
    return kind == '{' || kind == '[' ? (struct span){value.at + 1, value.end} : (struct span){0};
}

/* These three return what follows the value that begins at `at`, or NULL if it does not end. */

static const char *pass_string(const char *at, const char *end)
{
    while ((at = memchr(at + 1, '"', (size_t)(end - at - 1)))) {
        const char *before = at;
        while (before[-1] == '\\')
            before--;
        if ((at - before) % 2 == 0)
            return at + 1;
    }
    return NULL;
}

static const char *pass_brackets(const char *at, const char *end)
{
    for (size_t depth = 0; at && at < end;) {
        const char c = *at;
        at = c == '"' ? pass_string(at, end) : at + 1;
        if (c == '{' || c == '[')
            depth++;
        else if ((c == '}' || c == ']') && --depth == 0)
            return at;
    }
    return NULL;
}

static const char *pass_word(const char *at, const char *end)
{
    const char *start = at;
    while (at < end && !is_gap(*at) && *at != '}' && *at != ']')
        at++;
    return at > start ? at : NULL;
}

bool skim_next(struct span *rest, struct span *value)
{
    if (!span_length(*rest))
        return false;
    const struct span s = skim_text(rest->at, span_length(*rest));
    const char kind = skim_kind(s);
    const char *after = kind == '"'                  ? pass_string(s.at, s.end)
                        : kind == '{' || kind == '[' ? pass_brackets(s.at, s.end)
                                                     : pass_word(s.at, s.end);
    if (!after)
        return false;
    *value = (struct span){s.at, after};
    rest->at = after;
    return true;
}

struct span skim_member(struct span object, const char *key)
{
    struct span rest = skim_kind(object) == '{' ? skim_enter(object) : (struct span){0}, name, value;
    while (skim_next(&rest, &name) && skim_next(&rest, &value))
        if (skim_is(name, key))
            return value;
    return (struct span){0};
}

struct span skim_first(struct span array)
{
    struct span rest = skim_enter(array), item;
    return skim_kind(array) == '[' && skim_next(&rest, &item) ? item : (struct span){0};
}

struct span skim_unquote(struct span value)
{
    return skim_kind(value) == '"' && span_length(value) > 1 ? (struct span){value.at + 1, value.end - 1}
                                                             : (struct span){0};
}

bool span_starts_with(struct span s, const char *text)
{
    return s.at && span_length(s) >= strlen(text) && memcmp(s.at, text, strlen(text)) == 0;
}

bool skim_is(struct span value, const char *text)
{
    const struct span inside = skim_unquote(value);
    return span_length(inside) == strlen(text) && span_starts_with(inside, text);
}

bool skim_is_among(struct span value, const char *const *texts)
{
    while (*texts && !skim_is(value, *texts))
        texts++;
    return *texts != NULL;
}

bool skim_is_empty(struct span value)
{
    const char kind = skim_kind(value);
    struct span rest = skim_enter(value), item;
    return kind == '{' || kind == '[' ? !skim_next(&rest, &item) : !kind || kind == 'n' || skim_is(value, "");
}

int64_t skim_count(struct span value)
{
    if (!span_length(value) || span_length(value) > MAX_DIGITS)
        return -1;
    int64_t count = 0;
    for (const char *c = value.at; c < value.end; c++) {
        if (*c < '0' || *c > '9')
            return -1;
        count = 10 * count + (*c - '0');
    }
    return count;
}
