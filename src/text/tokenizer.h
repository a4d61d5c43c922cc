/* Text to token ids and back. A tokenizer never changes once open, so any thread may use it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

struct tokenizer;

/* Reads `tiktoken.model`, or else `tokenizer.json`, with `tokenizer_config.json`, from a model folder.
 * Fails with ERR_NOT_FOUND if the folder has neither. */
struct tokenizer *tokenizer_open(const char *folder, struct error *err);
void tokenizer_close(struct tokenizer *t);

enum encode_flags {
    ENCODE_PLAIN = 0,        /* the spelling of a control token is ordinary text */
    ENCODE_CONTROL = 1 << 0, /* the spelling of a control token gives its id */
    ENCODE_FRAME = 1 << 1,   /* adds what the tokenizer puts around a whole text, such as a first BOS */
};

/* Adds the ids of `text` to `out`. Fails if the text is not UTF-8. */
bool tokenizer_encode(const struct tokenizer *t, const char *text, size_t length, unsigned flags,
                      struct id_list *out, struct error *err);

/* Like ENCODE_CONTROL, for text that several hands wrote. `foreign` holds 0 or 1 for each byte, and a
 * control token's spelling is ordinary text if any of its bytes has a 1. */
bool tokenizer_encode_marked(const struct tokenizer *t, const char *text, const char *foreign, size_t length,
                             struct id_list *out, struct error *err);

/* Whether words have a longest length. If not, encoding takes memory in proportion to the longest. */
bool tokenizer_cuts_long_words(const struct tokenizer *t);

/* One more than the highest id. A model's vocabulary may be padded beyond it. */
int32_t tokenizer_size(const struct tokenizer *t);

/* A token's bytes, which may end inside a character; for a control token, its spelling. An id that
 * the tokenizer does not know has none. */
const char *tokenizer_bytes(const struct tokenizer *t, int32_t id, size_t *length);

/* Control tokens are the 256 after the ranks of tiktoken.model, or the "special" ones of tokenizer.json. */
bool tokenizer_is_control(const struct tokenizer *t, int32_t id);

/* The id of the control token with this spelling, or -1. */
int32_t tokenizer_find_control(const struct tokenizer *t, const char *spelling);

/* The folder's tokenizer_config.json, or an empty object. It lives as long as the tokenizer. */
const json_t *tokenizer_config(const struct tokenizer *t);
