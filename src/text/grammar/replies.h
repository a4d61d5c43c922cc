/* The grammar of a whole reply: free reasoning, then the content and calls that the rules allow, in the
 * model's own syntax. It is the inverse of text/reply.h, and ends just before the id that ends the reply. */
#pragma once

#include "base/error.h"
#include "text/grammar/grammar.h"
#include "text/reply_rules.h"
#include "text/tokenizer.h"

/* Returns the settled root, or RULE_NEVER if a schema is unusable. */
int reply_grammar(struct grammar *g, const struct tokenizer *tokenizer, const struct reply_rules *rules,
                  struct error *err);
