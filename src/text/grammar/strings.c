#include "text/grammar/strings.h"

#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"

enum { NO_WAY = INT32_MAX / 2, MAX_DISTINCT_LENGTH = 1000 };
enum phase { READY, UTF8_2, UTF8_3, UTF8_4, AFTER_BACKSLASH, HEX, NEEDS_BACKSLASH, NEEDS_U };

static int32_t shortest_after(const struct automaton *a, const int32_t *row, int state)
{
    int32_t best = NO_WAY;
    for (int class = 0; class < a->n_classes; class ++) {
        const int to = automaton_next(a, state, class);
        if (to >= 0)
            best = MIN(best, row[to] + 1);
    }
    return best;
}

static bool loops_on_plain(const struct automaton *a, int state)
{
    for (int class = 0; class < a->n_classes; class ++) {
        int32_t c = a->class_starts[class];
        while (!is_plain(c))
            c++;
        const bool has_plain = c < a->class_starts[class + 1] && (c < SURROGATES || c >= SURROGATES_END);
        if (has_plain && automaton_next(a, state, class) != state)
            return false;
    }
    return true;
}

void string_rule_prepare(struct string_rule *r, int64_t *work_left)
{
    const struct automaton *a = r->automaton;
    const size_t n = (size_t)a->n_states;
    const int64_t pass_work = (int64_t)a->n_states * a->n_classes / 8 + a->n_states; /* passes are cheap */
    if (r->is_distinct)
        r->max = MIN(r->max, MAX_DISTINCT_LENGTH);
    r->loops = xcalloc(n, sizeof *r->loops);
    for (int s = 0; s < a->n_states; s++)
        r->loops[s] = loops_on_plain(a, s);
    r->n_rows = n == 1 && r->loops[0] ? 1 : MIN(r->min, NO_WAY) + 1;
    if ((*work_left -= pass_work * r->n_rows) < 0)
        return;
    r->shortest = xcalloc(n * (size_t)r->n_rows, sizeof *r->shortest);
    for (size_t s = 0; s < n; s++)
        r->shortest[s] = a->accepts[s] ? 0 : NO_WAY;
    for (bool changed = true; changed && (*work_left -= pass_work) >= 0;) {
        changed = false;
        for (int s = a->n_states - 1; s >= 0; s--) {
            const int32_t length = shortest_after(a, r->shortest, s);
            changed |= length < r->shortest[s];
            r->shortest[s] = MIN(r->shortest[s], length);
        }
    }
    for (size_t row = 1; row < (size_t)r->n_rows; row++)
        for (size_t s = 0; s < n; s++)
            r->shortest[row * n + s] = shortest_after(a, r->shortest + (row - 1) * n, (int)s);
}

void string_rule_free(struct string_rule *r)
{
    free(r->shortest);
    free(r->loops);
}

static uint64_t hash_next(uint64_t hash, int32_t c)
{
    hash = (hash + (uint64_t)c + 1) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 29;
}

uint64_t string_hash(const char *text, size_t length)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < length;)
        hash = hash_next(hash, utf8_next(text, length, &at));
    return hash;
}

static bool can_finish(const struct string_rule *r, int state, int count)
{
    if (state < 0)
        return false;
    const int needed = MAX(r->min - count, 0);
    const int32_t length =
        r->shortest[(size_t)MIN(needed, r->n_rows - 1) * (size_t)r->automaton->n_states + (size_t)state];
    return length < NO_WAY && MAX(length, needed) <= r->max - count;
}

static bool is_whole(const struct string_rule *r, const struct string_place *p, const struct taken *taken)
{
    return r->automaton->accepts[p->state] && p->count >= r->min && !(taken && taken->holds(taken, p->hash));
}

static void add_character(const struct string_rule *r, struct string_place *p, int state, int32_t c)
{
    /* A count that no longer matters stands still, so that the place repeats and its mask is reused. */
    *p = (struct string_place){.hash = r->is_distinct ? hash_next(p->hash, c) : 0,
                               .state = state,
                               .count = p->count + (p->count < r->min || r->max != UNLIMITED)};
}

/* Counts the ways to finish whose next character is from `first` to `last`, up to `enough`. Every branch that
 * it enters holds a string, so it tries no more strings than it needs and those that are taken. */
static int count_ways(const struct string_rule *r, const struct string_place *p, const struct taken *taken,
                      int32_t first, int32_t last, int enough)
{
    const struct automaton *a = r->automaton;
    int n = 0;
    for (int class = automaton_class(a, first); n < enough && first <= last;
         first = a->class_starts[++class]) {
        const int to = automaton_next(a, p->state, class);
        if (!can_finish(r, to, p->count + 1))
            continue;
        if ((!taken && enough == 1) || (r->loops[to] && can_finish(r, to, p->count + 2)))
            return enough;
        for (int32_t c = first; n < enough && c <= last && c < a->class_starts[class + 1]; c++) {
            struct string_place next = *p;
            add_character(r, &next, to, c);
            n += is_whole(r, &next, taken);
            n += count_ways(r, &next, taken, 0, CODE_POINT_END - 1, enough - n);
        }
    }
    return n;
}

int string_rule_count(const struct string_rule *r, const struct taken *taken, int enough)
{
    const struct string_place start = {0};
    const int n = is_whole(r, &start, taken);
    return n + count_ways(r, &start, taken, 0, CODE_POINT_END - 1, enough - n);
}

/* Whether the next character can be from `first` to `last`. */
static bool admits(const struct string_rule *r, const struct string_place *p, const struct taken *taken,
                   int32_t first, int32_t last)
{
    last = MIN(last, CODE_POINT_END - 1);
    return first <= last && count_ways(r, p, taken, first, last, 1) > 0;
}

static bool take_character(const struct string_rule *r, struct string_place *p, const struct taken *taken,
                           int32_t c)
{
    if (!admits(r, p, taken, c, c))
        return false;
    add_character(r, p, automaton_next(r->automaton, p->state, automaton_class(r->automaton, c)), c);
    return true;
}

static bool take_utf8(const struct string_rule *r, struct string_place *p, const struct taken *taken,
                      int byte)
{
    static const int32_t least[] = {[UTF8_2] = 0x80, [UTF8_3] = 0x800, [UTF8_4] = 0x10000};
    if (p->phase == READY) {
        if (byte < 0xC0 || byte >= 0xF8)
            return false;
        p->phase = p->n_missing = byte < 0xE0 ? UTF8_2 : byte < 0xF0 ? UTF8_3 : UTF8_4;
        p->code = byte & (0x3F >> p->n_missing);
    } else {
        if ((byte & 0xC0) != 0x80)
            return false;
        p->code = p->code << 6 | (byte & 0x3F);
        if (--p->n_missing == 0)
            return take_character(r, p, taken, p->code);
    }
    const int n_bits = 6 * p->n_missing;
    return admits(r, p, taken, MAX(p->code << n_bits, least[p->phase]), ((p->code + 1) << n_bits) - 1);
}

static int32_t from_pair(int32_t high, int32_t low)
{
    return 0x10000 + (high - SURROGATES) * 0x400 + (low - LOW_SURROGATES);
}

static bool take_hex(const struct string_rule *r, struct string_place *p, const struct taken *taken, int byte)
{
    const int letter = (byte | 0x20) - 'a';
    if (!(byte >= '0' && byte <= '9') && (letter < 0 || letter > 5))
        return false;
    p->code = p->code << 4 | (byte <= '9' ? byte - '0' : letter + 10);
    const int n_bits = 4 * --p->n_missing;
    int32_t first = p->code << n_bits, last = ((p->code + 1) << n_bits) - 1;
    if (p->high) {
        first = from_pair(p->high, MAX(first, LOW_SURROGATES));
        last = from_pair(p->high, MIN(last, SURROGATES_END - 1));
    } else if (admits(r, p, taken, from_pair(MAX(first, SURROGATES), LOW_SURROGATES),
                      from_pair(MIN(last, LOW_SURROGATES - 1), SURROGATES_END - 1))) {
        if (p->n_missing == 0) {
            p->high = (uint16_t)p->code;
            p->phase = NEEDS_BACKSLASH;
        }
        return true;
    }
    return admits(r, p, taken, first, last) && (p->n_missing > 0 || take_character(r, p, taken, first));
}

static bool take_escape(const struct string_rule *r, struct string_place *p, const struct taken *taken,
                        int byte)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (p->phase == HEX)
        return take_hex(r, p, taken, byte);
    if (p->phase == NEEDS_BACKSLASH) {
        p->phase = NEEDS_U;
        return byte == '\\';
    }
    if (byte == 'u') {
        p->phase = HEX;
        p->n_missing = 4;
        p->code = 0;
        return true;
    }
    const char *letter = memchr(letters, byte, sizeof letters - 1);
    return p->phase == AFTER_BACKSLASH && letter && take_character(r, p, taken, meanings[letter - letters]);
}

static bool take_byte(const struct string_rule *r, struct string_place *p, const struct taken *taken,
                      int byte)
{
    if (p->phase >= AFTER_BACKSLASH)
        return take_escape(r, p, taken, byte);
    if (p->phase != READY || byte >= 0x80)
        return take_utf8(r, p, taken, byte);
    if (r->style == STRING_JSON && byte == '\\') {
        p->phase = AFTER_BACKSLASH;
        return admits(r, p, taken, 0, CODE_POINT_END - 1);
    }
    return (r->style != STRING_JSON || byte >= ' ') && take_character(r, p, taken, byte);
}

enum string_step string_take(const struct string_rule *r, struct string_place *p, const struct taken *taken,
                             int symbol)
{
    if (symbol == '"' && p->phase == READY && r->style != STRING_RAW)
        return is_whole(r, p, taken) ? STRING_ENDED : STRING_REFUSED;
    return symbol <= UINT8_MAX && take_byte(r, p, taken, symbol) ? STRING_GOES_ON : STRING_REFUSED;
}

bool string_may_end(const struct string_rule *r, const struct string_place *p, const struct taken *taken)
{
    return r->style == STRING_RAW && p->phase == READY && is_whole(r, p, taken);
}

int string_plain_room(const struct string_rule *r, const struct string_place *p)
{
    if (p->phase != READY || !r->loops[p->state])
        return -1;
    return r->max - p->count - r->shortest[p->state] - r->is_distinct;
}

int string_way_out(const struct string_rule *r, const struct string_place *p)
{
    const struct automaton *a = r->automaton;
    if (a->accepts[p->state])
        return r->style == STRING_RAW ? -1 : '"';
    for (int c = '~'; c >= ' '; c--) {
        const int to = automaton_next(a, p->state, automaton_class(a, c));
        if (is_plain(c) && to >= 0 && r->shortest[to] < r->shortest[p->state])
            return c;
    }
    return -1;
}
