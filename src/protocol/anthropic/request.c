#include <string.h>

#include "base/alloc.h"
#include "protocol/anthropic/anthropic.h"
#include "protocol/parameters.h"

static const char *const translated[] = {"system", "tool_choice", "thinking", NULL};

static const struct refusal refusals[] = {
    {"thread", NULL, "send the whole conversation"}, /* first, as explain_refused_thread expects */
    {"container", NULL, "cairn runs no code"},
    {"compaction", NULL, "compact the history in the client"},
    {"resumption", NULL, "send the whole conversation"},
    {0},
};

static bool type_begins(const json_t *tool, const char *start)
{
    const char *type = json_string_value(json_member(tool, "type"));
    return type && strncmp(type, start, strlen(start)) == 0;
}

/* The client runs these, but only Claude knows their arguments. */
static bool has_unpublished_schema(const json_t *tool)
{
    static const char *const starts[] = {"bash_", "text_editor_", "memory_", "computer_", "browser_"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (type_begins(tool, starts[i]))
            return true;
    return false;
}

static json_t *describe_tool(const struct json_fields *tool)
{
    const json_t *examples = json_field_array(tool, "input_examples");
    const char *description = json_field_string(tool, "description", NULL);
    if (json_array_size(examples) == 0)
        return json_share(json_member(tool->object, "description"));
    struct buffer text = {0};
    buffer_printf(&text, "%s%sExamples of input: ", description ? description : "",
                  description ? "\n\n" : "");
    wire_add_json(&text, json_share(examples));
    json_t *described = json_text(&text);
    buffer_free(&text);
    return described;
}

void anthropic_read_tool(struct anthropic_reader *r, const struct json_fields *tool, bool here)
{
    if (has_unpublished_schema(tool->object)) {
        field_refuse_type(tool, "whose arguments only Claude knows; declare it with an input_schema instead");
    } else if (strcmp(json_field_string(tool, "type", "custom"), "custom") != 0) {
        translation_skip_hosted(&r->translation, tool);
    } else {
        struct tool_source source = {.from = tool, .schema_key = "input_schema"};
        source.name = json_share(field_text(tool, "name"));
        json_field_require(tool, "input_schema");
        source.schema = json_share(json_field_object(tool, "input_schema").object);
        source.description = describe_tool(tool);
        translation_add_tool(&r->translation, source, here);
    }
}

static void read_tools(struct anthropic_reader *r)
{
    const json_t *tools = json_field_array(&r->body, "tools");
    bool search_is_hosted = false; /* then nothing would ever load a deferred tool */
    for (size_t i = 0; i < json_array_size(tools); i++)
        search_is_hosted |= type_begins(json_array_get(tools, i), "tool_search_tool");
    const json_t *chosen = json_member(json_member(r->body.object, "tool_choice"), "name");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const struct json_fields tool = json_field_item(&r->body, "tools", i);
        const char *name = json_field_string(&tool, "name", NULL);
        if (json_field_bool(&tool, "defer_loading", false) && name && !search_is_hosted &&
            !json_is_text(chosen, name))
            json_object_set_new(r->deferred, name, json_integer((json_int_t)i));
        else
            anthropic_read_tool(r, &tool, false);
    }
    for (size_t i = 0; i < json_array_size(json_field_array(&r->body, "mcp_servers")); i++) {
        const struct json_fields server = json_field_item(&r->body, "mcp_servers", i);
        translation_skip_hosted(&r->translation, &server);
    }
}

static void read_tool_choice(struct anthropic_reader *r)
{
    static const char *const asked[] = {"auto", "any", "none", "tool", NULL};
    static const char *const given[] = {"auto", "required", "none"};
    struct translation *t = &r->translation;
    const struct json_fields choice = json_field_object(&r->body, "tool_choice");
    if (!choice.object)
        return;
    json_field_require(&choice, "type");
    const size_t type = (size_t)json_field_choice(&choice, "type", 0, asked);
    json_t *value = type < COUNT_OF(given) ? json_string(given[type])
                                           : chosen_function(json_share(field_text(&choice, "name")));
    translation_set(t, "tool_choice", value, "tool_choice");
    translation_note_origin(t, "tool_choice.function", "tool_choice");
    if (json_field_bool(&choice, "disable_parallel_tool_use", false))
        translation_set(t, "parallel_tool_calls", json_false(), "tool_choice.disable_parallel_tool_use");
}

void anthropic_read_effort(struct anthropic_reader *r, const struct json_fields *owner)
{
    static const char *const levels[] = {"low", "medium", "high", "xhigh", "max", NULL};
    const struct json_fields config = json_field_object(owner, "output_config");
    const int level = json_field_choice(&config, "effort", -1, levels);
    if (level >= 0)
        translation_set(&r->translation, "reasoning_effort", json_string(levels[level]),
                        origin_of(&config, "effort").text);
}

/* A model is told how hard to think in words, so a budget picks a level. Any effort is read after this. */
static void read_budget(struct anthropic_reader *r, const struct json_fields *thinking)
{
    const int64_t budget = json_field_int(thinking, "budget_tokens", 0, 1, INT64_MAX);
    const char *level = budget < 4096 ? "low" : budget < 16384 ? "high" : "max";
    if (budget > 0)
        translation_set(&r->translation, "reasoning_effort", json_string(level), "thinking.budget_tokens");
}

static void read_thinking_mode(struct anthropic_reader *r, const struct json_fields *thinking,
                               struct anthropic_options *options)
{
    static const char *const types[] = {"disabled", "enabled", "adaptive", "between_tools", NULL};
    static const char *const displays[] = {"summarized", "omitted", "updates", "titles", NULL};
    if (!thinking->object)
        return;
    json_field_require(thinking, "type");
    if (json_field_choice(thinking, "type", 0, types) == 0)
        translation_set(&r->translation, "reasoning_effort", json_string("none"), "thinking.type");
    options->hides_thinking = json_field_choice(thinking, "display", 0, displays) != 0;
}

static void read_format(struct anthropic_reader *r)
{
    static const struct refusal config_refusals[] = {{"task_budget", NULL, "use max_tokens"}, {0}};
    const struct json_fields config = json_field_object(&r->body, "output_config");
    parameters_refuse(&config, config_refusals);
    struct json_fields format = json_field_object(&config, "format");
    if (!format.object)
        format = json_field_object(&r->body, "output_format"); /* its name while it was a beta */
    if (!format.object)
        return;
    json_field_choice(&format, "type", 0, (const char *[]){"json_schema", NULL});
    json_field_require(&format, "schema");
    json_t *value =
        json_pack("{s:s, s:{s:s, s:b, s:O*}}", "type", "json_schema", "json_schema", "name", "output",
                  "strict", true, "schema", json_field_object(&format, "schema").object);
    translation_set(&r->translation, "response_format", value, origin_of(&format, NULL).text);
    translation_note_origin(&r->translation, "response_format.json_schema", origin_of(&format, NULL).text);
}

/* Whether the assistant has spoken since the user last did, as it has in a tool loop. */
static bool is_in_mid_turn(const json_t *messages)
{
    for (size_t i = json_array_size(messages); i-- > 0;) {
        const json_t *role = json_object_get(json_array_get(messages, i), "role");
        if (json_is_text(role, "user") || json_is_text(role, "assistant"))
            return json_is_text(role, "assistant");
    }
    return false;
}

static void read_context_edits(struct anthropic_reader *r)
{
    const struct json_fields management = json_field_object(&r->body, "context_management");
    int64_t n_turns = INT64_MAX; /* that keep their thinking: the strictest edit counts */
    for (size_t i = 0; i < json_array_size(json_field_array(&management, "edits")); i++) {
        const struct json_fields edit = json_field_item(&management, "edits", i);
        if (!type_begins(edit.object, "clear_thinking_"))
            field_refuse_type(&edit, "but cairn can only clear thinking; edit the history in the client");
        const json_t *kept = json_member(edit.object, "keep");
        if (json_is_text(kept, "all") || json_is_text(json_member(kept, "type"), "all"))
            continue;
        const struct json_fields keep = json_field_object(&edit, "keep");
        const int64_t n_kept = json_field_int(&keep, "value", 1, 1, INT32_MAX);
        n_turns = MIN(n_turns, n_kept);
    }
    translation_keep_reasoning(&r->translation, n_turns - is_in_mid_turn(r->translation.messages));
}

static void read_body(struct anthropic_reader *r, bool to_count, struct anthropic_options *options)
{
    const struct json_fields *f = &r->body, thinking = json_field_object(f, "thinking");
    parameters_refuse(f, refusals);
    if (!to_count)
        json_field_require(f, "max_tokens");
    options->max_tokens = json_field_int(f, "max_tokens", 0, 0, INT64_MAX);
    options->streamed = json_field_bool(f, "stream", false);
    translation_set(&r->translation, "stop", json_share(json_field_array(f, "stop_sequences")),
                    "stop_sequences");
    read_tools(r);
    read_tool_choice(r);
    read_format(r);
    read_budget(r, &thinking);
    anthropic_read_effort(r, f);
    anthropic_read_history(r);
    read_thinking_mode(r, &thinking, options);
    read_context_edits(r);
}

/* The SDK's tool runner asks the server to hold its conversation. Given this code, it does without. */
static void explain_refused_thread(struct exchange *x, const struct error *err)
{
    const struct fault fault = fault_from_error(err, NULL);
    json_t *reply = fault_as_json(&fault, x->dialect, x->request_id);
    json_object_set_new(json_object_get(reply, "error"), "details",
                        json_pack("{s:s}", "error_code", "thread_unsupported_request"));
    buffer_truncate(&x->out, 0);
    wire_add_json(&x->out, reply);
}

bool anthropic_read(struct exchange *x, const struct exchange_input *input, int *n_tokens,
                    struct anthropic_options *options)
{
    struct error err;
    json_t *body = exchange_parse(input, &err);
    bool ok = body != NULL;
    if (ok) {
        struct anthropic_reader r = {.body = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = &err},
                                     .deferred = json_object()};
        translation_init(&r.translation, x, body, translated);
        read_body(&r, n_tokens != NULL, options);
        ok = ok && translation_finish(&r.translation, n_tokens, &err);
        translation_free(&r.translation);
        json_decref(r.deferred);
    }
    if (!ok)
        exchange_refuse_error(x, &err, body, WORDING_MESSAGES);
    if (json_member(body, "thread"))
        explain_refused_thread(x, &err);
    json_decref(body);
    return ok;
}
