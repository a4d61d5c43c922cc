#include "text/chat/convention.h"

#include "text/json_writer.h"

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
    buffer_add_text(text,
                    "\nTo call a tool, reply with:\n"
                    "<tool_call>\n{\"name\": \"TOOL\", \"arguments\": {\"KEY\": \"VALUE\"}}\n</tool_call>\n"
                    "The user then sends its result. Use that to answer in plain words.");
}

void convention_add_calls(struct buffer *text, const struct tool_call *calls, size_t count)
{
    for (const struct tool_call *call = calls; call < calls + count; call++) {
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
    buffer_add_text(text, "The tool's result: ");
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
