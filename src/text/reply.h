/* Turns the ids that a model generates into the parts of a reply, as they come. Every piece is valid
 * UTF-8, and none shows a control token. One parser serves one reply, on one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "text/chat.h"

/* Receives a piece of text, never empty, which lives until the call returns. */
typedef void reply_sink(void *context, enum reply_channel channel, const char *text, size_t length);

struct reply_parser;

/* `channel` is the prompt's. The format must outlive the parser. */
struct reply_parser *reply_parser_new(const struct chat_format *format, enum reply_channel channel,
                                      reply_sink *sink, void *context);

/* For a continuation of plain text, which is all content and has no end of its own. */
struct reply_parser *reply_parser_new_plain(const struct tokenizer *tokenizer, reply_sink *sink,
                                            void *context);
void reply_parser_free(struct reply_parser *parser);

/* Takes the next id. Returns false if the format says that this id ended the reply. */
bool reply_parser_feed(struct reply_parser *parser, int32_t id);

/* Sends what was held back. Call it once, however the reply ended. */
void reply_parser_finish(struct reply_parser *parser);
