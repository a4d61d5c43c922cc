/* What the balancer needs to know of a request's body, in any of the protocols. Any thread may make one.
 *
 * A *mark* is a hash of a conversation up to the end of one of its messages, or of a bare prompt up to one of
 * many fixed lengths. So a later turn has the last mark of the turn before among its own. Marks leave out
 * what clients change between turns: the order of keys, escapes, cache_control, ids, reasoning, and whether a
 * text stands alone or in a list of parts. A system prompt goes into every mark, but has none of its own. */
#pragma once

#include "gateway/skim.h"

enum { MAX_MARKS = 8192 }; /* a longer conversation keeps its latest */

struct gist {
    uint64_t *marks; /* shortest first */
    size_t n_marks, capacity;
    uint64_t pin;     /* the key of a stored response that it needs, or 0 */
    bool is_addition; /* it holds only what follows that response */
    bool is_stream;
    int64_t n_tokens; /* a guess, from its length */
};

/* Whatever the body is, this gives a gist. */
struct gist gist_of_body(const char *body, size_t length);
void gist_free(struct gist *d);

/* The key of a stored response, from its id. */
uint64_t gist_pin(struct span id);
