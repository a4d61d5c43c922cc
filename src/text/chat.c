#include "text/chat.h"

#include <math.h>

#include "base/alloc.h"
#include "text/chat/format.h"
#include "text/chat/kimi.h"
#include "text/chat/rules.h"
#include "text/json_reader.h"

struct chat_format *chat_format_open(const char *folder, const struct tokenizer *tokenizer, struct error *err)
{
    struct chat_format *format = xcalloc(1, sizeof *format);
    format->tokenizer = tokenizer;
    format->images = image_marks_find(tokenizer);
    format->is_kimi = xtml_find_marks(tokenizer, &format->marks);
    if (format->is_kimi) {
        format->end_id = format->marks.end_of_message; /* not its eos_token, which chats never use */
        return format;
    }
    if (!templated_open(&format->templated, folder, tokenizer, err)) {
        chat_format_close(format);
        return NULL;
    }
    const char *eos = json_string_value(json_object_get(format->templated.special_tokens, "eos_token"));
    format->end_id = eos ? tokenizer_find_control(tokenizer, eos) : -1;
    return format;
}

void chat_format_close(struct chat_format *format)
{
    if (!format)
        return;
    templated_close(&format->templated);
    id_list_free(&format->images.ids);
    free(format);
}

int32_t chat_end_id(const struct chat_format *format)
{
    return format->end_id;
}

json_t *chat_parse_request(const char *text, size_t length, const char *what, struct error *err)
{
    return json_parse_wide(text, length, what, err);
}

bool chat_render(const struct chat_format *format, const json_t *request, struct chat_files files,
                 struct prompt *out, struct error *err)
{
    struct conversation c;
    bool ok = conversation_read(request, files, &c, err) && rules_read(&c, &out->rules, err);
    out->content_begun = ok && c.partial && message_has_content(&c.messages[c.n_messages - 1]);
    if (ok && format->is_kimi)
        ok = kimi_render(format, &c, out, err);
    else if (ok)
        ok = templated_render(format, &c, out, err);
    conversation_free(&c);
    return ok;
}

void prompt_free(struct prompt *prompt)
{
    id_list_free(&prompt->ids);
    id_list_free(&prompt->message_ends);
    free(prompt->placeholders.items);
    free(prompt->rules.tools);
}

void chat_forbid(const struct chat_format *format, float *logits, int vocab_size)
{
    const struct id_list *marks = &format->images.ids;
    for (size_t i = 0; i < marks->count; i++)
        if (marks->ids[i] < vocab_size)
            logits[marks->ids[i]] = -INFINITY;
    for (int id = tokenizer_size(format->tokenizer); id < vocab_size; id++)
        logits[id] = -INFINITY;
}
