/* Errors in the shapes of OpenAI's and Anthropic's APIs, as the server and the gateway both give them. */
#pragma once

#include "base/json.h"

enum dialect { DIALECT_OPENAI, DIALECT_ANTHROPIC };

/* The texts need not be UTF-8, and all but the message may be NULL. */
struct api_error {
    int status;
    const char *message, *code, *param, *request_id;
};

/* The usual `code` of a status, or NULL. */
const char *api_error_code(int status);

/* A new reference to the whole body, which is also the data of a stream's error event:
 *
 *     OpenAI      {"error": {"message", "type", "param", "code"}}
 *     Anthropic   {"type": "error", "error": {"type", "message"}, "request_id"} */
json_t *api_error_json(enum dialect dialect, const struct api_error *e);

/* Adds such a body, for an error that has only a status and a message. `request_id` may be NULL. */
void api_error_write(struct buffer *out, enum dialect dialect, int status, const char *message,
                     const char *request_id);

/* A Responses stream fails with two events. This turns OpenAI's body into the fields of `error`, and notes
 * the error in the response that `response.failed` will carry. */
void api_error_fail_response(json_t *body, json_t *response);
