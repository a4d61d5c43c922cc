#include "text/chat/kimi.h"

#include "base/alloc.h"
#include "text/chat/format.h"
#include "text/json_writer.h"

/* The wording of the notes is part of the format: the model was trained on these very bytes. */
static const char tools_note[] = "# Tools\nHere are the available tools, described in JSONSchema.\n\n";
static const char more_tools_note[] = "## New Tools Available\n"
                                      "The system dynamically extends the toolset via lazy-loading.\n"
                                      "You have access to all existing and extended tools.\n"
                                      "Here are the specs for the extended tools.\n\n";
#define EFFORT_NOTE                                                                                       \
    "`thinking_effort` guides on how much to think in your thinking channel (not including the response " \
    "channel), supported values include `low`, `medium`, `high`, and `max`.\n"                            \
    "Now the system is invoked with `thinking_effort=%s`."
static const char *const tool_choice_notes[] = {
    [TOOLS_REQUIRED] = "The system is invoked with `tool_choice=required`.\n"
                       "You MUST call tools in the next message.",
    [TOOLS_NONE] = "The system is invoked with `tool_choice=none`.\n"
                   "You MUST NOT call any tools in the next message.",
};
#define RAW_JSON                                                                                    \
    "Your response must be raw JSON data without markdown code blocks (```json) or any additional " \
    "formatting."
static const char json_object_note[] = "The system is invoked with `response_format=json_object`.\n" RAW_JSON;
static const char json_schema_note[] = "The system is invoked with `response_format=json_schema`.\n" RAW_JSON
                                       "\nThe JSON data must match the following schema:\n";

enum { UNBILLED_IDS = 3 }; /* with Kimi's own tokenizer, the tag that opens the reply's first element */

static void mark_end(struct xtml *x)
{
    id_list_add(&x->out->message_ends, (int32_t)x->out->ids.count);
}

/* If there is a `value`, it follows the words in a code block. */
static void write_note(struct xtml *x, const char *type, const char *words, const json_t *value)
{
    struct buffer text = {0};
    buffer_add_text(&text, words);
    if (value) {
        buffer_add_text(&text, "```json\n");
        json_add_value(&text, value, JSON_STYLE_SORTED_COMPACT);
        buffer_add_text(&text, "\n```");
    }
    xtml_begin(x, "message");
    xtml_attribute_text(x, "role", "system");
    xtml_attribute_text(x, "type", type);
    xtml_end(x);
    xtml_text(x, text.data, text.length);
    xtml_close_message(x);
    buffer_free(&text);
}

static void open_message(struct xtml *x, enum role role, const json_t *name)
{
    xtml_begin(x, "message");
    xtml_attribute_text(x, "role", role_names[role]);
    xtml_attribute_string(x, "name", name);
    xtml_end(x);
}

static void write_content(struct xtml *x, const struct message *m)
{
    for (size_t i = 0; i < m->n_parts; i++) {
        xtml_string(x, m->parts[i].text);
        xtml_image(x, m->parts[i].image);
    }
}

static void write_think(struct xtml *x, const json_t *reasoning)
{
    xtml_open(x, "think");
    xtml_string(x, reasoning);
    xtml_close(x, "think");
}

static void write_assistant_body(struct xtml *x, const struct message *m, bool thinking)
{
    if (thinking)
        write_think(x, m->reasoning);
    xtml_open(x, "response");
    write_content(x, m);
    xtml_close(x, "response");
    if (m->n_calls > 0)
        kimi_write_calls(x, m->calls, m->n_calls);
}

/* Any message but a tool's result. */
static void write_message(struct xtml *x, const struct message *m, bool thinking)
{
    if (m->tools) {
        write_note(x, "tool-declare", more_tools_note, m->tools);
        return;
    }
    open_message(x, m->role, m->name);
    if (m->role == ROLE_ASSISTANT)
        write_assistant_body(x, m, thinking);
    else
        write_content(x, m);
    xtml_close_message(x);
}

/* The calls of the latest assistant message, which tool results answer. */
struct open_calls {
    const struct tool_call *calls;
    size_t count;
    json_t *positions; /* from a call's id to its first place in `calls` */
    size_t n_results;  /* written so far */
};

static void start_calls(struct open_calls *open, const struct message *m)
{
    json_decref(open->positions);
    *open = (struct open_calls){.calls = m->calls, .count = m->n_calls, .positions = json_object()};
    for (size_t i = m->n_calls; i-- > 0;)
        if (m->calls[i].id)
            json_object_set_new(open->positions, json_string_value(m->calls[i].id),
                                json_integer((json_int_t)i));
}

struct result {
    size_t message, call; /* indices */
};

static int compare_results(const void *first, const void *second)
{
    const struct result *a = first, *b = second;
    if (a->call != b->call)
        return a->call < b->call ? -1 : 1;
    return (a->message > b->message) - (a->message < b->message);
}

/* If every result names one of the calls, puts them in the order of the calls, and returns true. */
static bool match_results(const struct message *messages, const struct open_calls *open,
                          struct result *results, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const json_t *id = messages[results[i].message].call_id;
        const json_t *position = id ? json_object_get(open->positions, json_string_value(id)) : NULL;
        if (!position || open->count == 0)
            return false;
        results[i].call = (size_t)json_integer_value(position);
    }
    qsort(results, count, sizeof *results, compare_results);
    return true;
}

static const json_t *guess_tool_name(const struct message *m, const struct open_calls *open)
{
    if (m->tool_name)
        return m->tool_name;
    if (m->name)
        return m->name;
    return open->n_results < open->count ? open->calls[open->n_results].name : NULL;
}

/* Writes a run of tool results. */
static void write_results(struct xtml *x, const struct message *messages, size_t start, size_t count,
                          struct open_calls *open)
{
    struct result *results = xcalloc(count, sizeof *results);
    for (size_t i = 0; i < count; i++)
        results[i].message = start + i;
    const bool matched = match_results(messages, open, results, count);
    for (size_t i = 0; i < count && x->ok; i++) {
        const struct message *m = &messages[results[i].message];
        const json_t *name = matched ? open->calls[results[i].call].name : guess_tool_name(m, open);
        if (!name)
            x->ok =
                error_set(x->err, ERR_INVALID,
                          "messages[%zu] answers no tool call of the assistant message before it; give it "
                          "the tool_call_id of one, or a name",
                          results[i].message);
        xtml_begin(x, "message");
        xtml_attribute_text(x, "role", "tool");
        xtml_attribute_string(x, "tool", name);
        xtml_attribute_number(x, "index", ++open->n_results);
        xtml_end(x);
        write_content(x, m);
        xtml_close_message(x);
        mark_end(x);
    }
    free(results);
}

static void write_messages(struct xtml *x, const struct message *messages, size_t count, bool thinking)
{
    struct open_calls open = {0};
    for (size_t start = 0, end = 1; start < count; start = end++) {
        const struct message *m = &messages[start];
        if (m->role == ROLE_ASSISTANT)
            start_calls(&open, m);
        if (m->role != ROLE_TOOL) {
            write_message(x, m, thinking);
            mark_end(x);
            continue;
        }
        while (end < count && messages[end].role == ROLE_TOOL)
            end++;
        write_results(x, messages, start, end - start, &open);
    }
    json_decref(open.positions);
}

/* A tool choice that is an object has no note. */
static void write_requests(struct xtml *x, const struct conversation *c, const struct reply_rules *rules)
{
    if (rules->choice != TOOLS_AUTO && json_is_string(json_member(c->request, "tool_choice")))
        write_note(x, "tool-choice", tool_choice_notes[rules->choice], NULL);
    if (rules->json_content)
        write_note(x, "response-format", rules->content_schema ? json_schema_note : json_object_note,
                   rules->content_schema);
}

/* Opens the reply, with what the client has already written of it if `partial` is not NULL. */
static enum reply_channel open_reply(struct xtml *x, const struct message *partial, bool thinking)
{
    const json_t *reasoning = partial && thinking ? partial->reasoning : NULL;
    open_message(x, ROLE_ASSISTANT, NULL);
    if (partial ? reasoning && !message_has_content(partial) : thinking) {
        xtml_open(x, "think");
        xtml_string(x, reasoning);
        return CHANNEL_REASONING;
    }
    if (reasoning)
        write_think(x, reasoning);
    xtml_open(x, "response");
    if (partial)
        write_content(x, partial);
    return CHANNEL_CONTENT;
}

bool kimi_render(const struct chat_format *format, const struct conversation *c, struct prompt *out,
                 struct error *err)
{
    struct kimi_options options;
    if (!kimi_read_options(c->request, &options, err))
        return false;
    struct xtml x = {.tokenizer = format->tokenizer,
                     .marks = format->marks,
                     .images = &format->images,
                     .out = out,
                     .ok = true,
                     .err = err};
    if (c->tools) {
        write_note(&x, "tool-declare", tools_note, c->tools);
        mark_end(&x);
    }
    if (options.effort) {
        char *words = xasprintf(EFFORT_NOTE, options.effort);
        write_note(&x, "thinking-effort", words, NULL);
        free(words);
    }
    const size_t n_finished = c->n_messages - c->partial;
    write_messages(&x, c->messages, n_finished, options.thinking);
    write_requests(&x, c, &out->rules);
    out->rules.syntax = CALLS_KIMI;
    out->rules.channel = open_reply(&x, c->partial ? &c->messages[n_finished] : NULL, options.thinking);
    out->n_unbilled = c->partial ? 0 : UNBILLED_IDS;
    return x.ok;
}
