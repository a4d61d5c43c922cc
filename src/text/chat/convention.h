/* Plain words for what a template has no way to say: which tools there are, what was called and what came of
 * it, and what the reply must be. Calls are written as CALLS_TAGGED, exactly as the model was made to write
 * them, so that a turn's prompt and reply are the start of the next turn's prompt. */
#pragma once

#include "text/chat/conversation.h"
#include "text/reply_rules.h"

/* Each adds to the text of a message, after a break if there is any. */
void convention_add_tools(struct buffer *text, const json_t *tools);
void convention_add_calls(struct buffer *text, const struct tool_call *calls, size_t count);
void convention_add_result(struct buffer *text, const struct buffer *result);
void convention_add_demands(struct buffer *text, const struct reply_rules *rules); /* perhaps none */

/* Turns that show calls being made, as a new array of messages. A small model copies what earlier turns did,
 * but takes little notice of instructions. */
json_t *convention_examples(const json_t *tools);
