/* Choosing the next token from logits.
 *
 * Biases and penalties come first, then the temperature, and then top-k, top-p and min-p, each on what the
 * one before it left. Equal logits rank by the lower id. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/random.h"

struct scored_token {
    int32_t id;
    float value;
};

struct sampling {
    float temperature; /* 0 is greedy */
    int top_k;         /* 0 keeps all */
    float top_p, min_p;
    float presence_penalty, frequency_penalty; /* on generated tokens */
    float repetition_penalty;                  /* on those and the prompt's; 1 is none */
    uint64_t seed;
    const struct scored_token *biases;
    size_t n_biases;
};

/* One sequence's sampler. */
struct sampler {
    struct sampling settings;
    struct random random;
    int vocab_size;
    int32_t *uses; /* only with penalties: for each id, twice the times generated, plus 1 if in the prompt */
};

void sampler_init(struct sampler *s, struct sampling settings, int vocab_size, const int32_t *prompt,
                  size_t n_prompt);
void sampler_free(struct sampler *s);

/* Logits must be finite, or -infinity for a forbidden token; they are overwritten. `scratch` has room for
 * the vocabulary. Returns -1 if every token is forbidden. */
int32_t sampler_choose(struct sampler *s, float *logits, struct scored_token *scratch);

bool logits_are_finite(const float *logits, int n);

/* What must be taken from a logit to make it a log-probability. */
double logits_normalizer(const float *logits, int n);

/* The k largest, largest first. k <= n. */
void logits_top(struct scored_token *top, int k, const float *logits, int n);
