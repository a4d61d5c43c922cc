/* Turns events into a response's output items, and for a stream into the events that build them.
 *
 * A whole reply takes the same steps in silence. Only an item that is done joins the output. A call that was
 * cut short is never done, since that is the moment at which Codex runs it, whatever its status. */
#pragma once

#include "protocol/responses/responses.h"

struct prose_form;

/* It starts with its first four members set. */
struct output {
    struct exchange *exchange;
    const struct responses_options *options;
    struct wire_id response_id;
    json_t *items; /* those that are done */

    int n_events, n_items;
    json_t *item;                  /* the last, while it is open */
    const struct prose_form *form; /* of that item, or NULL for a call */
    int tool_type;                 /* of a call */
    struct buffer text;            /* its reasoning, message or arguments */
};

void output_take(struct output *o, const struct event *event);
void output_end(struct output *o, const char *status); /* the status is that of a last message or reasoning */
void output_free(struct output *o);

/* For a stream, adds an event with these members, and releases them. */
void output_send(struct output *o, const char *type, json_t *fields);
