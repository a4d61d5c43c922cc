#include "text/chat/templated.h"

#include <string.h>

#include "base/alloc.h"
#include "text/json_reader.h"
#include "text/template.h"

/* Ends the content of a partial message, to show where the template put it. Its last character tells
 * whether the template trims content. */
static const char partial_end[] = "CAIRN_PARTIAL_MESSAGE_ENDS_HERE ";

static json_t *joined_content(const struct message *m, const char *ending)
{
    struct buffer text = {0};
    for (size_t i = 0; i < m->n_parts; i++)
        if (m->parts[i].text)
            buffer_add(&text, json_string_value(m->parts[i].text), json_string_length(m->parts[i].text));
    buffer_add_text(&text, ending);
    json_t *content = json_stringn_nocheck(text.data, text.length);
    buffer_free(&text);
    return content;
}

/* Templates expect an object where clients send a string. A string that holds none stays as it is. */
static void parse_arguments(json_t *function)
{
    const json_t *text = json_object_get(function, "arguments");
    if (!json_is_string(text))
        return;
    struct error ignored;
    const size_t length = json_string_length(text);
    json_t *parsed = length ? json_parse_wide(json_string_value(text), length, "", &ignored) : json_object();
    if (parsed)
        json_object_set_new(function, "arguments", parsed);
}

/* Templates differ in what they call reasoning. */
static void alias_reasoning(json_t *message)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;
    for (size_t i = 0; i < COUNT_OF(names) && !reasoning; i++)
        reasoning = json_member(message, names[i]);
    if (reasoning && !json_object_get(message, "thinking"))
        json_object_set(message, "thinking", reasoning);
    if (reasoning)
        json_object_set(message, "reasoning_content", reasoning);
}

static json_t *message_variable(const struct message *m, bool partial)
{
    json_t *message = json_deep_copy(m->source);
    json_object_set_new(message, "role", json_string(role_names[m->role]));
    if (partial || json_member(message, "content"))
        json_object_set_new(message, "content", joined_content(m, partial ? partial_end : ""));
    for (size_t i = 0; i < m->n_calls; i++)
        parse_arguments(json_member(json_array_get(json_member(message, "tool_calls"), i), "function"));
    alias_reasoning(message);
    return message;
}

/* Everything that comes from the request. */
static json_t *untrusted_variables(const struct conversation *c)
{
    json_t *variables = c->template_kwargs ? json_deep_copy(c->template_kwargs) : json_object();
    json_t *messages = json_array();
    for (size_t i = 0; i < c->n_messages; i++)
        json_array_append_new(messages,
                              message_variable(&c->messages[i], c->partial && i + 1 == c->n_messages));
    json_object_set_new(variables, "messages", messages);
    if (c->tools)
        json_object_set_new(variables, "tools", json_deep_copy(c->tools));
    return variables;
}

/* The rest, but for what the request overrides. */
static json_t *trusted_variables(const struct templated_chat *chat, const struct conversation *c,
                                 json_t *untrusted)
{
    json_t *variables = json_deep_copy(chat->special_tokens);
    json_object_set_new(variables, "add_generation_prompt", json_boolean(!c->partial));
    json_object_set_new(variables, "tools", json_null());
    json_object_set_new(variables, "documents", json_null());
    const char *key;
    json_t *value;
    json_object_foreach(untrusted, key, value) json_object_del(variables, key);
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

static bool render_text(const struct templated_chat *chat, const struct conversation *c, struct rendered *out,
                        struct error *err)
{
    const struct template *template = c->tools && chat->with_tools ? chat->with_tools : chat->plain;
    json_t *untrusted = untrusted_variables(c), *trusted = trusted_variables(chat, c, untrusted);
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
    const size_t mark_length = strlen(partial_end) - 1;
    for (size_t end = r->text.length; end >= mark_length; end--) {
        size_t length = end - mark_length;
        if (memcmp(r->text.data + length, partial_end, mark_length) != 0)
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

bool templated_render(const struct templated_chat *chat, const struct tokenizer *tokenizer,
                      const struct conversation *c, struct prompt *out, struct error *err)
{
    out->rules.syntax = CALLS_TAGGED;
    struct rendered r = {0};
    bool ok = render_text(chat, c, &r, err) && (!c->partial || cut_at_partial_end(&r, err));
    if (ok) {
        trust_role_names(&r);
        ok = tokenizer_encode_marked(tokenizer, r.text.data, r.foreign.data, r.text.length, &out->ids, err);
    }
    rendered_free(&r);
    return ok;
}
