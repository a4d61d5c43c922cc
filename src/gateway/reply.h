/* Reads a worker's reply as it passes: where a stream's events end, how far it has come, and what it cost. */
#pragma once

#include "base/api_error.h"
#include "gateway/skim.h"
#include "net/fleet_wire.h"

/* The kinds of generation. A stream of any other kind is whole if its HTTP is. */
enum api { API_OTHER, API_COMPLETIONS, API_RESPONSES, API_MESSAGES };

/* It starts as `{0}`, with `api` set. */
struct reply {
    enum api api;
    struct figures figures; /* from the worker, or from its `usage` */
    bool has_figures, has_usage;
    int64_t n_deltas;  /* events with generated text */
    bool has_token;    /* the first has come */
    bool has_finished; /* a choice has, so a stream may end without [DONE] */
    bool is_over;      /* its closing event has come, or an error */
    bool has_error;
    char response_id[96];     /* of the Responses API, or empty */
    int64_t n_events;         /* by their sequence numbers there */
    size_t line_at, searched; /* in what is pending */
};

/* Moves the whole events at the start of `pending` to `out`, all but the worker's figures. */
void reply_sift(struct reply *r, struct buffer *pending, struct buffer *out);

/* For a stream whose HTTP has ended. Moves a closing event that lacks only its blank line, and returns
 * whether the stream is whole. `is_framed` says that the HTTP's end was a proper one. */
bool reply_end_stream(struct reply *r, struct buffer *pending, struct buffer *out, bool is_framed);

/* Adds the protocol's error, to follow whole events. */
void reply_add_error(const struct reply *r, struct buffer *out, enum dialect dialect, int status,
                     const char *message, const char *request_id);

/* For a reply that is no stream: its body, or the start of it. */
void reply_read_body(struct reply *r, const struct buffer *body);
