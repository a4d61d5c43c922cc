#include "protocol/openai/chat_body.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "protocol/openai/refusals.h"
#include "protocol/parameters.h"

static bool has_type(const json_t *object, const char *type)
{
    return json_is_text(json_member(object, "type"), type);
}

/* Turns {"type": "custom", "custom": {"name": N}} into {"type": "function", "function": {"name": N}}, and
 * returns that function; or NULL if the object is not custom, or is faulty. `custom` is what it replaces. */
static json_t *add_function(const struct json_fields *f, struct json_fields *custom)
{
    if (!json_field_string(f, "type", NULL) || !has_type(f->object, "custom"))
        return NULL;
    json_field_require(f, "custom");
    *custom = json_field_object(f, "custom");
    json_field_require(custom, "name");
    if (!json_field_string(custom, "name", NULL))
        return NULL;
    json_t *function = json_pack("{s:O}", "name", json_member(custom->object, "name"));
    json_object_update_new((json_t *)f->object,
                           json_pack("{s:s, s:o}", "type", "function", "function", function));
    return function;
}

json_t *custom_parameters(const struct json_fields *custom, const char *grammar_key)
{
    const struct json_fields format = json_field_object(custom, "format");
    json_t *description = NULL;
    if (json_field_choice(&format, "type", 0, (const char *[]){"text", "grammar", NULL}) != 0) {
        const struct json_fields grammar = grammar_key ? json_field_object(&format, grammar_key) : format;
        json_field_require(&grammar, "definition");
        description =
            json_sprintf("Text in this %s grammar:\n%s", json_field_string(&grammar, "syntax", "lark"),
                         json_field_string(&grammar, "definition", ""));
    }
    return json_pack("{s:s, s:{s:{s:s, s:o*}}, s:[s], s:b}", "type", "object", "properties", "input", "type",
                     "string", "description", description, "required", "input", "additionalProperties",
                     false);
}

static void simplify_tool(struct chat_body *b, const struct json_fields *tool)
{
    struct json_fields custom;
    json_t *function = add_function(tool, &custom);
    if (!function)
        return;
    if (json_field_string(&custom, "description", NULL))
        json_object_set(function, "description", json_member(custom.object, "description"));
    json_object_set_new(function, "parameters", custom_parameters(&custom, "grammar"));
    if (!b->custom_tools)
        b->custom_tools = json_object();
    json_object_set_new(b->custom_tools, json_field_string(&custom, "name", ""), json_true());
    json_object_del((json_t *)tool->object, "custom");
}

/* Vendors keep adding kinds, so any other type counts, unless it looks like a misspelt function. */
static bool is_hosted(const json_t *tool)
{
    if (!json_is_string(json_member(tool, "type")) || has_type(tool, "function") || has_type(tool, "custom"))
        return false;
    return has_type(tool, "builtin_function") || !json_member(tool, "function");
}

static void simplify_tools(struct chat_body *b, const struct json_fields *body, const char *request_id)
{
    const json_t *tools = json_field_array(body, "tools"), *first_hosted = NULL;
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const struct json_fields tool = json_field_item(body, "tools", i);
        if (is_hosted(tool.object)) {
            first_hosted = first_hosted ? first_hosted : tool.object;
            continue;
        }
        simplify_tool(b, &tool);
        json_array_append(kept, json_array_get(tools, i));
        id_list_add(&b->tool_positions, (int32_t)i);
    }
    if (first_hosted) {
        log_note(
            "%s: skipped %zu of the tools, which only their vendor can run; the first has the type %.64s",
            request_id, json_array_size(tools) - json_array_size(kept),
            json_string_value(json_member(first_hosted, "type")));
        json_object_set((json_t *)body->object, "tools", kept);
    }
    json_decref(kept);
}

static void simplify_tool_choice(const struct json_fields *body)
{
    if (!json_is_object(json_member(body->object, "tool_choice")))
        return;
    struct json_fields custom;
    const struct json_fields choice = json_field_object(body, "tool_choice");
    add_function(&choice, &custom);
    const struct json_fields allowed = json_field_object(&choice, "allowed_tools");
    for (size_t i = 0; i < json_array_size(json_field_array(&allowed, "tools")); i++) {
        const struct json_fields tool = json_field_item(&allowed, "tools", i);
        add_function(&tool, &custom);
    }
}

static void simplify_call(const struct json_fields *call)
{
    struct json_fields custom;
    json_t *function = add_function(call, &custom);
    if (!function || !json_field_require(&custom, "input") || !json_field_string(&custom, "input", NULL))
        return;
    json_object_set_new(function, "arguments",
                        json_pack("{s:O}", "input", json_member(custom.object, "input")));
    json_object_del((json_t *)call->object, "custom");
}

static void simplify_part(const struct json_fields *part)
{
    json_field_string(part, "type", NULL);
    if (has_type(part->object, "refusal") && json_field_string(part, "refusal", NULL))
        json_object_update_new((json_t *)part->object, json_pack("{s:s, s:O}", "type", "text", "text",
                                                                 json_member(part->object, "refusal")));
}

static void simplify_message(const struct json_fields *message)
{
    static const struct refusal older[] = {
        {"audio", NULL, "send its transcript as content"}, {"function_call", NULL, "use tool_calls"}, {0}};
    parameters_refuse(message, older);
    const json_t *content = json_member(message->object, "content");
    if (!content && json_field_string(message, "refusal", NULL))
        json_object_set((json_t *)message->object, "content", json_member(message->object, "refusal"));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const struct json_fields part = json_field_item(message, "content", i);
        simplify_part(&part);
    }
    for (size_t i = 0; i < json_array_size(json_field_array(message, "tool_calls")); i++) {
        const struct json_fields call = json_field_item(message, "tool_calls", i);
        simplify_call(&call);
    }
}

bool chat_body_simplify(struct chat_body *out, json_t *body, const char *request_id, struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = err};
    refuse_for_rendering(&f);
    json_field_string(&f, "reasoning_effort", NULL); /* a template that does not think never reads these */
    json_field_object(&f, "thinking");
    simplify_tools(out, &f, request_id);
    simplify_tool_choice(&f);
    for (size_t i = 0; i < json_array_size(json_field_array(&f, "messages")); i++) {
        const struct json_fields message = json_field_item(&f, "messages", i);
        simplify_message(&message);
    }
    return ok;
}

void chat_body_free(struct chat_body *b)
{
    json_decref(b->custom_tools);
    id_list_free(&b->tool_positions);
}

bool chat_body_blame(const struct chat_body *b, struct error *err)
{
    const struct error cause = *err;
    if (strncmp(cause.message, "tools[", strlen("tools[")) != 0)
        return false;
    char *rest;
    const size_t index = strtoul(cause.message + strlen("tools["), &rest, 10);
    if (index < b->tool_positions.count)
        error_set(err, cause.code, "tools[%d%s", b->tool_positions.ids[index], rest);
    return false;
}

json_t *custom_input(const struct buffer *arguments)
{
    json_t *object = json_loadb(buffer_text(arguments), arguments->length, JSON_ALLOW_NUL, NULL);
    json_t *input = json_member(object, "input");
    input = json_is_string(input) ? json_incref(input) : json_text(arguments);
    json_decref(object);
    return input;
}
