/* What a request allows its reply to be. chat_render checks and fills it; the JSON is borrowed from the
 * request. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/json.h"

/* The part of a reply that the model's next token belongs to. */
enum reply_channel { CHANNEL_CONTENT, CHANNEL_REASONING };

enum call_syntax {
    CALLS_KIMI,   /* the `tools` element */
    CALLS_TAGGED, /* any text, then <tool_call>\n{"name": NAME, "arguments": {...}}\n</tool_call> for each */
    CALLS_BARE,   /* the whole reply is {"name": NAME, "parameters": {...}} */
};

enum tool_choice { TOOLS_AUTO, TOOLS_NONE, TOOLS_REQUIRED };

struct tool {
    const char *name;
    const json_t *parameters; /* a schema, or NULL for no arguments declared */
    bool strict;              /* the arguments must obey the schema; or else they need only be an object */
    bool strict_by_default;   /* the client did not say, so the schema is enforced as far as it can be */
    char field[64];           /* for messages: "tools[2].function.parameters" */
};

struct reply_rules {
    enum call_syntax syntax;
    enum reply_channel channel; /* which the prompt leaves open */
    bool may_think;             /* a template's reply may begin with <think> */
    struct tool *tools;         /* those that may be called, dynamic ones too */
    size_t n_tools;
    enum tool_choice choice; /* a named function is TOOLS_REQUIRED, with one tool and one call */
    bool parallel_calls;
    bool json_content;            /* the content is a JSON object, or obeys: */
    const json_t *content_schema; /* optional */
    bool content_best_effort;     /* `strict` is false, so the schema is enforced as far as it can be */
};
