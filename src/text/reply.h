/* Turns the ids that a model generates into the parts of a reply, as they come. Every piece is valid
 * UTF-8, and none shows a control token. One parser serves one reply, on one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "text/chat.h"

/* What a parser needs of a request's rules. Unlike them, it outlives the request's JSON. */
struct reply_form {
    enum call_syntax syntax;
    enum reply_channel channel;
    bool may_think, json_content, must_call;
    json_t *tool_names; /* as the keys of an object; NULL if the reply can have no calls */
};

struct reply_form reply_form_of(const struct reply_rules *rules);
void reply_form_free(struct reply_form *form);

/* A call is a PIECE_CALL with the tool's name, and then its arguments in pieces. PIECE_CALL_END, which has
 * no text, follows only if they make a JSON object. */
struct reply_piece {
    enum piece_kind { PIECE_REASONING, PIECE_CONTENT, PIECE_CALL, PIECE_ARGUMENTS, PIECE_CALL_END } kind;
    int call; /* from 0 */
    const char *text;
    size_t length;
};

/* The piece lives until the call returns. */
typedef void reply_sink(void *context, const struct reply_piece *piece);

struct reply_parser;

/* The format and the form must outlive the parser. */
struct reply_parser *reply_parser_new(const struct chat_format *format, const struct reply_form *form,
                                      reply_sink *sink, void *context);

/* For a continuation of plain text, which is all content and has no end of its own. */
struct reply_parser *reply_parser_new_plain(const struct tokenizer *tokenizer, reply_sink *sink,
                                            void *context);
void reply_parser_free(struct reply_parser *parser); /* takes NULL */

/* Takes the next id. Returns false if the format says that the reply has ended. */
bool reply_parser_feed(struct reply_parser *parser, int32_t id);

/* Whether the next id would be reasoning. */
bool reply_parser_is_reasoning(const struct reply_parser *parser);

/* Sends what was held back, unless the reply has ended already. `cut_short` says that the end was not the
 * model's own choice. */
void reply_parser_finish(struct reply_parser *parser, bool cut_short);
