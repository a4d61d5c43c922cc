/* How one try of a request on one replica ended. A request that is retried has one for each try. Only
 * requests that generate have any: not those that count tokens or list models. */
#pragma once

#include "gateway/fleet.h"

enum blame {
    BLAME_NONE,   /* it was answered in full */
    BLAME_CLIENT, /* a 4xx other than 429, or the client left or fell behind; says nothing of the worker */
    BLAME_LOAD,   /* the worker was full (429), or the gateway stopped */
    BLAME_WORKER, /* no connection, a 5xx, a stall, a reply cut short, or an error event in a stream */
};

/* A figure that is unknown is negative. */
struct request_outcome {
    const struct replica *replica; /* has the version and the pool; valid during the call */
    const struct replica *prefill; /* that it was paired with, or NULL */
    enum blame blame;
    int status;       /* the worker's, or 0 if it gave none */
    bool is_new;      /* it began a conversation */
    bool is_exact;    /* the worker gave the tokens; otherwise they are guessed from bytes and events */
    double started_s; /* when it was sent to the replica */
    double ended_s;
    double first_token_s; /* how long the first token took, as near as the gateway can tell */
    double generation_s;  /* from then to the end */
    int64_t prompt_tokens, cached_tokens, generated_tokens;
    int n_beside; /* other requests that were open on the replica when it was sent */
};
