/* Chats through a model's Jinja template, with the variables that transformers gives it. */
#pragma once

#include "text/chat.h"
#include "text/chat/conversation.h"

/* Starts as `{0}`. */
struct templated_chat {
    struct template *plain;
    struct template *with_tools; /* NULL unless the model has a separate one */
    json_t *special_tokens;      /* bos_token and its kin, as strings */
};

/* Fails with ERR_NOT_FOUND if the folder has no template. Call templated_close after any outcome. */
bool templated_open(struct templated_chat *chat, const char *folder, const json_t *tokenizer_config,
                    struct error *err);
void templated_close(struct templated_chat *chat);

bool templated_render(const struct templated_chat *chat, const struct tokenizer *tokenizer,
                      const struct conversation *c, struct prompt *out, struct error *err);
