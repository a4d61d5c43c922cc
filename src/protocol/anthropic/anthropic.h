/* Anthropic's Messages API. request.c and history.c translate a body; reply.c writes the answer. */
#pragma once

#include "protocol/translation.h"

extern const struct endpoint anthropic_messages_endpoint, anthropic_count_endpoint;

struct anthropic_options {
    bool streamed;
    bool hides_thinking; /* it then travels in the signature alone */
    int64_t max_tokens;  /* as asked */
};

/* Ends as translation_finish does, or else refuses the exchange and returns false. */
bool anthropic_read(struct exchange *x, const struct exchange_input *input, int *n_tokens,
                    struct anthropic_options *options);

struct anthropic_reader {
    struct translation translation;
    struct json_fields body;
    json_t *deferred; /* from the name of a tool that waits for a tool_reference, to its index in `tools` */
};

/* Translates `system` and `messages`. */
void anthropic_read_history(struct anthropic_reader *r);

void anthropic_read_tool(struct anthropic_reader *r, const struct json_fields *tool, bool here);
void anthropic_read_effort(struct anthropic_reader *r, const struct json_fields *owner);
