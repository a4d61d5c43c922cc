/* Llama's variants. Each has a config reader of its own, and shares all the rest. */
#pragma once

#include "model/family.h"

struct llama_variant {
    /* For a config that leaves them out. Zero derives the last two from the number of heads. */
    int context_tokens, n_kv_heads, head_width;
    bool head_norms; /* each head's query and key get an RMS norm before they are turned */
    bool ffn_biases;
};

void llama_read_config(struct model *m, const struct json_fields *config, struct llama_variant variant);

void qwen3_read_config(struct model *m, const struct json_fields *config);
