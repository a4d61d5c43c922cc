#include "text/chat/templated.h"

#include <string.h>

#include "text/chat/format.h"

/* All that does not come from the request, but for what the request overrides. */
static json_t *trusted_variables(const struct templated_chat *chat, const struct conversation *c,
                                 json_t *untrusted)
{
    json_t *variables = json_deep_copy(chat->special_tokens);
    json_object_set_new(variables, "add_generation_prompt", json_boolean(!c->partial));
    json_object_set_new(variables, "tools", json_null());
    json_object_set_new(variables, "documents", json_null());
    const char *key;
    json_t *value;
    json_object_foreach (untrusted, key, value)
        json_object_del(variables, key);
    return variables;
}

/* Returns whether any message had no content. */
static bool fill_missing_content(json_t *messages)
{
    bool filled = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!json_member(message, "content")) {
            json_object_set_new(message, "content", json_string(""));
            filled = true;
        }
    }
    return filled;
}

bool templated_text(const struct templated_chat *chat, const struct conversation *c,
                    const struct reply_rules *rules, struct rendered *out, struct error *err)
{
    json_t *untrusted = templated_variables(&chat->traits, c, rules);
    json_t *trusted = trusted_variables(chat, c, untrusted);
    const struct template *template =
        json_member(untrusted, "tools") && chat->with_tools ? chat->with_tools : chat->plain;
    bool ok = template_render(template, trusted, untrusted, out, err);
    /* Clients send null content with tool calls. Some templates look for that, and others fail on it. */
    if (!ok && fill_missing_content(json_object_get(untrusted, "messages"))) {
        rendered_free(out);
        *out = (struct rendered){0};
        ok = template_render(template, trusted, untrusted, out, err);
    }
    json_decref(trusted);
    json_decref(untrusted);
    return ok || error_prefix(err, "the chat template failed");
}

static bool is_foreign_space(const struct rendered *r, size_t at)
{
    const char c = r->text.data[at];
    return (c == ' ' || (c >= '\t' && c <= '\r')) && r->foreign.data[at];
}

/* Drops what the template wrote after the content of a partial message. */
static bool cut_at_partial_end(struct rendered *r, struct error *err)
{
    const size_t mark_length = strlen(PARTIAL_END) - 1;
    for (size_t end = r->text.length; end >= mark_length; end--) {
        size_t length = end - mark_length;
        if (memcmp(r->text.data + length, PARTIAL_END, mark_length) != 0)
            continue;
        const bool trims = !is_foreign_space(r, end);
        while (trims && length > 0 && is_foreign_space(r, length - 1))
            length--;
        buffer_truncate(&r->text, length);
        return true;
    }
    return error_set(err, ERR_INVALID,
                     "the chat template leaves out the last message's content; remove \"partial\" from it");
}

/* Some templates build a control token from a role, as in '<|' + message.role + '|>'. The names of the
 * roles are ours, although they arrive with the messages. */
static void trust_role_names(struct rendered *r)
{
    for (size_t start = 0, end = 0; start < r->text.length; start = ++end) {
        while (end < r->text.length && r->foreign.data[end])
            end++;
        for (int role = 0; role < N_ROLES && end > start; role++)
            if (strlen(role_names[role]) == end - start &&
                memcmp(r->text.data + start, role_names[role], end - start) == 0)
                memset(r->foreign.data + start, 0, end - start);
    }
}

/* Whether the template's own last words, but for line feeds, are these. */
static bool ends_with(const struct rendered *r, const char *words)
{
    size_t end = r->text.length;
    while (end > 0 && r->text.data[end - 1] == '\n')
        end--;
    const size_t length = strlen(words);
    return end >= length && memcmp(r->text.data + end - length, words, length) == 0 &&
           !r->foreign.data[end - 1];
}

/* A template may open the reasoning for the model, or open and close it to turn thinking off. */
static void complete_rules(const struct templated_chat *chat, const struct rendered *r, struct prompt *p)
{
    struct reply_rules *rules = &p->rules;
    rules->syntax = chat->traits.past_calls == PAST_CALLS_BARE ? CALLS_BARE : CALLS_TAGGED;
    rules->parallel_calls &= rules->syntax != CALLS_BARE;
    rules->channel = ends_with(r, "<think>") ? CHANNEL_REASONING : CHANNEL_CONTENT;
    rules->may_think =
        chat->thinks && !p->content_begun && rules->channel == CHANNEL_CONTENT && !ends_with(r, "</think>");
}

static void find_message_ends(const struct template_traits *traits, struct prompt *p)
{
    for (size_t i = 0; i < p->ids.count; i++)
        if (p->ids.ids[i] == traits->user_end || p->ids.ids[i] == traits->assistant_end)
            id_list_add(&p->message_ends, (int32_t)i + 1);
}

static bool place_mismatch(struct error *err)
{
    return error_set(err, ERR_INVALID,
                     "the chat template does not show each image once; put the images in a user's message");
}

/* The template wrote one placeholder for each image. Puts the image's whole wrapper there. */
static bool wrap_images(const struct chat_format *format, const struct conversation *c,
                        const struct id_list *ids, struct prompt *out, struct error *err)
{
    size_t at = 0;
    for (const struct message *m = c->messages; m < c->messages + c->n_messages; m++) {
        for (size_t i = 0; i < m->n_parts; i++) {
            if (!m->parts[i].image)
                continue;
            while (at < ids->count && ids->ids[at] != format->images.placeholder)
                id_list_add(&out->ids, ids->ids[at++]);
            if (!image_wrap(&format->images, format->tokenizer, m->parts[i].image, out, err))
                return false;
            if (at++ == ids->count)
                return place_mismatch(err);
        }
    }
    for (; at < ids->count; at++) {
        if (ids->ids[at] == format->images.placeholder && out->placeholders.count > 0)
            return place_mismatch(err);
        id_list_add(&out->ids, ids->ids[at]);
    }
    return true;
}

bool templated_render(const struct chat_format *format, const struct conversation *c, struct prompt *out,
                      struct error *err)
{
    const struct templated_chat *chat = &format->templated;
    struct rendered r = {0};
    struct id_list ids = {0};
    bool ok = templated_text(chat, c, &out->rules, &r, err) && (!c->partial || cut_at_partial_end(&r, err));
    if (ok) {
        complete_rules(chat, &r, out);
        trust_role_names(&r);
        ok =
            tokenizer_encode_marked(format->tokenizer, r.text.data, r.foreign.data, r.text.length, &ids, err);
    }
    rendered_free(&r);
    ok = ok && wrap_images(format, c, &ids, out, err);
    find_message_ends(&chat->traits, out);
    id_list_free(&ids);
    return ok;
}
