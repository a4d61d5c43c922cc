/* Keeps a reply within its rules, by forbidding tokens. docs/schemas.md says what is enforced.
 *
 *     rules -> grammar (grammar/replies.h, grammar/schema.h) -> matcher -> mask over the token index
 *
 * A reply never reaches a dead end: some token is always allowed, and an end id only once the reply is whole.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "text/tokenizer.h"

struct reply_rules;
struct token_index;
struct constraint;
struct constraint_cursor;

/* The vocabulary, arranged for walking. Made once for a model; any thread may use it. `end_ids` end a reply.
 * The tokenizer must outlive the index, and the index its constraints. */
struct token_index *token_index_new(const struct tokenizer *t, const struct id_list *end_ids, int vocab_size);
void token_index_free(struct token_index *index);

/* Compiles rules; this may be slow, and runs off the engine's thread. Sets *out to NULL if they forbid
 * nothing. An unusable schema is ERR_INVALID or ERR_UNSUPPORTED, and the message begins with its field. It
 * keeps no pointer to the rules. */
bool constraint_new(struct constraint **out, const struct token_index *index, const struct reply_rules *rules,
                    struct error *err);
void constraint_free(struct constraint *c);

/* Its memory once its cache of masks is full. Takes NULL. */
uint64_t constraint_bytes(const struct constraint *c);

/* One reply's place. Any thread may make or free a cursor, but the cursors of one constraint share a cache of
 * masks, so they all move on one thread. */
struct constraint_cursor *constraint_cursor_new(struct constraint *c);
void constraint_cursor_free(struct constraint_cursor *cursor);

/* Sets to -INFINITY those of the vocab_size logits whose tokens may not come next. While the model's first
 * choice keeps being one of them, it also favours the tokens that close what is open. */
void constraint_forbid(struct constraint_cursor *cursor, float *logits);

/* `id` is one that constraint_forbid allowed. */
void constraint_accept(struct constraint_cursor *cursor, int32_t id);
