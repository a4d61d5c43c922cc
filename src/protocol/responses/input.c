/* Reasoning, a message and calls arrive as separate items. A run of them is one message of the assistant's,
 * as it was when the model wrote it. */
#include <stdio.h>
#include <string.h>

#include "protocol/parameters.h"
#include "protocol/responses/responses.h"
#include "protocol/responses/store.h"
#include "protocol/seal.h"

/* Returns the member that holds the file: the first that is there of two. */
static const char *find_file(const struct json_fields *part, const char *usual, const char *other)
{
    if (json_member(part->object, usual))
        return usual;
    if (json_member(part->object, other))
        return other;
    if (json_member(part->object, "file_id"))
        field_refuse_file_id(part);
    return usual;
}

static void read_image(const struct json_fields *part, json_t *parts)
{
    if (json_is_object(json_member(part->object, "image_url"))) { /* as Chat Completions has it */
        const struct json_fields image = json_field_object(part, "image_url");
        parts_add_image(parts, &image, "url");
    } else {
        parts_add_image(parts, part, find_file(part, "image_url", "url"));
    }
}

static void read_part(const struct json_fields *part, json_t *parts)
{
    const char *type = json_field_string(part, "type", "text");
    if (strcmp(type, "input_text") == 0 || strcmp(type, "output_text") == 0 || strcmp(type, "text") == 0)
        parts_add(parts, field_text(part, "text"));
    else if (strcmp(type, "refusal") == 0)
        parts_add(parts, field_text(part, "refusal"));
    else if (strcmp(type, "encrypted_content") == 0) /* Codex's agents pass on an argument as it came */
        parts_add(parts, field_text(part, "encrypted_content"));
    else if (strcmp(type, "input_image") == 0)
        read_image(part, parts);
    else if (strcmp(type, "input_file") == 0)
        parts_add_file(parts, part, find_file(part, "file_data", "file_url"),
                       json_field_string(part, "filename", NULL), NULL);
    else
        field_refuse_type(part, "but cairn takes only text, images and files, and no audio or video");
}

static json_t *read_parts(const struct json_fields *item, const char *key)
{
    json_t *parts = json_array();
    const json_t *content = json_member(item->object, key);
    if (json_is_string(content))
        parts_add(parts, content);
    else if (content && !json_is_array(content))
        json_field_fail(item, key, "must be a string or an array of parts");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const struct json_fields part = json_field_item(item, key, i);
        read_part(&part, parts);
    }
    return parts;
}

/* A turn that has spoken is over, unless it has calls, which the next results must find in it. */
static void begin_prose(struct translation *t)
{
    if (json_array_size(json_object_get(t->assistant, "content")) > 0 &&
        !json_object_get(t->assistant, "tool_calls"))
        t->assistant = NULL;
}

static void read_message(struct translation *t, const struct json_fields *item)
{
    static const char *const roles[] = {"assistant", "user", "system", "developer", NULL};
    json_field_require(item, "role");
    json_field_require(item, "content");
    const int role = json_field_choice(item, "role", 0, roles);
    json_t *parts = read_parts(item, "content");
    if (role == 0) {
        begin_prose(t);
        translation_add_reply(t, parts, origin_of(item, NULL).text);
    } else {
        translation_add_message(t, roles[role], parts, origin_of(item, NULL).text);
    }
}

/* Returns whether the item has any. */
static bool read_reasoning_parts(struct translation *t, const struct json_fields *item, const char *key)
{
    const size_t count = json_array_size(json_field_array(item, key));
    for (size_t i = 0; i < count; i++) {
        const struct json_fields part = json_field_item(item, key, i);
        translation_add_reasoning(t, json_share(field_text(&part, "text")), origin_of(item, NULL).text);
    }
    return count > 0;
}

/* Clients keep different members. The most faithful one that is there counts. */
static void read_reasoning(struct translation *t, const struct json_fields *item)
{
    begin_prose(t);
    if (read_reasoning_parts(t, item, "content"))
        return;
    json_t *opened = seal_open(json_member(item->object, "encrypted_content"));
    if (opened)
        translation_add_reasoning(t, opened, origin_of(item, NULL).text);
    else
        read_reasoning_parts(t, item, "summary");
}

static const json_t *call_id_of(const struct json_fields *item, int type)
{
    const bool in_id = type == TOOL_LOCAL_SHELL && !json_member(item->object, "call_id");
    return field_text(item, in_id ? "id" : "call_id");
}

static void read_call(struct translation *t, const struct json_fields *item, int type)
{
    const json_t *id = call_id_of(item, type);
    json_t *name = responses_function_name(item, type), *arguments = responses_call_arguments(item, type);
    translation_add_call(t, id, name, arguments, origin_of(item, NULL).text);
}

static json_t *read_output_parts(const struct json_fields *item, int type)
{
    if (type <= TOOL_CUSTOM)
        json_field_require(item, "output");
    if (type == TOOL_FUNCTION || type == TOOL_CUSTOM || type == TOOL_LOCAL_SHELL)
        return read_parts(item, "output");
    struct buffer text = {0};
    if (type == TOOL_SEARCH)
        buffer_add_text(&text, json_array_size(json_member(item->object, "tools")) > 0
                                   ? "The tools that were found are now available."
                                   : "No tools were found.");
    else if (type == TOOL_PATCH)
        buffer_printf(&text, "%s\n%s", json_field_string(item, "status", "completed"),
                      json_field_string(item, "output", ""));
    else if (json_field_require(item, "output"))
        wire_add_json(&text, json_share(json_member(item->object, "output")));
    json_t *parts = json_array();
    parts_add_text(parts, buffer_text(&text));
    buffer_free(&text);
    return parts;
}

static void read_output(struct responses_reader *r, const struct json_fields *item, int type)
{
    const struct origin origin = origin_of(item, NULL);
    json_t *parts = read_output_parts(item, type);
    if (!json_member(item->object, "call_id") && json_member(item->object, "name"))
        translation_add_message(&r->translation, "user", parts, origin.text); /* it answers no call */
    else
        translation_add_result(&r->translation, call_id_of(item, type), parts, origin.text);
    if (type == TOOL_SEARCH)
        responses_read_tools(r, item, TOOLS_FOUND);
}

static bool is_hosted_record(const struct json_fields *item, const char *type)
{
    static const char *const starts[] = {
        "web_search_", "file_search_", "image_generation_", "code_interpreter_", "mcp_", "clock_", NULL};
    for (size_t i = 0; starts[i]; i++)
        if (strncmp(type, starts[i], strlen(starts[i])) == 0)
            return true;
    return json_is_text(json_member(item->object, "execution"), "server");
}

static bool read_tool_item(struct responses_reader *r, const struct json_fields *item, const char *type)
{
    if (is_hosted_record(item, type)) {
        translation_skip_hosted(&r->translation, item);
        return true;
    }
    for (int i = 0; i < N_TOOL_TYPES; i++) {
        if (strcmp(type, tool_types[i].call) == 0)
            read_call(&r->translation, item, i);
        else if (strcmp(type, tool_types[i].output) == 0)
            read_output(r, item, i);
        else
            continue;
        return true;
    }
    return false;
}

/* A message from another of Codex's agents. */
static void read_agent_message(struct translation *t, const struct json_fields *item)
{
    json_t *parts = read_parts(item, "content");
    translation_add_message(t, "user", parts, origin_of(item, NULL).text);
}

static void read_item(struct responses_reader *r, const struct json_fields *item)
{
    static const struct refusal of_update[] = {{"tools", NULL, "send an additional_tools item"}, {0}};
    struct translation *t = &r->translation;
    const char *type = json_field_string(item, "type", "message");
    const bool is_first = json_array_size(r->items) == 0;
    json_array_append(r->items, (json_t *)item->object);
    if (strcmp(type, "message") == 0) {
        read_message(t, item);
    } else if (strcmp(type, "reasoning") == 0) {
        read_reasoning(t, item);
    } else if (strcmp(type, "agent_message") == 0) {
        read_agent_message(t, item);
    } else if (strcmp(type, "additional_tools") == 0) {
        responses_read_tools(r, item, is_first ? TOOLS_AT_START : TOOLS_ADDED);
    } else if (strcmp(type, "configuration_update") == 0) {
        parameters_refuse(item, of_update);
        responses_read_settings(r, item);
    } else if (!read_tool_item(r, item, type)) {
        field_refuse_type(item, "which cairn does not take");
    }
}

static void fail_not_stored(const struct json_fields *f, const char *key)
{
    json_field_fail(f, key,
                    "'%.80s' not found: a response is kept only for a while, by the server that made it, "
                    "and only if `store` was not false; send the items themselves",
                    json_field_string(f, key, ""));
}

/* A response is fetched once and an item is used once, so that a small body cannot stand for a vast one. */
static json_t *take_stored_item(struct responses_reader *r, const struct json_fields *reference)
{
    const char *id = json_string_value(field_text(reference, "id"));
    if (!id)
        return NULL;
    json_t *output =
        json_object_get(r->fetched, id) ? NULL : store_find_output(id, r->translation.exchange->meter);
    for (size_t i = 0; i < json_array_size(output); i++) {
        json_t *item = json_array_get(output, i);
        json_object_set(r->fetched, json_string_value(json_object_get(item, "id")), item);
    }
    json_decref(output);
    json_t *item = json_incref(json_member(r->fetched, id));
    if (item)
        json_object_set_new(r->fetched, id, json_null());
    else if (json_object_get(r->fetched, id))
        json_field_fail(reference, "id", "names an item that the input has already");
    else
        fail_not_stored(reference, "id");
    return item;
}

static void read_item_or_reference(struct responses_reader *r, struct json_fields item)
{
    const json_t *type = json_member(item.object, "type");
    if (!json_is_text(type, "item_reference") &&
        (type || json_member(item.object, "role") || !json_member(item.object, "id"))) {
        read_item(r, &item);
        return;
    }
    json_t *stored = take_stored_item(r, &item);
    item.object = stored;
    if (stored)
        read_item(r, &item);
    json_decref(stored);
}

static void read_previous(struct responses_reader *r)
{
    const char *id = json_field_string(&r->body, "previous_response_id", NULL);
    json_t *items = id ? store_find_conversation(id, r->translation.exchange->meter) : NULL;
    if (id && !items)
        fail_not_stored(&r->body, "previous_response_id");
    for (size_t i = 0; i < json_array_size(items); i++) {
        struct json_fields item = r->body;
        item.object = json_array_get(items, i);
        snprintf(item.path, sizeof item.path, "previous_response_id[%zu].", i);
        read_item(r, &item);
    }
    json_decref(items);
}

void responses_read_input(struct responses_reader *r)
{
    read_previous(r);
    const json_t *input = json_member(r->body.object, "input");
    if (json_is_string(input)) {
        json_array_append_new(r->items, json_pack("{s:s, s:O}", "role", "user", "content", input));
        translation_add_message(&r->translation, "user", read_parts(&r->body, "input"), "input");
    } else if (input && !json_is_array(input)) {
        json_field_fail(&r->body, "input", "must be a string or an array of items");
    }
    for (size_t i = 0; i < json_array_size(input) && *r->body.ok; i++)
        read_item_or_reference(r, json_field_item(&r->body, "input", i));
    if (json_array_size(r->translation.messages) == 0)
        json_field_fail(&r->body, "input", input ? "is empty" : "is missing");
}
