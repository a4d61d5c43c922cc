#include "text/stops.h"

#include <string.h>

#include "base/alloc.h"

/* How much of the string matches after `c`, if `n` bytes of it did before. */
static uint16_t advance(const struct stop *s, uint16_t n, char c)
{
    while (n > 0 && s->text[n] != c)
        n = s->borders[n];
    return n + (s->text[n] == c);
}

void stop_set_add(struct stop_set *set, const char *text, size_t length)
{
    const struct stop s = {xstrndup(text, length), length, xcalloc(length + 1, sizeof *s.borders)};
    for (size_t n = 1; n < length; n++)
        s.borders[n + 1] = advance(&s, s.borders[n], text[n]);
    set->stops = xreallocarray(set->stops, set->count + 1, sizeof s);
    set->stops[set->count++] = s;
}

uint64_t stop_set_bytes(const struct stop_set *set)
{
    uint64_t total = 0;
    for (size_t i = 0; i < set->count; i++)
        total += sizeof(struct stop) + (set->stops[i].length + 1) * (1 + sizeof *set->stops[i].borders);
    return total;
}

void stop_set_free(struct stop_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->stops[i].text);
        free(set->stops[i].borders);
    }
    free(set->stops);
}

/* Returns the length of the longest partial match. Of strings that end together, the longest is found. */
static size_t take_byte(struct stop_filter *f, char c)
{
    size_t longest = 0;
    for (size_t i = 0; i < f->set->count; i++) {
        const struct stop *s = &f->set->stops[i];
        const size_t n = f->n_matched[i] = advance(s, f->n_matched[i], c);
        longest = MAX(longest, n);
        if (n == s->length && (!f->found || n > f->found->length))
            f->found = s;
    }
    return longest;
}

void stop_filter_pass(struct stop_filter *f, const char *text, size_t length, struct buffer *out)
{
    if (f->found || length == 0)
        return;
    size_t n_taken = 0, n_kept = 0;
    while (n_taken < length && !f->found)
        n_kept = take_byte(f, text[n_taken++]);
    buffer_add(&f->held, text, n_taken);
    const size_t n_passed = f->held.length - (f->found ? f->found->length : n_kept);
    buffer_add(out, f->held.data, n_passed);
    memmove(f->held.data, f->held.data + n_passed, f->held.length - n_passed);
    buffer_truncate(&f->held, f->found ? 0 : n_kept);
}

void stop_filter_flush(struct stop_filter *f, struct buffer *out)
{
    buffer_add(out, buffer_text(&f->held), f->held.length);
    buffer_truncate(&f->held, 0);
    memset(f->n_matched, 0, sizeof f->n_matched);
}

void stop_filter_free(struct stop_filter *f)
{
    buffer_free(&f->held);
}
