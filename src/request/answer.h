/* Running a request to its end on the calling thread, and gathering its events. */
#pragma once

#include "request/generation.h"

struct answer_call {
    struct buffer name, arguments;
    bool complete;
};

struct answer {
    struct buffer content, reasoning;
    struct id_list ids; /* all that were generated, the one that ended the reply too */
    struct answer_call *calls;
    size_t n_calls, calls_capacity;
    float *prompt_logprobs;
    size_t n_prompt_logprobs, prompt_logprobs_capacity;
    enum finish_reason reason;
};

/* Sees each event as it comes, and returns false to cancel the rest. */
typedef bool event_observer(void *context, const struct event *event);

/* The request has one choice. `observe` may be NULL. After any outcome, release `out` with answer_free. */
bool answer_request(struct answer *out, const struct service *s, const struct request *r,
                    event_observer *observe, void *context, struct error *err);
void answer_free(struct answer *a);

/* The results of `cairn run` and `cairn score`, and of their twins in the library. */
json_t *answer_as_reply(const struct answer *a, const struct request *r);
json_t *answer_as_score(const struct answer *a);
