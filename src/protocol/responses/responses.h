/* OpenAI's Responses API. request.c, input.c and tools.c translate a body; reply.c and output.c write the
 * answer; store.c remembers it. */
#pragma once

#include "protocol/translation.h"

extern const struct endpoint responses_endpoint, responses_count_endpoint, responses_get_endpoint,
    responses_delete_endpoint;

/* The model knows only functions. Every type of tool that a client runs is declared to it as one, and its
 * calls are turned back. */
struct tool_type {
    const char *name, *call, *output; /* the `type` of the tool, and of its two kinds of item */
    const char *payload;              /* the member of a call that holds the arguments */
    const char *id_prefix;
    const char *description, *schema; /* if the tool does not bring its own */
};

/* The first two have the names that the client gives them; each of the others is named after its type. */
enum { TOOL_FUNCTION, TOOL_CUSTOM, TOOL_SEARCH, TOOL_LOCAL_SHELL, TOOL_SHELL, TOOL_PATCH, N_TOOL_TYPES };
extern const struct tool_type tool_types[N_TOOL_TYPES];

/* What writing a reply needs to know of its request. */
struct responses_options {
    bool streamed;
    bool seals_reasoning;    /* in `encrypted_content` */
    bool reasons_in_summary; /* or else in `content` */
    json_t *tools;           /* from a function's name to the tool's {"type": index, "name", "namespace"} */
    json_t *echo;            /* the members of a response that repeat the request */
    struct buffer history;   /* for the store: {"input": all items}. Empty if `store` is false */
};

/* Ends as translation_finish does, or else fills `fault`. Free the options after either. */
bool responses_read(struct exchange *x, const struct exchange_input *input, int *n_tokens,
                    struct responses_options *options, struct fault *fault);
void responses_options_free(struct responses_options *options);

struct responses_reader {
    struct translation translation;
    struct json_fields body;
    struct responses_options *options;
    json_t *items;      /* those read so far, with references resolved */
    json_t *fetched;    /* from the id of a stored item to the item, or to null once it has been read */
    json_t *full_names; /* from a tool's own name to its function's */
    bool can_defer;     /* the client searches for tools, so a deferred one can be loaded later */
};

/* Translates the items of `previous_response_id`, and then `input`. */
void responses_read_input(struct responses_reader *r);

/* `reasoning.effort` and `text.format`, of the body or of an update in mid-history. */
void responses_read_settings(struct responses_reader *r, const struct json_fields *owner);

enum tool_arrival { TOOLS_AT_START, TOOLS_ADDED, TOOLS_FOUND };

void responses_read_tools(struct responses_reader *r, const struct json_fields *owner, enum tool_arrival how);
void responses_read_tool_choice(struct responses_reader *r);

/* Both return a new reference: to the function that a call or a choice names, and to a call's arguments. */
json_t *responses_function_name(const struct json_fields *f, int type);
json_t *responses_call_arguments(const struct json_fields *call, int type);

/* The other way: a new reference to a call's payload. */
json_t *responses_call_payload(int type, const struct buffer *arguments);
