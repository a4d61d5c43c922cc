#include <string.h>

#include "base/alloc.h"
#include "protocol/parameters.h"
#include "protocol/responses/responses.h"

static const char *const translated[] = {"reasoning", NULL};

static const struct refusal refusals[] = {
    {"background", "[false]", "stream the response instead"},
    {"context_management", "[[]]", "compact the history in the client"},
    {"conversation", NULL, "use previous_response_id, or send the whole input"},
    {"messages", NULL, "this API calls it input"},
    {"personality", NULL, "use instructions"},
    {"prompt", NULL, "use instructions and input"},
    {0},
};

static void read_format(struct translation *t, const struct json_fields *format)
{
    static const char *const types[] = {"text", "json_object", "json_schema", NULL};
    json_field_require(format, "type");
    const char *type = types[json_field_choice(format, "type", 0, types)];
    json_t *value = json_pack("{s:s}", "type", type);
    if (strcmp(type, "json_schema") == 0) /* its members are the same, one level up */
        json_object_set_new(value, "json_schema", json_share(format->object));
    translation_set(t, "response_format", value, origin_of(format, NULL).text);
    translation_note_origin(t, "response_format.json_schema", origin_of(format, NULL).text);
}

void responses_read_settings(struct responses_reader *r, const struct json_fields *owner)
{
    static const char *const levels[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max", NULL};
    static const struct refusal of_reasoning[] = {
        {"mode", "[\"standard\"]", "use effort"}, {"experimental", "[{}]", NULL}, {0}};
    const struct json_fields reasoning = json_field_object(owner, "reasoning");
    parameters_refuse(&reasoning, of_reasoning);
    const int level = json_field_choice(&reasoning, "effort", -1, levels);
    if (level >= 0)
        translation_set(&r->translation, "reasoning_effort", json_string(levels[level]),
                        origin_of(&reasoning, "effort").text);
    const struct json_fields text = json_field_object(owner, "text");
    const struct json_fields format = json_field_object(&text, "format");
    if (format.object)
        read_format(&r->translation, &format);
}

/* No model of ours has a setting for verbosity, so it is asked for in words. */
static void read_instructions(struct responses_reader *r)
{
    static const char *const levels[] = {"medium", "low", "high", NULL};
    static const char *const wishes[] = {"", "Keep your answers brief.", "Give detailed answers."};
    const struct json_fields text = json_field_object(&r->body, "text");
    const char *wish = wishes[json_field_choice(&text, "verbosity", 0, levels)];
    json_t *parts = json_array();
    if (json_field_string(&r->body, "instructions", NULL))
        parts_add(parts, json_member(r->body.object, "instructions"));
    if (*wish && json_array_size(parts) > 0)
        parts_add_text(parts, "\n\n");
    parts_add_text(parts, wish);
    translation_add_message(&r->translation, "system", parts, "instructions");
}

static void read_reasoning_options(struct responses_reader *r)
{
    static const char *const summaries[] = {"none", "auto", "concise", "detailed", NULL};
    static const char *const contexts[] = {"current_turn", "auto", "all_turns", NULL};
    const struct json_fields reasoning = json_field_object(&r->body, "reasoning");
    const int older = json_field_choice(&reasoning, "generate_summary", 0, summaries);
    r->options->reasons_in_summary = json_field_choice(&reasoning, "summary", older, summaries) != 0;
    if (json_field_choice(&reasoning, "context", 1, contexts) == 0)
        translation_keep_reasoning(&r->translation, 0);
}

/* The other values name results of hosted tools, which never appear. */
static void read_includes(struct responses_reader *r)
{
    const json_t *includes = json_field_array(&r->body, "include");
    for (size_t i = 0; i < json_array_size(includes); i++) {
        const json_t *name = json_array_get(includes, i);
        r->options->seals_reasoning |= json_is_text(name, "reasoning.encrypted_content");
        if (json_is_text(name, "message.output_text.logprobs"))
            json_field_fail(&r->body, "include", "asks for logprobs, which only /v1/chat/completions gives");
    }
}

static void read_body(struct responses_reader *r)
{
    const struct json_fields *f = &r->body, cache = json_field_object(f, "prompt_cache_options");
    parameters_refuse(f, refusals);
    r->options->streamed = json_field_bool(f, "stream", false);
    json_field_object(f, "metadata");
    json_field_choice(f, "truncation", 0, (const char *[]){"disabled", "auto", NULL});
    translation_set(&r->translation, "max_completion_tokens",
                    json_field_bool(&cache, "prewarm", false)
                        ? json_integer(0)
                        : json_share(json_member(f->object, "max_output_tokens")),
                    "max_output_tokens");
    translation_note_origin(&r->translation, "messages", "input");
    read_includes(r);
    responses_read_settings(r, f);
    responses_read_tools(r, f, TOOLS_AT_START);
    read_instructions(r);
    responses_read_input(r);
    responses_read_tool_choice(r);
    read_reasoning_options(r);
}

static json_t *echo_request(const json_t *body)
{
    static const char *const keys[] = {"instructions", "max_output_tokens",   "previous_response_id",
                                       "reasoning",    "temperature",         "top_p",
                                       "metadata",     "parallel_tool_calls", "store",
                                       "text",         "tool_choice",         "tools"};
    json_t *echo = json_pack("{s:{}, s:b, s:b, s:{s:{s:s}}, s:s, s:[], s:s}", "metadata",
                             "parallel_tool_calls", true, "store", true, "text", "format", "type", "text",
                             "tool_choice", "auto", "tools", "truncation", "disabled");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_member(body, keys[i]);
        if (value || !json_object_get(echo, keys[i]))
            json_object_set(echo, keys[i], value ? value : json_null());
    }
    return echo;
}

static bool translate(struct exchange *x, const json_t *body, int *n_tokens,
                      struct responses_options *options, struct error *err)
{
    bool ok = true;
    struct responses_reader r = {.body = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = err},
                                 .options = options,
                                 .items = json_array(),
                                 .fetched = json_object(),
                                 .full_names = json_object()};
    translation_init(&r.translation, x, body, translated);
    read_body(&r);
    const bool stored = json_field_bool(&r.body, "store", true) && !n_tokens;
    ok = ok && translation_finish(&r.translation, n_tokens, err);
    if (ok && stored)
        wire_add_json(&options->history, json_pack("{s:O}", "input", r.items));
    translation_free(&r.translation);
    json_decref(r.items);
    json_decref(r.fetched);
    json_decref(r.full_names);
    return ok;
}

bool responses_read(struct exchange *x, const struct exchange_input *input, int *n_tokens,
                    struct responses_options *options, struct fault *fault)
{
    struct error err;
    json_t *body = exchange_parse(input, &err);
    *options = (struct responses_options){.tools = json_object(), .echo = echo_request(body)};
    const bool ok = body && translate(x, body, n_tokens, options, &err);
    if (!ok)
        *fault = exchange_fault(x, &err, body, WORDING_RESPONSES);
    if (!ok && strcmp(fault->param, "previous_response_id") == 0 && strstr(fault->message, "not found"))
        fault->code = "previous_response_not_found"; /* at which clients send the whole input again */
    json_decref(body);
    return ok;
}

void responses_options_free(struct responses_options *options)
{
    json_decref(options->tools);
    json_decref(options->echo);
    buffer_free(&options->history);
}
