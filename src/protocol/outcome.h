/* One choice's events, folded into what has come of it so far. A whole reply is written from this, and a
 * stream from the same events, which is why the two agree. It starts as `{0}`. */
#pragma once

#include "protocol/wire.h"
#include "request/generation.h"

struct outcome_call {
    struct wire_id id; /* begins with "call_"; a protocol may put another here */
    struct buffer name, arguments;
    bool complete; /* a whole reply leaves out a call that was cut short */
};

struct outcome {
    struct buffer content, reasoning;
    struct outcome_call *calls;
    size_t n_calls, calls_capacity;
    struct id_list ids; /* all that were generated, the one that ended the reply too */
    struct usage usage;

    bool ended; /* the rest is known only then */
    enum finish_reason reason;
    enum error_code failure;
    struct buffer end_text; /* the stop string that matched, or the message of a failure */
};

void outcome_take(struct outcome *o, const struct event *event);
void outcome_free(struct outcome *o);

/* Whether it has ended, and neither failed nor was cancelled. */
bool outcome_succeeded(const struct outcome *o);
