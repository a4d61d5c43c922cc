#include "protocol/protocol.h"

#include "protocol/anthropic/anthropic.h"
#include "protocol/openai/endpoints.h"
#include "protocol/responses/responses.h"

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
