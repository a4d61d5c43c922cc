/* The frequencies of rotary positions, under the scalings that stretch a model's context. */
#pragma once

#include "model/family.h"

struct rope {
    float frequencies[MAX_HEAD_WIDTH / 2];
    float gain; /* of both queries and keys */
};

/* Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`. YaRN lengthens the context to
 * what it stretches the trained one to, since its users add it without raising max_position_embeddings. */
void rope_read(struct rope *rope, const struct json_fields *config, int head_width, int *context_tokens);
