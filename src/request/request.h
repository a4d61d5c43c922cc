/* The one kind of request that the command line, the library and every protocol turn theirs into. */
#pragma once

#include "request/meter.h"
#include "request/service.h"
#include "text/reply.h"
#include "text/stops.h"

enum { MAX_CHOICES = 128, MAX_SALT_BYTES = 1024, MAX_STOP_IDS = 1024 };

/* It owns all that it needs, so the JSON may be freed once the prompt is set. It may be moved. */
struct request {
    struct id_list prompt;
    struct id_list message_ends;
    struct picture *pictures; /* each is an owner of its source */
    size_t n_pictures;
    uint64_t file_bytes; /* that those keep */
    struct meter meter;  /* optional; for the caller to set before the prompt */
    size_t n_tokens;     /* in the prompt, even if it was too long to be written out */
    int n_billed;        /* usage.prompt_tokens */
    struct buffer salt;
    bool is_chat;                  /* the reply is in the model's chat format; or else it is plain text */
    struct reply_form form;        /* of a chat */
    struct constraint *constraint; /* NULL if the reply is free */
    int n_choices;
    int max_tokens;
    bool needs_all_tokens; /* or else max_tokens is lowered to fit the context */
    bool ignore_eos;
    struct stop_set stops;
    struct id_list stop_ids;            /* the client's, which ignore_eos does not ignore */
    struct sampling sampling;           /* with biases of its own */
    bool wants_logprobs, scores_prompt; /* protocols spell these differently, so each sets them itself */
    int n_top_logprobs;

    /* The ends of a handover. Both are optional, and the caller's. */
    struct parcel_source **sources; /* one for each choice */
    struct parcel_sink *sink;
};

/* Reads the fields named as those of `struct sampling`, but for the seed and the biases. What is absent
 * stays. */
void sampling_read(struct sampling *sampling, const struct json_fields *f);

/* Starts a request with the service's defaults, and reads its sampling, `seed`, `n`, `max_tokens`,
 * `ignore_eos`, `stop`, `stop_token_ids`, `logit_bias` and `cache_salt`. After any outcome, release it with
 * request_free. */
void request_init(struct request *r, const struct service *s, const struct json_fields *f);

/* Starts a request for the log-probabilities of a prompt, and then as many ids as the field `greedy` says. */
void request_init_score(struct request *r, const struct json_fields *f);
uint64_t request_bytes(const struct request *r); /* the memory that it keeps */
void request_free(struct request *r);

/* Each of these sets the prompt, and checks it against the vocabulary and the context. A prompt beyond the
 * context is ERR_TOO_LONG, with `n_tokens` and `n_billed` set, so that a protocol can word the error.
 * `body` is a Chat Completions body; its tools and its response format are checked and compiled, and its
 * images decoded, which may take a while. */
bool request_set_chat(struct request *r, const struct service *s, const json_t *body, struct error *err);
bool request_set_text(struct request *r, const struct service *s, const char *text, size_t length,
                      unsigned encode_flags, struct error *err);
bool request_set_ids(struct request *r, const struct service *s, const json_t *ids, struct error *err);

/* The same checks, for a prompt whose ids the caller has put in place. None may be negative. */
bool request_accept_ids(struct request *r, const struct service *s, struct error *err);

/* The first only sets `n_tokens` and `n_billed`, and the second also the ids. Neither minds the context or
 * decodes an image, and the request cannot be started. */
bool request_count_chat(struct request *r, const struct service *s, const json_t *body, struct error *err);
bool request_render_chat(struct request *r, const struct service *s, const json_t *body, struct error *err);
