/* Tokens and their log-probabilities, as replies show them. */
#pragma once

#include "request/request.h"

struct token_style {
    const struct tokenizer *tokenizer; /* may be NULL */
    bool as_ids;                       /* every token's name is "token_id:N" */
};

/* A token's bytes, or none if there is no tokenizer. A control token has its spelling only if `spelled`. */
const char *token_bytes(const struct tokenizer *t, int32_t id, bool spelled, size_t *length);

/* Adds the text of these ids, with control tokens spelled out, and U+FFFD where it is not UTF-8. */
void tokens_add_text(struct buffer *out, const struct tokenizer *t, const int32_t *ids, size_t count);

/* About the most bytes that these tokens take in JSON, as one text or as their names or pieces. */
uint64_t tokens_written_length(const struct tokenizer *t, const struct id_list *ids);

/* The rest return new references. */
json_t *bytes_as_json(const char *bytes, size_t length);

/* A string without NULs, so that it can be a key: the token's text, or "bytes:\xe2\x80" if that is not text
 * by itself, or "token_id:N" if it has none. */
json_t *token_name(struct token_style style, int32_t id);

/* An entry of `logprobs.content` in Chat Completions. Entries join up to the text that was generated, so a
 * control token's is empty; `id` tells which it is. */
json_t *token_as_chat_entry(struct token_style style, const struct token_report *report);

/* An entry of `logprobs.top_logprobs` in Completions: the likeliest tokens and the chosen one, by name. */
json_t *token_alternatives(struct token_style style, const struct token_report *report);

json_t *logprob_as_json(float logprob);
