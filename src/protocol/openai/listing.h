/* The `logprobs` of one choice of Completions: four lists, with an item for each token. */
#pragma once

#include "protocol/openai/tokens.h"
#include "protocol/wire.h"

struct listing {
    struct token_style style;
    struct wire_list names, scores, alternatives, offsets;

    size_t n_characters;      /* of the choice's text, so far */
    struct buffer unfinished; /* the start of the next character */

    const struct id_list *prompt;
    const json_t *written; /* the prompt as the client gave it: a string, or not */
    size_t n_prompt_listed, n_bytes_listed;
};

/* Makes the choice's text begin with its prompt, and lists the first token, which has no score. Both
 * arguments must outlive the listing. */
void listing_echo(struct listing *l, const struct id_list *prompt, const json_t *written);

void listing_add(struct listing *l, const struct token_report *report);

/* What was listed since the last call, as a new object. */
json_t *listing_take(struct listing *l);
void listing_free(struct listing *l);
