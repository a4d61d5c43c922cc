/* Rewrites a Chat Completions body in the terms that chat formats know: text, and function tools.
 *
 *     a custom tool       a function with one string argument, "input"; so are its calls, and its choice
 *     a hosted tool       left out, with a line in the log
 *     a past refusal      text */
#pragma once

#include "base/json.h"

/* What is needed to translate back. It starts as `{0}`. */
struct chat_body {
    json_t *custom_tools;          /* an object whose keys are their names, or NULL */
    struct id_list tool_positions; /* where each tool that is left stood in the client's list */
};

/* Changes `body` in place, and refuses what has no translation. Other faults are left for rendering to find.
 */
bool chat_body_simplify(struct chat_body *out, json_t *body, const char *request_id, struct error *err);
void chat_body_free(struct chat_body *b);

/* Makes an error about the rewritten tools name the client's. Returns false. */
bool chat_body_blame(const struct chat_body *b, struct error *err);

/* A new schema for the function that stands for a custom tool. A grammar in the tool's `format`, or under
 * `grammar_key` there if that is not NULL, is shown to the model, but nothing holds the model to it. */
json_t *custom_parameters(const struct json_fields *custom, const char *grammar_key);

/* A new string: a custom tool's input, from the arguments of its function. */
json_t *custom_input(const struct buffer *arguments);
