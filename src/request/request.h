/* The one kind of request that the command line, the library and every protocol turn theirs into. */
#pragma once

#include "request/service.h"

struct request {
    struct id_list prompt;
    bool is_chat;               /* the reply is in the model's chat format; or else it is plain text */
    enum reply_channel channel; /* which the prompt leaves open */
    int max_tokens;
    bool needs_all_tokens; /* or else max_tokens is lowered to fit the context */
    bool ignore_eos;
    struct sampling sampling;
    bool wants_logprobs, scores_prompt;
    int n_top_logprobs;
};

/* Reads the fields named as those of `struct sampling`, but for the seed and the biases. What is absent
 * stays. */
void sampling_read(struct sampling *sampling, const struct json_fields *f);

/* Starts a request with the service's defaults, and reads its sampling, `seed`, `max_tokens` and
 * `ignore_eos`. After any outcome, release it with request_free. */
void request_init(struct request *r, const struct service *s, const struct json_fields *f);

/* Starts a request for the log-probabilities of a prompt, and then as many ids as the field `greedy` says. */
void request_init_score(struct request *r, const struct json_fields *f);
void request_free(struct request *r);

/* Each of these sets the prompt, and checks it against the vocabulary and the context. */
bool request_set_chat(struct request *r, const struct service *s, const json_t *body, struct error *err);
bool request_set_text(struct request *r, const struct service *s, const char *text, size_t length,
                      unsigned encode_flags, struct error *err);
bool request_set_ids(struct request *r, const struct service *s, const json_t *ids, struct error *err);
