#include <stdio.h>
#include <string.h>

#include "protocol/openai/chat_body.h"
#include "protocol/responses/responses.h"

enum { MAX_NAMESPACE_BYTES = 128 };

#define SCHEMA(...) #__VA_ARGS__

/* clang-format off */
const struct tool_type tool_types[N_TOOL_TYPES] = {
    [TOOL_FUNCTION] = {"function", "function_call", "function_call_output", "arguments", "fc_", NULL, NULL},
    [TOOL_CUSTOM] = {"custom", "custom_tool_call", "custom_tool_call_output", "input", "ctc_", NULL, NULL},
    [TOOL_SEARCH] = {"tool_search", "tool_search_call", "tool_search_output", "arguments", "tsc_",
        "Finds more tools, and makes them available.",
        SCHEMA({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]})},
    [TOOL_LOCAL_SHELL] = {"local_shell", "local_shell_call", "local_shell_call_output", "action", "lsh_",
        "Runs a program, given as its name and arguments, and returns its output.",
        SCHEMA({"type": "object", "required": ["command"], "additionalProperties": false, "properties": {
            "command": {"type": "array", "items": {"type": "string"}, "minItems": 1},
            "working_directory": {"type": "string"},
            "timeout_ms": {"type": "integer", "minimum": 1, "maximum": 86400000}}})},
    [TOOL_SHELL] = {"shell", "shell_call", "shell_call_output", "action", "sh_",
        "Runs shell commands in order, and returns their output.",
        SCHEMA({"type": "object", "required": ["commands"], "additionalProperties": false, "properties": {
            "commands": {"type": "array", "items": {"type": "string"}, "minItems": 1},
            "timeout_ms": {"type": "integer", "minimum": 1, "maximum": 86400000}}})},
    [TOOL_PATCH] = {"apply_patch", "apply_patch_call", "apply_patch_call_output", "operation", "apc_",
        "Creates, updates or deletes one file. Each hunk of an update begins with a line \"@@\", and its "
        "lines with a space, - or +. Every line of a new file begins with +. A deletion's diff is empty.",
        SCHEMA({"type": "object", "required": ["type", "path", "diff"], "additionalProperties": false,
            "properties": {"type": {"enum": ["create_file", "update_file", "delete_file"]},
                           "path": {"type": "string"}, "diff": {"type": "string"}}})},
};
/* clang-format on */

/* The index in tool_types, or -1 for a hosted tool. */
static int type_of(const struct json_fields *tool)
{
    const json_t *name = field_text(tool, "type");
    for (int type = 0; type < N_TOOL_TYPES; type++)
        if (json_is_text(name, tool_types[type].name))
            return type;
    return -1;
}

static bool runs_in_client(const json_t *tool, int type)
{
    const json_t *environment = json_member(json_member(tool, "environment"), "type");
    if (type == TOOL_SEARCH)
        return json_is_text(json_member(tool, "execution"), "client");
    return type >= 0 && (type != TOOL_SHELL || !environment || json_is_text(environment, "local"));
}

static json_t *own_name(const struct json_fields *f, int type)
{
    return type <= TOOL_CUSTOM ? json_share(field_text(f, "name")) : json_string(tool_types[type].name);
}

/* "functions" is the namespace of tools that have none. Some clients end a namespace with the joint. */
static json_t *join_names(const char *namespace, json_t *name)
{
    const size_t length = strlen(namespace);
    if (!name || length == 0 || strcmp(namespace, "functions") == 0)
        return name;
    const bool has_joint = length >= 2 && strcmp(namespace + length - 2, "__") == 0;
    json_t *joined = json_sprintf("%s%s%s", namespace, has_joint ? "" : "__", json_string_value(name));
    json_decref(name);
    return joined;
}

json_t *responses_function_name(const struct json_fields *f, int type)
{
    const char *namespace = json_field_string(f, "namespace", "");
    return join_names(namespace, own_name(f, type));
}

static void put_before(json_t **description, const char *preface)
{
    if (!*preface)
        return;
    json_t *joined = json_sprintf("%s\n\n%s", preface, *description ? json_string_value(*description) : "");
    json_decref(*description);
    *description = joined;
}

struct group {
    enum tool_arrival how;
    const char *namespace;
    const char *preface; /* the namespace's description, which goes with its first tool */
    bool deferred;
};

static struct tool_source describe_tool(const struct json_fields *tool, int type)
{
    struct tool_source source = {.from = tool, .schema_key = "parameters"};
    const char *description = json_field_string(tool, "description", tool_types[type].description);
    source.description = description ? json_string(description) : NULL;
    source.schema = type == TOOL_CUSTOM ? custom_parameters(tool, NULL)
                                        : json_share(json_field_object(tool, "parameters").object);
    if (!source.schema && tool_types[type].schema)
        source.schema = json_loads(tool_types[type].schema, 0, NULL);
    return source;
}

static void read_tool(struct responses_reader *r, const struct json_fields *tool, struct group *group)
{
    const int type = type_of(tool);
    if (!runs_in_client(tool->object, type)) {
        translation_skip_hosted(&r->translation, tool);
        return;
    }
    if (json_field_bool(tool, "defer_loading", group->deferred) && r->can_defer && group->how != TOOLS_FOUND)
        return;
    json_t *name = own_name(tool, type);
    if (!name)
        return;
    json_t *target = json_pack("{s:i, s:O, s:s*}", "type", type, "name", name, "namespace",
                               *group->namespace ? group->namespace : NULL);
    struct tool_source source = describe_tool(tool, type);
    source.name = join_names(group->namespace, name);
    json_object_set_new(r->options->tools, json_string_value(source.name), target);
    json_object_set(r->full_names, json_string_value(json_object_get(target, "name")), source.name);
    put_before(&source.description, group->preface);
    group->preface = "";
    translation_add_tool(&r->translation, source, group->how != TOOLS_AT_START);
}

void responses_read_tools(struct responses_reader *r, const struct json_fields *owner, enum tool_arrival how)
{
    const json_t *tools = json_field_array(owner, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const struct json_fields tool = json_field_item(owner, "tools", i);
        r->can_defer |= type_of(&tool) == TOOL_SEARCH && runs_in_client(tool.object, TOOL_SEARCH);
    }
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const struct json_fields tool = json_field_item(owner, "tools", i);
        struct group group = {.how = how, .namespace = "", .preface = ""};
        if (!json_is_text(json_member(tool.object, "type"), "namespace")) {
            read_tool(r, &tool, &group);
            continue;
        }
        if (json_string_length(field_text(&tool, "name")) > MAX_NAMESPACE_BYTES)
            json_field_fail(&tool, "name", "must have at most %d characters", MAX_NAMESPACE_BYTES);
        group.namespace = json_field_string(&tool, "name", "");
        group.preface = json_field_string(&tool, "description", "");
        group.deferred = json_field_bool(&tool, "defer_loading", false);
        for (size_t j = 0; j < json_array_size(json_field_array(&tool, "tools")); j++) {
            const struct json_fields member = json_field_item(&tool, "tools", j);
            read_tool(r, &member, &group);
        }
    }
}

/* The function that a choice names. It may leave out a namespace. */
static json_t *read_chosen(struct responses_reader *r, const struct json_fields *choice, int type)
{
    json_t *name = responses_function_name(choice, type);
    if (name && !json_object_get(r->options->tools, json_string_value(name))) {
        const json_t *full_name = json_object_get(r->full_names, json_string_value(name));
        if (full_name) {
            json_decref(name);
            name = json_share(full_name);
        }
    }
    return chosen_function(name);
}

static json_t *read_allowed_tools(struct responses_reader *r, const struct json_fields *choice)
{
    json_t *tools = json_array();
    json_field_require(choice, "tools");
    for (size_t i = 0; i < json_array_size(json_field_array(choice, "tools")); i++) {
        const struct json_fields tool = json_field_item(choice, "tools", i);
        const int type = type_of(&tool);
        if (type < 0)
            continue;
        char path[80];
        snprintf(path, sizeof path, "tool_choice.allowed_tools.tools[%zu].function", json_array_size(tools));
        translation_note_origin(&r->translation, path, origin_of(&tool, NULL).text);
        json_array_append_new(tools, read_chosen(r, &tool, type));
    }
    translation_note_origin(&r->translation, "tool_choice.allowed_tools", "tool_choice");
    return json_pack("{s:s, s:{s:s, s:o}}", "type", "allowed_tools", "allowed_tools", "mode",
                     json_field_string(choice, "mode", "auto"), "tools", tools);
}

void responses_read_tool_choice(struct responses_reader *r)
{
    if (!json_is_object(json_member(r->body.object, "tool_choice")))
        return; /* the words are those of Chat Completions */
    const struct json_fields choice = json_field_object(&r->body, "tool_choice");
    const int type = type_of(&choice);
    json_t *value = NULL;
    if (type >= 0)
        value = read_chosen(r, &choice, type);
    else if (json_is_text(json_member(choice.object, "type"), "allowed_tools"))
        value = read_allowed_tools(r, &choice);
    else
        field_refuse_type(&choice, "but cairn runs no hosted tools; choose one that the client runs");
    translation_set(&r->translation, "tool_choice", value, "tool_choice");
    translation_note_origin(&r->translation, "tool_choice.function", "tool_choice");
}

/* Undoes what responses_call_payload and the client have added, to leave what the model wrote. */
static json_t *written_action(const json_t *action, int type)
{
    json_t *written = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)action, key, value) {
        const bool filler =
            strcmp(key, "type") == 0 || (strcmp(key, "env") == 0 && json_object_size(value) == 0);
        if (!json_is_null(value) && !(type == TOOL_LOCAL_SHELL && filler))
            json_object_set(written, key, value);
    }
    return written;
}

json_t *responses_call_arguments(const struct json_fields *call, int type)
{
    const char *key = tool_types[type].payload;
    if (type == TOOL_FUNCTION || type == TOOL_SEARCH)
        return json_share(json_member(call->object, key));
    if (type == TOOL_CUSTOM)
        return json_pack("{s:O*}", "input", field_text(call, key));
    json_field_require(call, key);
    return written_action(json_field_object(call, key).object, type);
}

json_t *responses_call_payload(int type, const struct buffer *arguments)
{
    if (type == TOOL_FUNCTION)
        return json_text(arguments);
    if (type == TOOL_CUSTOM)
        return custom_input(arguments);
    json_t *payload = arguments_as_object(arguments);
    if (type == TOOL_LOCAL_SHELL)
        json_object_update_missing_new(payload, json_pack("{s:s, s:{}}", "type", "exec", "env"));
    return payload;
}
