/* What Chat Completions and Completions share: the envelope around choices, usage, and the end of a stream.
 *
 * A reply is made of pieces, each of one choice. A piece takes along the tokens that have come since that
 * choice's last piece. A stream sends a piece in each chunk; a whole reply has one piece for each choice.
 *
 * Every stream reports its usage. A client that asked for it gets a last chunk without choices, as at OpenAI.
 * Any other would trip over such a chunk, and finds the usage beside the last finish_reason instead. */
#pragma once

#include "protocol/exchange.h"
#include "protocol/openai/tokens.h"

/* What one choice has sent. */
struct sent {
    bool any_piece;
    size_t n_ids;
};

struct completion {
    struct exchange x;
    struct wire_id id;
    const char *object; /* the reply's type, or its chunks' */
    struct token_style style;
    bool wants_stream, wants_usage_chunk, wants_running_usage, wants_ids, wants_logprobs;
    struct sent *sent; /* one for each choice */
    size_t n_ended;
};

/* Reads the options that concern the reply alone. */
void completion_read(struct completion *c, const struct json_fields *body);
void completion_accept(struct completion *c, const char *id_prefix, const char *object);
void completion_free(struct completion *c);

/* Whether a stream should send a piece without text before it takes this event: an earlier token completed
 * none, and the client wants to hear of each. */
bool completion_is_behind(const struct completion *c, const struct event *event);
struct outcome *completion_gather(struct completion *c, const struct event *event);

/* Makes a piece of `key` with its value, and `logprobs`, which may be NULL; it takes both references. Once
 * the choice has ended, the piece has its finish_reason. */
json_t *completion_piece(struct completion *c, size_t choice, const char *key, json_t *value,
                         json_t *logprobs);

/* A reply or a chunk around an array of pieces, whose reference it takes. */
json_t *completion_wrap(const struct completion *c, json_t *pieces);

/* Sends a chunk that completion_wrap made. */
void completion_send(struct completion *c, json_t *chunk);

/* A choice that may still send a chunk, for a keep-alive; or -1. */
int completion_open_choice(const struct completion *c);

/* Ends a stream, or writes the error of a whole reply. Returns whether a whole reply is left to write. */
bool completion_finish(struct completion *c, const char *cut);
