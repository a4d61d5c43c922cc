/* Builds a Chat Completions body from another protocol's request.
 *
 * Everything keeps its place, so that a conversation which only grows gives a prompt which only grows.
 * Each piece remembers the client's field that it came from, so that an error found later, in rendering or
 * in a schema, names the field as the client spelt it.
 *
 * A `from` is the client's object that is being read. A `json_t *` that is not const is taken over. */
#pragma once

#include "protocol/exchange.h"
#include "protocol/pieces.h"

struct translation {
    struct exchange *exchange;
    json_t *chat;      /* the body so far */
    json_t *messages;  /* borrowed from it */
    json_t *assistant; /* borrowed: the last message, while more of the assistant's turn may follow */
    json_t *declared;  /* from the name of each tool so far to whether it may still be called */
    json_t *loaded;    /* tools that join at this point, each as {"tool", "origins"} */
    json_t *origins;   /* from a path in `chat` to one in the client's body */
    size_t n_skipped;
};

/* Starts with the body's fields but for `translated`, which ends in NULL. So those that Chat Completions
 * spells alike, cairn's extensions among them, need no word. */
void translation_init(struct translation *t, struct exchange *x, const json_t *body,
                      const char *const *translated);
void translation_free(struct translation *t);

/* Sets `key` in the chat body, unless `value` is NULL. */
void translation_set(struct translation *t, const char *key, json_t *value, const char *origin);
void translation_note_origin(struct translation *t, const char *path, const char *origin);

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

/* Logs that a tool of the vendor's own servers, or a record of its use, is left out; but only the first few.
 */
void translation_skip_hosted(struct translation *t, const struct json_fields *from);

/* Gives the exchange its request. Or, given `n_tokens`, only counts the prompt, however long it is. */
bool translation_finish(struct translation *t, int *n_tokens, struct error *err);
