/* OpenAI's older APIs, and the routes that open-source servers add beside them. */
#pragma once

#include "protocol/protocol.h"

extern const struct endpoint chat_completions_endpoint, text_completions_endpoint;
extern const struct endpoint model_list_endpoint, model_endpoint;
extern const struct endpoint tokenize_endpoint, detokenize_endpoint;
