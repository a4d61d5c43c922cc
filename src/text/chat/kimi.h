/* The chat encoding of Kimi K3 and K3.1 Pro. A prompt is, in this order:
 *
 *     the tools, the effort, the messages, the tool choice, the response format, the reply's opening
 *
 * All but the messages and the opening are notes: system messages with a fixed wording. */
#pragma once

#include "text/chat.h"
#include "text/chat/conversation.h"
#include "text/chat/xtml.h"

/* The rules of `out` have been read. */
bool kimi_render(const struct chat_format *format, const struct conversation *c, struct prompt *out,
                 struct error *err);

/* What the request says of thinking. */
struct kimi_options {
    bool thinking;
    const char *effort; /* "low", "high" or "max"; NULL for no note */
};

bool kimi_read_options(const json_t *request, struct kimi_options *out, struct error *err);

/* Writes the `tools` element of an assistant's message. */
void kimi_write_calls(struct xtml *x, const struct tool_call *calls, size_t count);
