/* Reads one call that a model writes as JSON, {"name": NAME, "arguments": {...}}, a byte at a time.
 *
 * If the name comes first, the arguments are sent on as they come. Any other order waits for the closing
 * brace. Text that proves to be no call becomes content. */
#pragma once

#include "text/reply/parser.h"

/* Follows JSON just well enough to know where a value ends. Starts as `{0}`. */
struct json_nesting {
    size_t depth;
    bool in_string, escaped;
};

void json_nesting_step(struct json_nesting *n, char c);

/* Set the first two members, and leave the rest 0. It can read one call after another. */
struct json_call {
    struct reply_output *out;
    const json_t *declared; /* if no tag marks the call: only these names make one */
    enum { CALL_HEAD, CALL_HELD, CALL_STREAMING, CALL_TAIL } stage;
    struct json_nesting nesting;
    struct buffer text;
    size_t arguments_at;
    bool has_call_key;
};

/* Returns false, without taking the byte, if the call is over before it. Then call json_call_end. */
bool json_call_take(struct json_call *call, char c);

/* Returns whether the text was a call, complete or not. */
bool json_call_end(struct json_call *call);
void json_call_free(struct json_call *call);
