/* What matters of a server's reply to a probe, as the JSON object that a recording keeps:
 *
 *     positions       one array for each token: the token and its log-probability, then each likeliest other
 *                     token and its own. A token is its id, or its name if the server gave no id. The first
 *                     token of a scored prompt stands alone.
 *     prompt_tokens   and cached_tokens, where the server gave them
 *     finish_reason
 *     tool_calls      as text: a line for each call, with its name and its arguments */
#pragma once

#include "base/json.h"

enum asking {
    ASKING_SCORES,     /* of a prompt's own tokens */
    ASKING_COMPLETION, /* of a plain prompt */
    ASKING_CHAT,
};

enum asking asking_of(const json_t *request);

/* From a reply's body, which is an event stream or one JSON object. Fails with ERR_NUMERIC for an error
 * event, a stream cut short, or any log-probability that is missing or impossible. */
json_t *transcript_parse(const char *body, size_t length, enum asking asking, struct error *err);

/* Checks one that comes from a file. */
void transcript_check(const struct json_fields *f, enum asking asking);

/* The message of an error's body in any usual shape, or NULL. It belongs to `reply`. */
const char *reply_error_message(const json_t *reply);
