#include "text/chat/convention.h"

#include "base/alloc.h"
#include "text/json_writer.h"

enum { MAX_SHOWN_TOOLS = 8 };

#define RESULT_LEAD "The tool's result: "

static void add_break(struct buffer *text, const char *gap)
{
    if (text->length > 0)
        buffer_add_text(text, gap);
}

void convention_add_tools(struct buffer *text, const json_t *tools)
{
    add_break(text, "\n\n");
    buffer_add_text(text, "You can call these tools:\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_add_value(text, json_member(json_array_get(tools, i), "function"), JSON_STYLE_SPACED);
        buffer_add_char(text, '\n');
    }
    buffer_add_text(text, "Write each call as JSON with \"name\" and \"arguments\", in <tool_call> tags.");
}

void convention_add_calls(struct buffer *text, const struct tool_call *calls, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct tool_call *call = &calls[i];
        add_break(text, "\n");
        buffer_add_text(text, "<tool_call>\n{\"name\": ");
        json_add_value(text, call->name, JSON_STYLE_SPACED);
        buffer_add_text(text, ", \"arguments\": ");
        if (json_is_object(call->arguments))
            json_add_value(text, call->arguments, JSON_STYLE_SPACED);
        else if (json_string_length(call->arguments) > 0)
            buffer_add(text, json_string_value(call->arguments), json_string_length(call->arguments));
        else
            buffer_add_text(text, "{}");
        buffer_add_text(text, "}\n</tool_call>");
    }
}

void convention_add_result(struct buffer *text, const struct buffer *result)
{
    add_break(text, "\n");
    buffer_add_text(text, RESULT_LEAD);
    buffer_add(text, buffer_text(result), result->length);
}

void convention_add_demands(struct buffer *text, const struct reply_rules *rules)
{
    if (rules->choice == TOOLS_REQUIRED) {
        add_break(text, "\n\n");
        if (rules->n_tools == 1)
            buffer_printf(text, "Call the tool %s.", rules->tools[0].name);
        else
            buffer_add_text(text, "Call a tool.");
    } else if (rules->json_content) {
        add_break(text, "\n\n");
        buffer_add_text(text, rules->content_schema ? "Answer with nothing but JSON that obeys this schema:\n"
                                                    : "Answer with nothing but a JSON object.");
        if (rules->content_schema)
            json_add_value(text, rules->content_schema, JSON_STYLE_SPACED);
    }
}

/* Takes over the question and the arguments. */
static void add_example(json_t *turns, json_t *question, const json_t *name, json_t *arguments)
{
    struct buffer call = {0};
    convention_add_calls(&call, &(struct tool_call){.name = name, .arguments = arguments}, 1);
    json_array_append_new(turns, json_pack("{s:s, s:o}", "role", "user", "content", question));
    json_array_append_new(turns, json_pack("{s:s, s:o}", "role", "assistant", "content", json_text(&call)));
    json_decref(arguments);
    buffer_free(&call);
}

static json_t *blank_arguments(const json_t *function)
{
    json_t *arguments = json_object(), *value;
    const char *key;
    json_object_foreach (json_member(json_member(function, "parameters"), "properties"), key, value)
        json_object_set_new(arguments, key, json_string("..."));
    return arguments;
}

/* Without the whole round, SmolLM2-135M answers a result with the same call again. The real tools come after
 * it, because the model takes its names from the latest turns. */
json_t *convention_examples(const json_t *tools)
{
    json_t *turns = json_array(), *name = json_string("get_time");
    add_example(turns, json_string("What time is it in Lima?"), name, json_pack("{s:s}", "zone", "Lima"));
    json_decref(name);
    json_array_append_new(turns,
                          json_pack("{s:s, s:s}", "role", "user", "content", RESULT_LEAD "{\"hour\": 14}"));
    json_array_append_new(
        turns, json_pack("{s:s, s:s}", "role", "assistant", "content", "The result is that the hour is 14."));
    for (size_t i = 0; i < MIN(json_array_size(tools), MAX_SHOWN_TOOLS); i++) {
        const json_t *function = json_member(json_array_get(tools, i), "function");
        name = json_member(function, "name");
        add_example(turns, json_sprintf("How do you call %s?", json_string_value(name)), name,
                    blank_arguments(function));
    }
    return turns;
}
