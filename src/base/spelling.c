#include "base/spelling.h"

#include "base/alloc.h"

struct spelling spelling_start(const char *typed, size_t length)
{
    return (struct spelling){.typed = typed, .length = length, .distance = MIN(length, 3 + length / 6)};
}

void spelling_consider(struct spelling *s, const char *candidate)
{
    /* Levenshtein's table, one row at a time: edits[j] turns j typed bytes into the candidate so far. */
    size_t *edits = xcalloc(s->length + 1, sizeof *edits);
    for (size_t j = 0; j <= s->length; j++)
        edits[j] = j;
    for (const char *c = candidate; *c; c++) {
        size_t diagonal = edits[0]++;
        for (size_t j = 1; j <= s->length; j++) {
            const size_t replaced = diagonal + (s->typed[j - 1] != *c);
            diagonal = edits[j];
            edits[j] = MIN(replaced, MIN(edits[j], edits[j - 1]) + 1);
        }
    }
    if (edits[s->length] < s->distance) {
        s->distance = edits[s->length];
        s->best = candidate;
    }
    free(edits);
}
