/* The parts of a Chat Completions body that every chat format needs, checked once. All JSON values are
 * borrowed from the request. A NULL stands for a field that is absent or null. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/json.h"
#include "text/content.h"

enum role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, N_ROLES };

extern const char *const role_names[N_ROLES];

struct tool_call {
    const json_t *id, *name; /* strings; there is always a name */
    const json_t *arguments; /* a string or an object */
};

struct message {
    const json_t *source; /* the whole object */
    enum role role;       /* "developer" is ROLE_SYSTEM */
    const json_t *name;   /* a string, never empty, as are the next three */
    const json_t *reasoning;
    const json_t *call_id, *tool_name; /* of a tool's result */
    const json_t *tools;               /* an array of objects, never empty, which a system message declares */
    struct content_part *parts;
    size_t n_parts;
    struct tool_call *calls;
    size_t n_calls;
};

bool message_has_content(const struct message *m);

struct conversation {
    const json_t *request;
    struct message *messages;
    size_t n_messages;             /* at least 1 */
    bool partial;                  /* the last message is the assistant's, and the reply continues it */
    const json_t *tools;           /* an array of objects, never empty */
    const json_t *template_kwargs; /* an object */
};

/* The caller calls conversation_free after any outcome. */
bool conversation_read(const json_t *request, struct chat_files files, struct conversation *out,
                       struct error *err);
void conversation_free(struct conversation *c);

enum thinking { THINKING_UNSAID, THINKING_OFF, THINKING_ON };

/* By `chat_template_kwargs`, or else `thinking`, or else `reasoning_effort`. It checks none of them. */
enum thinking thinking_asked(const json_t *request);
