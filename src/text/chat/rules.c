#include "text/chat/rules.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

enum { MAX_TOOL_NAME_BYTES = 256 };

/* Wider than any vendor's rule, since MCP servers and agents join names with all of these. */
static const char name_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";

struct reader {
    struct reply_rules *rules;
    size_t capacity;
    json_t *places; /* from a tool's name to its index */
};

/* Only Moonshot defines dynamic tools, and it refuses a leading digit. OpenAI allows one. */
static const char *read_name(const struct json_fields *function, bool dynamic)
{
    json_field_require(function, "name");
    const char *name = json_field_string(function, "name", "");
    const size_t length = json_string_length(json_member(function->object, "name"));
    if (length == 0 || length > MAX_TOOL_NAME_BYTES || strspn(name, name_characters) != length)
        json_field_fail(function, "name", "must be 1 to %d ASCII letters, digits or any of _-.:/",
                        MAX_TOOL_NAME_BYTES);
    if (dynamic && name[0] >= '0' && name[0] <= '9')
        json_field_fail(function, "name", "must not begin with a digit");
    return name;
}

static void read_tool(struct reader *r, const struct json_fields *f, bool dynamic)
{
    json_field_require(f, "type");
    json_field_choice(f, "type", 0, (const char *const[]){"function", NULL});
    json_field_require(f, "function");
    const struct json_fields function = json_field_object(f, "function");
    struct tool tool = {.name = read_name(&function, dynamic)};
    json_field_string(&function, "description", NULL);
    tool.parameters = json_field_object(&function, "parameters").object;
    tool.strict = json_field_bool(&function, "strict", true);
    tool.strict_by_default = !json_member(function.object, "strict");
    snprintf(tool.field, sizeof tool.field, "%.53sparameters", function.path);
    if (json_object_get(r->places, tool.name))
        json_field_fail(&function, "name", "is \"%s\", but that tool is already declared", tool.name);

    struct reply_rules *rules = r->rules;
    json_object_set_new(r->places, tool.name, json_integer((json_int_t)rules->n_tools));
    rules->tools = xgrow(rules->tools, &r->capacity, rules->n_tools + 1, sizeof tool);
    rules->tools[rules->n_tools++] = tool;
}

static void read_tools(struct reader *r, const struct json_fields *owner, bool dynamic)
{
    for (size_t i = 0; i < json_array_size(json_field_array(owner, "tools")); i++) {
        const struct json_fields tool = json_field_item(owner, "tools", i);
        read_tool(r, &tool, dynamic);
    }
}

/* Reads {"type": "function", "function": {"name": NAME}}. */
static void read_chosen(const struct reader *r, const struct json_fields *f, bool *chosen)
{
    json_field_choice(f, "type", 0, (const char *const[]){"function", NULL});
    const struct json_fields function = json_field_object(f, "function");
    const char *name = read_name(&function, false);
    const json_t *place = json_object_get(r->places, name);
    if (place)
        chosen[json_integer_value(place)] = true;
    else
        json_field_fail(&function, "name", "is \"%s\", but no such tool is declared", name);
}

static void read_allowed(const struct reader *r, const struct json_fields *choice, bool *chosen)
{
    const struct json_fields allowed = json_field_object(choice, "allowed_tools");
    const bool required =
        json_field_choice(&allowed, "mode", 0, (const char *const[]){"auto", "required", NULL});
    json_field_require(&allowed, "tools");
    const size_t count = json_array_size(json_field_array(&allowed, "tools"));
    for (size_t i = 0; i < count; i++) {
        const struct json_fields tool = json_field_item(&allowed, "tools", i);
        read_chosen(r, &tool, chosen);
    }
    r->rules->choice = required ? TOOLS_REQUIRED : count > 0 ? TOOLS_AUTO : TOOLS_NONE;
}

/* An object narrows the tools that may be called. The prompt still declares them all. */
static void read_choice_object(const struct reader *r, const struct json_fields *choice)
{
    struct reply_rules *rules = r->rules;
    bool *chosen = xcalloc(rules->n_tools, sizeof *chosen);
    json_field_require(choice, "type");
    if (json_field_choice(choice, "type", 0, (const char *const[]){"function", "allowed_tools", NULL})) {
        read_allowed(r, choice, chosen);
    } else {
        read_chosen(r, choice, chosen);
        rules->choice = TOOLS_REQUIRED;
        rules->parallel_calls = false;
    }
    size_t n_kept = 0;
    for (size_t i = 0; i < rules->n_tools; i++)
        if (chosen[i])
            rules->tools[n_kept++] = rules->tools[i];
    rules->n_tools = n_kept;
    free(chosen);
}

static void read_choice(const struct reader *r, const struct json_fields *f)
{
    static const char *const words[] = {
        [TOOLS_AUTO] = "auto", [TOOLS_NONE] = "none", [TOOLS_REQUIRED] = "required", NULL};
    r->rules->parallel_calls = json_field_bool(f, "parallel_tool_calls", true);
    if (json_is_object(json_member(f->object, "tool_choice"))) {
        const struct json_fields choice = json_field_object(f, "tool_choice");
        read_choice_object(r, &choice);
    } else {
        r->rules->choice = json_field_choice(f, "tool_choice", TOOLS_AUTO, words);
    }
    if (r->rules->choice == TOOLS_REQUIRED && r->rules->n_tools == 0)
        json_field_fail(f, "tool_choice", "requires a call, but there are no tools to call");
}

static void read_response_format(struct reply_rules *rules, const struct json_fields *f)
{
    enum { TEXT, ANY_OBJECT, SCHEMA };
    static const char *const types[] = {"text", "json_object", "json_schema", NULL};
    const struct json_fields format = json_field_object(f, "response_format");
    if (json_object_size(format.object) > 0)
        json_field_require(&format, "type");
    const int type = json_field_choice(&format, "type", TEXT, types);
    rules->json_content = type != TEXT;
    if (type != SCHEMA)
        return;
    const struct json_fields wrapper = json_field_object(&format, "json_schema");
    json_field_require(&wrapper, "schema");
    json_field_require(&wrapper, "name");
    json_field_string(&wrapper, "name", NULL);
    rules->content_schema = json_field_object(&wrapper, "schema").object;
    rules->content_best_effort = !json_field_bool(&wrapper, "strict", true);
}

bool rules_read(const struct conversation *c, struct reply_rules *out, struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = c->request, .code = ERR_INVALID, .ok = &ok, .err = err};
    struct reader r = {.rules = out, .places = json_object()};
    read_tools(&r, &f, false);
    for (size_t i = 0; i < c->n_messages; i++) {
        if (c->messages[i].tools) {
            const struct json_fields message = json_field_item(&f, "messages", i);
            read_tools(&r, &message, true);
        }
    }
    read_choice(&r, &f);
    read_response_format(out, &f);
    json_decref(r.places);
    return ok;
}
