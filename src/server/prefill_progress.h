/* How far a request's prompts have been read, and when to say so. It touches no socket or clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Starts as `{0}`, with `n_total` set. */
struct prefill_progress {
    int64_t n_done, n_total;
    struct progress_notice {
        double time_s;
        int64_t n_done;
    } commented, logged;
};

/* A prompt has got its turn, and so many of its tokens were cached. */
void prefill_start(struct prefill_progress *p, int n_cached, double now_s);

/* Adds a comment for an event stream, if there is news and the last one is `interval_s` old. */
void prefill_comment(struct prefill_progress *p, struct buffer *out, double now_s, double interval_s);

/* Adds a line to the log, if one is due. */
void prefill_log(struct prefill_progress *p, const char *request_id, double now_s);
