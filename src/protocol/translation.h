/* Builds a Chat Completions body from another protocol's request.
 *
 * Everything keeps its place, so that a conversation which only grows gives a prompt which only grows.
 * Each piece remembers the client's field that it came from, so that an error found later, in rendering or
 * in a schema, names the field as the client spelt it.
 *
 * A `from` is the client's object that is being read. A `json_t *` that is not const is taken over. */
#pragma once

#include "protocol/exchange.h"

struct translation {
    struct exchange *exchange;
    json_t *chat;      /* the body so far */
    json_t *messages;  /* borrowed from it */
    json_t *assistant; /* borrowed: the last message, while more of the assistant's turn may follow */
    json_t *declared;  /* from the name of each tool so far to whether it may still be called */
    json_t *loaded;    /* tools that join at this point, each as {"tool", "origins"} */
    json_t *origins;   /* from a path in `chat` to one in the client's body */
};

/* Starts with the body's fields but for `translated`, which ends in NULL. So those that Chat Completions
 * spells alike, cairn's extensions among them, need no word. */
void translation_init(struct translation *t, struct exchange *x, const json_t *body,
                      const char *const *translated);
void translation_free(struct translation *t);

/* Sets `key` in the chat body, unless `value` is NULL. */
void translation_set(struct translation *t, const char *key, json_t *value, const char *origin);
void translation_note_origin(struct translation *t, const char *path, const char *origin);

/* Each adds a text part to an array of parts, unless the text is empty. */
void parts_add(json_t *parts, const json_t *text);
void parts_add_text(json_t *parts, const char *text);

/* Adds a message. A system or user message without parts is left out. */
void translation_add_message(struct translation *t, const char *role, json_t *parts, const char *origin);
void translation_add_result(struct translation *t, const json_t *call_id, json_t *parts, const char *origin);

/* These add to the assistant's message, and begin one if the last was another's. */
void translation_add_reply(struct translation *t, json_t *parts, const char *origin);
void translation_add_reasoning(struct translation *t, json_t *text, const char *origin);
void translation_add_call(struct translation *t, const json_t *id, json_t *name, json_t *arguments,
                          const char *origin);

/* Removes the reasoning that more than `n_turns` messages of the user's follow. */
void translation_keep_reasoning(struct translation *t, int64_t n_turns);

struct tool_source {
    const struct json_fields *from; /* its `strict` is passed on */
    const char *schema_key;
    json_t *name, *description, *schema; /* the last two may be NULL */
};

/* Declares a tool at the start of the prompt; or if `here`, after the messages so far and any tool results
 * that follow them at once. A tool that is loaded again is declared only once. */
void translation_add_tool(struct translation *t, struct tool_source tool, bool here);

/* Withdraws a declared tool, or restores it. Its declaration stays in the prompt. */
void translation_allow_tool(struct translation *t, const json_t *name, bool allowed);

/* Logs that a tool of the vendor's own servers, or a record of its use, is left out. */
void translation_skip_hosted(const struct translation *t, const struct json_fields *from);

/* Gives the exchange its request. Or, given `n_tokens`, only counts the prompt, however long it is. */
bool translation_finish(struct translation *t, int *n_tokens, struct error *err);

/* A new reference to a function's name as `tool_choice` gives it. */
json_t *chosen_function(json_t *name);

/* A new reference to the arguments of a call that the model made. Empty if they are no JSON object. */
json_t *arguments_as_object(const struct buffer *arguments);

/* The client's path for `from`: "input[3]". */
struct origin {
    char text[sizeof(struct json_fields){0}.path + 32];
};

struct origin origin_of(const struct json_fields *from, const char *key /* optional */);

/* A required string, with its length. NULL after a failure. */
const json_t *field_text(const struct json_fields *f, const char *key);

/* Fails, with ERR_UNSUPPORTED, on the object's `type`. */
void field_refuse_type(const struct json_fields *f, const char *reason);

/* A new reference, or NULL for NULL. */
static inline json_t *json_share(const json_t *value)
{
    return json_incref((json_t *)value);
}
