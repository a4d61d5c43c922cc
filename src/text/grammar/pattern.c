#include "text/grammar/pattern.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/grammar/characters.h"

enum { MAX_PATTERN_BYTES = 4000, MAX_COUNT = 1000000, CATEGORY_WORK = 50000 };

struct parser {
    struct terms *t;
    const char *text; /* a NUL follows it */
    size_t length, at;
    bool wide; /* which reading of classes is the safe one here */
    bool ok;
    struct error *err;
};

static int fail(struct parser *p, enum error_code code, const char *problem)
{
    if (p->ok)
        p->ok = error_set(p->err, code, "%s", problem);
    p->at = p->length;
    return NOTHING;
}

static bool take(struct parser *p, const char *word)
{
    const bool found = strncmp(p->text + p->at, word, strlen(word)) == 0;
    p->at += found ? strlen(word) : 0;
    return found;
}

static bool is_next(const struct parser *p, const char *any_of)
{
    return p->text[p->at] && strchr(any_of, p->text[p->at]);
}

static int32_t read_hex(struct parser *p, size_t n_digits)
{
    char digits[8] = {0};
    if (n_digits < 1 || n_digits > 6 || strspn(p->text + p->at, "0123456789abcdefABCDEF") < n_digits)
        return fail(p, ERR_INVALID, "has an escape with too few or too many hexadecimal digits");
    memcpy(digits, p->text + p->at, n_digits);
    p->at += n_digits;
    return (int32_t)MIN(strtol(digits, NULL, 16), CODE_POINT_END - 1);
}

static int32_t read_unicode_escape(struct parser *p)
{
    if (take(p, "{")) {
        const int32_t c = read_hex(p, strcspn(p->text + p->at, "}"));
        take(p, "}");
        return c;
    }
    const int32_t c = read_hex(p, 4);
    if (c < SURROGATES || c >= LOW_SURROGATES || !(take(p, "\\uD") || take(p, "\\ud")))
        return c;
    return 0x10000 + ((c - SURROGATES) << 10) + (read_hex(p, 3) & 0x3FF);
}

static void read_category(struct parser *p, bool inverted, struct id_list *set)
{
    struct id_list category = {0};
    const size_t length = take(p, "{") ? strcspn(p->text + p->at, "}") : 0;
    const char *name = p->text + p->at;
    p->at += length;
    if ((p->t->work_left -= CATEGORY_WORK) >= 0 &&
        !(take(p, "}") && characters_add_category(&category, name, length)))
        fail(p, ERR_UNSUPPORTED,
             "uses a \\p that is not a general category such as \\p{L}, which cairn cannot enforce");
    if (inverted)
        characters_invert(&category);
    characters_add_set(set, &category);
    id_list_free(&category);
}

/* Returns one character, or adds a class to `set` and returns -1. */
static int32_t read_character(struct parser *p, bool wide, struct id_list *set)
{
    const bool escaped = take(p, "\\");
    if (p->at == p->length)
        return fail(p, ERR_INVALID, "ends inside a class or an escape");
    const int32_t c = utf8_next(p->text, p->length, &p->at);
    if (!escaped || c >= 0x80 || !isalnum(c))
        return c;
    static const char letters[] = "tnvfr";
    if (strchr(letters, c))
        return '\t' + (int32_t)(strchr(letters, c) - letters);
    if (c == 'x' || c == 'u')
        return c == 'x' ? read_hex(p, 2) : read_unicode_escape(p);
    if (c == '0' && !is_next(p, "0123456789"))
        return 0;
    if (c == (wide ? 'd' : 'D'))
        p->t->work_left -= CATEGORY_WORK;
    if (c == 'p' || c == 'P')
        read_category(p, c == 'P', set);
    else if (!strchr("dDwWsS", c))
        fail(p, ERR_UNSUPPORTED,
             "uses a back-reference, a word boundary or another escape that cairn cannot enforce");
    else if (p->t->work_left >= 0)
        characters_add_class(set, (char)c, wide);
    return -1;
}

static void read_brackets(struct parser *p, struct id_list *set)
{
    const bool inverted = take(p, "^"), wide = p->wide != inverted;
    while (p->ok && !take(p, "]")) {
        const int32_t first = read_character(p, wide, set);
        if (first < 0)
            continue;
        const bool is_range = is_next(p, "-") && p->text[p->at + 1] != ']' && take(p, "-");
        const int32_t last = is_range ? read_character(p, wide, set) : first;
        if (last < 0) { /* as in [+-\d] */
            characters_add(set, first, first);
            characters_add(set, '-', '-');
        } else if (last < first) {
            fail(p, ERR_INVALID, "has a range that runs backwards");
        } else {
            characters_add(set, first, last);
        }
    }
    if (inverted)
        characters_invert(set);
}

static int read_set(struct parser *p)
{
    struct id_list set = {0};
    int32_t c;
    if (take(p, "["))
        read_brackets(p, &set);
    else if (take(p, "."))
        characters_add_class(&set, '.', p->wide);
    else if ((c = read_character(p, p->wide, &set)) >= 0)
        characters_add(&set, c, c);
    const int term = term_set(p->t, &set);
    id_list_free(&set);
    return term;
}

static int read_alternatives(struct parser *p);

static int read_group(struct parser *p)
{
    const bool wanted = take(p, "?="), unwanted = !wanted && take(p, "?!");
    if (take(p, "?<=") || take(p, "?<!"))
        return fail(p, ERR_UNSUPPORTED, "uses lookbehind, which cairn cannot enforce");
    if (take(p, "?<") || take(p, "?P<")) {
        p->at += strcspn(p->text + p->at, ">");
        take(p, ">");
    } else if (!take(p, "?:") && is_next(p, "?")) {
        return fail(p, ERR_UNSUPPORTED, "uses flags or a kind of group that cairn cannot enforce");
    }
    p->wide ^= unwanted;
    const int inner = read_alternatives(p);
    p->wide ^= unwanted;
    if (!take(p, ")"))
        return fail(p, ERR_INVALID, "has a ( that is not closed");
    return wanted || unwanted ? term_make(p->t, TERM_AHEAD, inner, wanted, 0) : inner;
}

static int read_atom(struct parser *p)
{
    if (take(p, "("))
        return read_group(p);
    if (take(p, "^"))
        return term_make(p->t, TERM_START, 0, 0, 0);
    if (take(p, "$")) { /* Python's also matches before a last line feed */
        const int line_feed =
            term_set(p->t, &(struct id_list){.ids = (int32_t[]){'\n', '\n' + 1}, .count = 2});
        return term_make(p->t, TERM_END, p->wide ? term_repeat(p->t, line_feed, 0, 1) : EMPTY, 0, 0);
    }
    return is_next(p, "*+?") ? fail(p, ERR_INVALID, "repeats nothing") : read_set(p);
}

static int read_count(struct parser *p, int fallback)
{
    if (!is_next(p, "0123456789"))
        return fallback;
    char *end;
    const long count = strtol(p->text + p->at, &end, 10);
    p->at = (size_t)(end - p->text);
    return (int)MIN(count, MAX_COUNT);
}

/* A brace that begins no count is an ordinary character. */
static bool read_quantifier(struct parser *p, int *min, int *max)
{
    const size_t start = p->at;
    if (is_next(p, "*+?")) {
        *min = p->text[p->at] == '+';
        *max = p->text[p->at++] == '?' ? 1 : UNLIMITED;
        return true;
    }
    if (take(p, "{") && is_next(p, ",0123456789")) {
        *min = read_count(p, 0);
        *max = take(p, ",") ? read_count(p, UNLIMITED) : *min;
        if (take(p, "}"))
            return true;
    }
    p->at = start;
    return false;
}

static int read_repeat(struct parser *p)
{
    const int atom = read_atom(p);
    int min, max;
    if (!read_quantifier(p, &min, &max))
        return atom;
    take(p, "?"); /* a lazy repeat takes the same texts */
    if (min > max)
        return fail(p, ERR_INVALID, "has a count that runs backwards");
    if (!p->t->all[atom].has_assertion)
        return term_repeat(p->t, atom, min, max);
    if (min == 0 && max == 1)
        return term_join(p->t, TERM_OR, atom, EMPTY);
    return fail(p, ERR_UNSUPPORTED, "repeats an anchor or a lookahead, which cairn cannot enforce");
}

static int read_sequence(struct parser *p)
{
    if (p->at == p->length || is_next(p, "|)"))
        return EMPTY;
    const int first = read_repeat(p);
    return term_concat(p->t, first, read_sequence(p));
}

static int read_alternatives(struct parser *p)
{
    int term = read_sequence(p);
    while (take(p, "|"))
        term = term_join(p->t, TERM_OR, term, read_sequence(p));
    return term;
}

/* What may follow a place in the pattern, up to the end of the text, if that place is the text's start and if
 * not. */
struct rest {
    int at_start, later;
};

/* Puts `term` before `rest`. An assertion becomes a condition on the rest, so none is left. */
static struct rest resolve(struct terms *t, int term, struct rest rest)
{
    const struct term x = t->all[term];
    if (--t->work_left < 0)
        return rest;
    if (!x.has_assertion) {
        const int later = term_concat(t, term, rest.later);
        if (!x.takes_empty || rest.at_start == rest.later)
            return (struct rest){later, later};
        const int moving = term_join(t, TERM_AND, term, term_concat(t, ANY_CHARACTER, ANYTHING));
        return (struct rest){term_join(t, TERM_OR, rest.at_start, term_concat(t, moving, rest.later)), later};
    }
    if (x.kind == TERM_START)
        return (struct rest){rest.at_start, NOTHING};
    if (x.kind == TERM_CONCAT)
        return resolve(t, x.a, resolve(t, x.b, rest));
    if (x.kind == TERM_OR) {
        const struct rest a = resolve(t, x.a, rest), b = resolve(t, x.b, rest);
        return (struct rest){term_join(t, TERM_OR, a.at_start, b.at_start),
                             term_join(t, TERM_OR, a.later, b.later)};
    }
    struct rest seen =
        x.kind == TERM_END ? (struct rest){x.a, x.a} : resolve(t, x.a, (struct rest){ANYTHING, ANYTHING});
    if (x.kind == TERM_AHEAD && !x.b)
        seen = (struct rest){term_make(t, TERM_NOT, seen.at_start, 0, 0),
                             term_make(t, TERM_NOT, seen.later, 0, 0)};
    return (struct rest){term_join(t, TERM_AND, seen.at_start, rest.at_start),
                         term_join(t, TERM_AND, seen.later, rest.later)};
}

bool pattern_read(struct terms *t, const char *text, size_t length, bool negated, int *term,
                  struct error *err)
{
    if (length > MAX_PATTERN_BYTES)
        return error_set(err, ERR_UNSUPPORTED, "is longer than %d bytes", MAX_PATTERN_BYTES);
    struct parser p = {.t = t, .text = text, .length = length, .wide = negated, .ok = true, .err = err};
    const int whole = read_alternatives(&p);
    if (p.at < length)
        fail(&p, ERR_INVALID, "has a ) that closes nothing");
    const struct rest match = resolve(t, whole, (struct rest){ANYTHING, ANYTHING});
    const int skipping = term_concat(t, ANYTHING, match.later);
    *term = term_join(t, TERM_OR, match.at_start,
                      match.at_start == match.later ? skipping : term_concat(t, ANY_CHARACTER, skipping));
    if (negated)
        *term = term_make(t, TERM_NOT, *term, 0, 0);
    return p.ok;
}
