/* Turns a conversation into the variables of a template, to suit what that template can do.
 *
 * Until the last step a message's content is one string, in which an image is a byte that UTF-8 never has.
 * So no client can write one, and whatever is added to a text leaves its images in place. */
#include <string.h>

#include "base/alloc.h"
#include "text/chat/convention.h"
#include "text/chat/templated.h"
#include "text/json_reader.h"

static const char IMAGE_BYTE = '\xFF';

static void add_string(struct buffer *text, const json_t *string)
{
    if (string)
        buffer_add(text, json_string_value(string), json_string_length(string));
}

static struct buffer joined_content(const struct message *m)
{
    struct buffer text = {0};
    for (size_t i = 0; i < m->n_parts; i++) {
        add_string(&text, m->parts[i].text);
        if (m->parts[i].image)
            buffer_add_char(&text, IMAGE_BYTE);
    }
    return text;
}

/* Frees the text. */
static void set_content(json_t *message, struct buffer *text)
{
    json_object_set_new(message, "content", json_stringn_nocheck(buffer_text(text), text->length));
    buffer_free(text);
}

static struct buffer content_of(const json_t *message)
{
    struct buffer text = {0};
    add_string(&text, json_member(message, "content"));
    return text;
}

static bool has_role(const json_t *message, enum role role)
{
    return json_is_text(json_member(message, "role"), role_names[role]);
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

/* Some templates take the mere key `tool_calls` to mean that there is a call. */
static json_t *message_variable(const struct message *m, bool partial, bool calls_in_words)
{
    json_t *shallow = json_copy((json_t *)m->source);
    if (json_member(shallow, "content")) /* its files may be large */
        json_object_set_new(shallow, "content", json_string(""));
    json_t *message = json_deep_copy(shallow);
    json_decref(shallow);
    json_object_set_new(message, "role", json_string(role_names[m->role]));
    json_object_del(message, "tools");
    if (m->n_calls == 0 || calls_in_words)
        json_object_del(message, "tool_calls");
    for (size_t i = 0; i < m->n_calls; i++)
        parse_arguments(json_member(json_array_get(json_member(message, "tool_calls"), i), "function"));
    alias_reasoning(message);

    struct buffer text = joined_content(m);
    if (m->tools)
        convention_add_tools(&text, m->tools);
    if (calls_in_words)
        convention_add_calls(&text, m->calls, m->n_calls);
    if (partial)
        buffer_add_text(&text, PARTIAL_END);
    if (text.length > 0 || json_member(message, "content"))
        set_content(message, &text);
    buffer_free(&text);
    return message;
}

/* Results, and whatever the user says right after them, make one turn, since roles may have to alternate.
 * Returns the index of the first message after those. */
static size_t add_results_as_user(json_t *messages, const struct conversation *c, size_t i)
{
    struct buffer text = {0};
    for (; i < c->n_messages && c->messages[i].role == ROLE_TOOL; i++) {
        struct buffer result = joined_content(&c->messages[i]);
        convention_add_result(&text, &result);
        buffer_free(&result);
    }
    if (i < c->n_messages && c->messages[i].role == ROLE_USER) {
        struct buffer more = joined_content(&c->messages[i++]);
        buffer_add_text(&text, "\n\n");
        buffer_add(&text, buffer_text(&more), more.length);
        buffer_free(&more);
    }
    json_t *message = json_pack("{s:s}", "role", "user");
    set_content(message, &text);
    json_array_append_new(messages, message);
    return i;
}

/* Dynamic tools join `tools` if that is not NULL, and are otherwise described where they stand. */
static json_t *messages_variable(const struct conversation *c, json_t *tools, bool calls_in_words)
{
    json_t *messages = json_array();
    for (size_t i = 0; i < c->n_messages;) {
        const struct message *m = &c->messages[i];
        if (m->role == ROLE_TOOL && calls_in_words) {
            i = add_results_as_user(messages, c, i);
            continue;
        }
        i++;
        if (m->tools && tools)
            json_array_extend(tools, (json_t *)m->tools);
        else
            json_array_append_new(messages,
                                  message_variable(m, c->partial && i == c->n_messages, calls_in_words));
    }
    return messages;
}

static void insert_examples(json_t *messages, const json_t *tools)
{
    json_t *examples = convention_examples(tools);
    size_t at = 0;
    while (has_role(json_array_get(messages, at), ROLE_SYSTEM))
        at++;
    for (size_t i = 0; i < json_array_size(examples); i++)
        json_array_insert(messages, at + i, json_array_get(examples, i));
    json_decref(examples);
}

static void describe_tools(json_t *messages, const json_t *tools, bool takes_system)
{
    insert_examples(messages, tools);
    if (takes_system && !has_role(json_array_get(messages, 0), ROLE_SYSTEM))
        json_array_insert_new(messages, 0, json_pack("{s:s}", "role", "system"));
    json_t *first = json_array_get(messages, 0);
    struct buffer text = takes_system ? content_of(first) : (struct buffer){0};
    convention_add_tools(&text, tools);
    if (!takes_system) {
        buffer_add_text(&text, "\n\n");
        add_string(&text, json_member(first, "content"));
    }
    set_content(first, &text);
}

/* Demands change from turn to turn, so they come last, where they spoil least of a cached prompt. */
static void add_demands(json_t *messages, const struct reply_rules *rules)
{
    size_t count = json_array_size(messages);
    while (count > 0 && has_role(json_array_get(messages, count - 1), ROLE_ASSISTANT))
        count--;
    if (count == 0)
        return;
    json_t *last = json_array_get(messages, count - 1);
    struct buffer text = content_of(last);
    const size_t before = text.length;
    convention_add_demands(&text, rules);
    if (text.length > before)
        set_content(last, &text);
    buffer_free(&text);
}

static void split_into_parts(json_t *message, bool always)
{
    const json_t *content = json_member(message, "content");
    const char *text = content ? json_string_value(content) : "", *end = text + json_string_length(content);
    if (!always && !memchr(text, IMAGE_BYTE, (size_t)(end - text)))
        return;
    json_t *parts = json_array();
    do {
        const char *image = memchr(text, IMAGE_BYTE, (size_t)(end - text));
        const size_t length = (size_t)((image ? image : end) - text);
        if (image != text)
            json_array_append_new(parts, json_pack("{s:s, s:s%}", "type", "text", "text", text, length));
        if (image)
            json_array_append_new(parts, json_pack("{s:s}", "type", "image"));
        text = image ? image + 1 : end;
    } while (text < end);
    json_object_set_new(message, "content", parts);
}

static bool declares_tools(const struct conversation *c)
{
    for (size_t i = 0; i < c->n_messages; i++)
        if (c->messages[i].tools)
            return true;
    return c->tools != NULL;
}

/* A template that would teach the model a syntax that we cannot read is not shown the tools. */
json_t *templated_variables(const struct template_traits *traits, const struct conversation *c,
                            const struct reply_rules *rules)
{
    const bool unreadable = traits->past_calls == PAST_CALLS_OTHER;
    const bool calls_in_words = traits->past_calls == PAST_CALLS_HIDDEN || (unreadable && declares_tools(c));
    json_t *tools = NULL;
    if (traits->shows_tools && !unreadable)
        tools = c->tools ? json_copy((json_t *)c->tools) : json_array();
    json_t *messages = messages_variable(c, tools, calls_in_words);
    add_demands(messages, rules);
    if (c->tools && !tools)
        describe_tools(messages, c->tools, traits->takes_system);
    for (size_t i = 0; i < json_array_size(messages); i++)
        split_into_parts(json_array_get(messages, i), traits->needs_parts);

    json_t *variables = c->template_kwargs ? json_deep_copy(c->template_kwargs) : json_object();
    json_object_set_new(variables, "messages", messages);
    if (json_array_size(tools) > 0)
        json_object_set(variables, "tools", tools);
    const enum thinking thinking = thinking_asked(c->request);
    if (thinking != THINKING_UNSAID && !json_member(variables, "enable_thinking"))
        json_object_set_new(variables, "enable_thinking", json_boolean(thinking == THINKING_ON));
    json_decref(tools);
    return variables;
}
