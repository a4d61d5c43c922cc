/* `cache_control` is never read: every prefix is cached without being asked. */
#include <string.h>

#include "protocol/anthropic/anthropic.h"
#include "protocol/seal.h"

static bool is_type(const struct json_fields *block, const char *type)
{
    return json_is_text(json_member(block->object, "type"), type);
}

/* `content` and `system` are a string or blocks. Adds the first, or returns the number of the second. */
static size_t count_blocks(const struct json_fields *owner, const char *key, json_t *parts)
{
    const json_t *content = json_member(owner->object, key);
    if (json_is_string(content))
        parts_add(parts, content);
    else if (content && !json_is_array(content))
        json_field_fail(owner, key, "must be a string or an array of blocks");
    return *owner->ok ? json_array_size(content) : 0;
}

static void add_line(json_t *parts, const struct json_fields *block, const char *key)
{
    if (!json_field_string(block, key, NULL))
        return;
    parts_add(parts, json_member(block->object, key));
    parts_add_text(parts, "\n");
}

/* Returns the member of a `source` that holds its file. */
static const char *find_file(const struct json_fields *source)
{
    enum { BASE64, URL, STORED };
    json_field_require(source, "type");
    const int type =
        json_field_choice(source, "type", BASE64, (const char *[]){"base64", "url", "file", NULL});
    if (type == STORED)
        field_refuse_file_id(source);
    return type == URL ? "url" : "data";
}

static void read_image(const struct json_fields *block, json_t *parts)
{
    json_field_require(block, "source");
    const struct json_fields source = json_field_object(block, "source");
    parts_add_image(parts, &source, find_file(&source));
}

/* A document or a search result: what it is called, and then its contents. */
static void read_quotation(const struct json_fields *block, json_t *parts)
{
    struct json_fields holder = *block;
    add_line(parts, block, "title");
    if (is_type(block, "search_result")) {
        add_line(parts, block, "source");
    } else {
        add_line(parts, block, "context");
        json_field_require(block, "source");
        holder = json_field_object(block, "source");
        if (is_type(&holder, "text"))
            add_line(parts, &holder, "data");
        else if (!is_type(&holder, "content"))
            parts_add_file(parts, &holder, find_file(&holder), NULL,
                           json_field_string(&holder, "media_type", NULL));
    }
    const struct json_fields citations = json_field_object(block, "citations");
    if (json_field_bool(&citations, "enabled", false))
        json_field_fail(&citations, "enabled", "is not supported; ask for sources in the prompt");
    const size_t n_blocks = count_blocks(&holder, "content", parts);
    for (size_t i = 0; i < n_blocks; i++) {
        const struct json_fields inner = json_field_item(&holder, "content", i);
        if (is_type(&inner, "text"))
            add_line(parts, &inner, "text");
        else if (is_type(&inner, "image"))
            read_image(&inner, parts);
        else
            field_refuse_type(&inner, "but only text and images may stand here");
    }
}

/* Any block that may stand wherever text may. */
static void read_content_block(const struct json_fields *block, json_t *parts)
{
    if (is_type(block, "text"))
        parts_add(parts, field_text(block, "text"));
    else if (is_type(block, "document") || is_type(block, "search_result"))
        read_quotation(block, parts);
    else if (is_type(block, "image"))
        read_image(block, parts);
    else
        field_refuse_type(block, "which cairn does not take in this place");
}

static void load_deferred_tool(struct anthropic_reader *r, const json_t *name)
{
    const json_t *index = name ? json_object_get(r->deferred, json_string_value(name)) : NULL;
    if (!index)
        return;
    const struct json_fields tool = json_field_item(&r->body, "tools", (size_t)json_integer_value(index));
    anthropic_read_tool(r, &tool, true);
    json_object_del(r->deferred, json_string_value(name));
}

static void read_tool_result(struct anthropic_reader *r, const struct json_fields *result)
{
    json_t *parts = json_array();
    if (json_field_bool(result, "is_error", false))
        parts_add_text(parts, "Error: ");
    const size_t n_blocks = count_blocks(result, "content", parts);
    for (size_t i = 0; i < n_blocks; i++) {
        const struct json_fields block = json_field_item(result, "content", i);
        if (is_type(&block, "tool_reference")) {
            load_deferred_tool(r, field_text(&block, "tool_name"));
            parts_add_text(parts, "Loaded the tool ");
            add_line(parts, &block, "tool_name");
        } else {
            read_content_block(&block, parts);
        }
    }
    translation_add_result(&r->translation, field_text(result, "tool_use_id"), parts,
                           origin_of(result, NULL).text);
}

/* Results become messages of their own. They must follow their calls at once, so any text comes last. */
static void read_user(struct anthropic_reader *r, const struct json_fields *message)
{
    json_t *parts = json_array();
    const size_t n_blocks = count_blocks(message, "content", parts);
    for (size_t i = 0; i < n_blocks; i++) {
        const struct json_fields block = json_field_item(message, "content", i);
        if (is_type(&block, "tool_result"))
            read_tool_result(r, &block);
        else
            read_content_block(&block, parts);
    }
    if (n_blocks == 0 && json_array_size(parts) == 0)
        json_field_fail(message, "content", "is empty");
    translation_add_message(&r->translation, "user", parts, origin_of(message, NULL).text);
    r->translation.assistant = NULL;
}

static bool is_hosted_record(const struct json_fields *block)
{
    const char *type = json_field_string(block, "type", "");
    return strstr(type, "_tool_use") || strstr(type, "_tool_result") || is_type(block, "mcp_tool_listing");
}

static void read_assistant_block(struct anthropic_reader *r, const struct json_fields *block, json_t *parts)
{
    struct translation *t = &r->translation;
    const struct origin origin = origin_of(block, NULL);
    if (is_type(block, "thinking")) {
        const json_t *text = field_text(block, "thinking"), *seal = json_member(block->object, "signature");
        translation_add_reasoning(t, json_string_length(text) ? json_share(text) : seal_open(seal),
                                  origin.text);
    } else if (is_type(block, "redacted_thinking")) {
        translation_add_reasoning(t, seal_open(field_text(block, "data")), origin.text);
    } else if (is_type(block, "tool_use")) {
        const json_t *id = field_text(block, "id"), *name = field_text(block, "name");
        const json_t *input = json_member(block->object, "input");
        if (!json_is_string(input)) /* which is how some clients keep a call that was cut short */
            json_field_object(block, "input");
        translation_add_call(t, id, json_share(name), json_share(input), origin.text);
        load_deferred_tool(r, name);
    } else if (is_hosted_record(block)) {
        translation_skip_hosted(t, block);
    } else {
        read_content_block(block, parts);
    }
}

static void read_assistant(struct anthropic_reader *r, const struct json_fields *message)
{
    json_t *parts = json_array();
    const size_t n_blocks = count_blocks(message, "content", parts);
    for (size_t i = 0; i < n_blocks; i++) {
        const struct json_fields block = json_field_item(message, "content", i);
        read_assistant_block(r, &block, parts);
    }
    translation_add_reply(&r->translation, parts, origin_of(message, NULL).text);
}

/* Claude Code begins with a line for Anthropic's accounts. It changes, so no prefix would ever repeat.
 * Takes `parts`. */
static json_t *without_billing_lines(json_t *parts)
{
    static const char start[] = "x-anthropic-billing-header:";
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        const json_t *string = json_object_get(part, "text");
        const char *text = json_string_value(string);
        if (text && strncmp(text, start, strlen(start)) == 0) {
            const char *end = text + json_string_length(string), *line_end = strchr(text, '\n');
            if (!line_end || line_end + 1 == end)
                continue;
            json_object_set_new(part, "text", json_stringn(line_end + 1, (size_t)(end - line_end - 1)));
        }
        json_array_append(kept, part);
    }
    json_decref(parts);
    return kept;
}

static void read_tool_change(struct anthropic_reader *r, const struct json_fields *block, json_t *parts)
{
    json_field_require(block, "tool");
    const struct json_fields tool = json_field_object(block, "tool");
    if (is_type(&tool, "tool_reference")) {
        const bool added = is_type(block, "tool_addition");
        if (added)
            load_deferred_tool(r, field_text(&tool, "name"));
        translation_allow_tool(&r->translation, field_text(&tool, "name"), added);
        parts_add_text(parts,
                       added ? "\nThis tool is now available: " : "\nThis tool is no longer available: ");
        add_line(parts, &tool, "name");
    } else if (is_type(&tool, "tool_definition")) {
        const struct json_fields definition = json_field_object(&tool, "definition");
        anthropic_read_tool(r, &definition, true);
    } else {
        translation_skip_hosted(&r->translation, &tool);
    }
}

static void read_system(struct anthropic_reader *r, const struct json_fields *owner, const char *key)
{
    json_t *parts = json_array();
    const size_t n_blocks = count_blocks(owner, key, parts);
    for (size_t i = 0; i < n_blocks; i++) {
        const struct json_fields block = json_field_item(owner, key, i);
        if (is_type(&block, "tool_addition") || is_type(&block, "tool_removal"))
            read_tool_change(r, &block, parts);
        else
            read_content_block(&block, parts);
    }
    translation_add_message(&r->translation, "system", without_billing_lines(parts),
                            origin_of(owner, key).text);
}

static void read_message(struct anthropic_reader *r, const struct json_fields *message, bool user_follows)
{
    enum { USER, ASSISTANT, SYSTEM };
    json_field_require(message, "role");
    const int role =
        json_field_choice(message, "role", USER, (const char *[]){"user", "assistant", "system", NULL});
    if (role == SYSTEM) {
        static const char *const lives[] = {"never", "next_user_message", NULL};
        anthropic_read_effort(r, message);
        if (json_field_choice(message, "clear_at", 0, lives) == 0 || !user_follows)
            read_system(r, message, "content");
    } else if (json_field_require(message, "content")) {
        (role == USER ? read_user : read_assistant)(r, message);
    }
}

void anthropic_read_history(struct anthropic_reader *r)
{
    json_field_require(&r->body, "messages");
    const json_t *messages = json_field_array(&r->body, "messages");
    if (json_array_size(messages) == 0)
        json_field_fail(&r->body, "messages", "must hold at least one message");
    size_t last_user = 0;
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_is_text(json_member(json_array_get(messages, i), "role"), "user"))
            last_user = i;

    read_system(r, &r->body, "system");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const struct json_fields message = json_field_item(&r->body, "messages", i);
        read_message(r, &message, i < last_user);
    }
    json_t *prefill = r->translation.assistant; /* a last message of the assistant's is continued */
    if (prefill && !json_object_get(prefill, "tool_calls"))
        json_object_set_new(prefill, "partial", json_true());
}
