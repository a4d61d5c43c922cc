/* The parameters of OpenAI, vLLM and llama.cpp that would change a result, and that cairn lacks. A name that
 * is neither here nor read elsewhere is passed over, as `user`, `metadata` and `store` should be. */
#pragma once

#include "base/json.h"

void refuse_for_rendering(const struct json_fields *body); /* what would change a chat's prompt */
void refuse_for_chat(const struct json_fields *body);      /* the rest, for Chat Completions */
void refuse_for_text(const struct json_fields *body);      /* all, for Completions */
