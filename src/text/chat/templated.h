/* Chats through a model's Jinja template, with the variables that transformers gives it. What a template
 * cannot say about tools is put in the words of text/chat/convention.h. */
#pragma once

#include "text/chat.h"
#include "text/chat/conversation.h"
#include "text/template.h"

/* What a template can do, found by trying it. */
struct template_traits {
    bool takes_system; /* a first message with that role */
    bool needs_parts;  /* it takes content only as a list of typed parts */
    bool shows_tools;
    enum past_calls { PAST_CALLS_HIDDEN, PAST_CALLS_TAGGED, PAST_CALLS_BARE, PAST_CALLS_OTHER } past_calls;
    int32_t user_end, assistant_end; /* the first control id after each one's text, or -1 */
};

/* Starts as `{0}`. */
struct templated_chat {
    struct template *plain;
    struct template *with_tools; /* NULL unless the model has a separate one */
    json_t *special_tokens;      /* bos_token and its kin, as strings */
    bool thinks;                 /* the template or the tokenizer knows <think> */
    struct template_traits traits;
};

/* Fails with ERR_NOT_FOUND if the folder has no template. Call templated_close after any outcome. */
bool templated_open(struct templated_chat *chat, const char *folder, const struct tokenizer *tokenizer,
                    struct error *err);
void templated_close(struct templated_chat *chat);

/* The rules of `out` have been read. */
bool templated_render(const struct chat_format *format, const struct conversation *c, struct prompt *out,
                      struct error *err);

/* The parts of the above. */

struct template_traits templated_probe(const struct templated_chat *chat, const struct tokenizer *tokenizer);

/* Ends the content of a partial message, to show where the template put it. Its last character tells
 * whether the template trims content. */
#define PARTIAL_END "CAIRN_PARTIAL_MESSAGE_ENDS_HERE "

/* Everything that comes from the request, as a new object. */
json_t *templated_variables(const struct template_traits *traits, const struct conversation *c,
                            const struct reply_rules *rules);

/* The caller calls rendered_free after any outcome. */
bool templated_text(const struct templated_chat *chat, const struct conversation *c,
                    const struct reply_rules *rules, struct rendered *out, struct error *err);
