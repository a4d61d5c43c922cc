/* Turns a conversation into the ids of a prompt, in the format that a model was trained on: Kimi's
 * own encoding, or a Jinja template. A format never changes once open, so any thread may use it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"
#include "text/content.h"
#include "text/reply_rules.h"
#include "text/tokenizer.h"

struct chat_format;

struct prompt {
    struct id_list ids;
    struct id_list message_ends;      /* as engine/job.h wants them */
    struct placeholders placeholders; /* in order */
    int n_unbilled;                   /* last ids that the model's makers leave out of `prompt_tokens` */
    bool content_begun;               /* by a partial message */
    struct reply_rules rules;
};

void prompt_free(struct prompt *prompt);

/* Chooses Kimi's encoding if the tokenizer has its control tokens, and otherwise the folder's chat
 * template. Fails with ERR_NOT_FOUND if there is neither. The tokenizer must outlive the format. */
struct chat_format *chat_format_open(const char *folder, const struct tokenizer *tokenizer,
                                     struct error *err);
void chat_format_close(struct chat_format *format);

/* The id that ends a reply, or -1 if the format names none. */
int32_t chat_end_id(const struct chat_format *format);

/* Parses a Chat Completions body for chat_render, and returns a new reference. `what` names the text
 * in messages. */
json_t *chat_parse_request(const char *text, size_t length, const char *what, struct error *err);

/* Renders a request, with the opening of the reply, into `out`, which starts as `{0}`. The caller calls
 * prompt_free after any outcome. Text from the request or from its files never becomes a control token. */
bool chat_render(const struct chat_format *format, const json_t *request, struct chat_files files,
                 struct prompt *out, struct error *err);

/* Sets to -infinity the logits of ids that no reply may hold: those that frame an image, and those by which
 * the vocabulary is padded beyond the tokenizer. */
void chat_forbid(const struct chat_format *format, float *logits, int vocab_size);
