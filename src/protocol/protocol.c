#include "protocol/protocol.h"

#include "protocol/anthropic/anthropic.h"
#include "protocol/fault.h"
#include "protocol/openai/endpoints.h"
#include "protocol/responses/responses.h"
#include "protocol/wire.h"

const struct endpoint *const endpoints[] = {
    &chat_completions_endpoint,
    &text_completions_endpoint,
    &model_list_endpoint,
    &model_endpoint,
    &tokenize_endpoint,
    &detokenize_endpoint,
    &responses_endpoint,
    &responses_count_endpoint,
    &responses_get_endpoint,
    &responses_delete_endpoint,
    &anthropic_messages_endpoint,
    &anthropic_count_endpoint,
    NULL,
};

void protocol_write_error(struct buffer *out, enum dialect dialect, int status, const char *message,
                          const char *request_id)
{
    const struct fault fault = fault_with_status(status, message);
    wire_add_json(out, fault_as_json(&fault, dialect, request_id));
}
