#include "text/chat/conversation.h"

#include "base/alloc.h"
#include "text/json_reader.h"

const char *const role_names[N_ROLES] = {"system", "user", "assistant", "tool"};

/* Unlike json_field_string, keeps the length; and takes an empty string as absent. */
static const json_t *text_field(const struct json_fields *f, const char *key)
{
    const json_t *value = json_field_string(f, key, NULL) ? json_member(f->object, key) : NULL;
    return json_string_length(value) > 0 ? value : NULL;
}

static const json_t *tools_field(const struct json_fields *f)
{
    const json_t *tools = json_field_array(f, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++)
        json_field_item(f, "tools", i);
    return json_array_size(tools) > 0 ? tools : NULL;
}

static void add_parts(struct message *m, size_t *capacity, const struct content_part *parts, size_t count)
{
    m->parts = xgrow(m->parts, capacity, m->n_parts + count, sizeof *parts);
    for (size_t i = 0; i < count; i++)
        m->parts[m->n_parts++] = parts[i];
}

/* `files` are those still to come. */
static void read_content(const struct json_fields *f, struct chat_files *files, struct message *m)
{
    const json_t *content = json_member(f->object, "content");
    size_t capacity = 0;
    if (json_is_string(content))
        add_parts(m, &capacity, &(struct content_part){.text = text_field(f, "content")}, 1);
    else if (content && !json_is_array(content))
        json_field_fail(f, "content", "must be a string or an array of parts");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const struct json_fields part = json_field_item(f, "content", i);
        if (files->count > 0 && files->files->source == part.object) {
            add_parts(m, &capacity, files->files->parts, files->files->n_parts);
            *files = (struct chat_files){files->files + 1, files->count - 1};
        } else if (json_field_require(&part, "text")) {
            add_parts(m, &capacity, &(struct content_part){.text = text_field(&part, "text")}, 1);
        }
    }
}

static struct tool_call read_call(const struct json_fields *call)
{
    json_field_require(call, "function");
    const struct json_fields function = json_field_object(call, "function");
    const json_t *name = text_field(&function, "name"),
                 *arguments = json_member(function.object, "arguments");
    if (!name)
        json_field_fail(&function, "name", "is missing");
    if (arguments && !json_is_string(arguments) &&
        (!json_is_object(arguments) || json_wide_number(arguments)))
        json_field_fail(&function, "arguments", "must be a string or an object");
    return (struct tool_call){.id = text_field(call, "id"), .name = name, .arguments = arguments};
}

static void read_assistant_fields(const struct json_fields *f, struct message *m)
{
    m->reasoning = text_field(f, "reasoning_content");
    if (!m->reasoning)
        m->reasoning = text_field(f, "reasoning");
    m->n_calls = json_array_size(json_field_array(f, "tool_calls"));
    m->calls = xcalloc(m->n_calls, sizeof *m->calls);
    for (size_t i = 0; i < m->n_calls; i++) {
        const struct json_fields call = json_field_item(f, "tool_calls", i);
        m->calls[i] = read_call(&call);
    }
}

bool message_has_content(const struct message *m)
{
    for (size_t i = 0; i < m->n_parts; i++)
        if (m->parts[i].text || m->parts[i].image)
            return true;
    return false;
}

static void read_message(const struct json_fields *f, struct chat_files *files, struct message *m)
{
    const char *const choices[] = {role_names[0], role_names[1], role_names[2],
                                   role_names[3], "developer",   NULL};
    json_field_require(f, "role");
    const int role = json_field_choice(f, "role", ROLE_USER, choices);
    m->source = f->object;
    m->role = role < N_ROLES ? (enum role)role : ROLE_SYSTEM;
    m->name = text_field(f, "name");
    read_content(f, files, m);
    m->tools = tools_field(f);
    if (m->tools && m->role != ROLE_SYSTEM)
        json_field_fail(f, "tools", "is allowed only in a system message");
    if (m->tools && message_has_content(m))
        json_field_fail(f, "content", "must be empty in a message that has tools; send two messages");
    if (m->role == ROLE_ASSISTANT) {
        read_assistant_fields(f, m);
    } else if (m->role == ROLE_TOOL) {
        json_field_require(f, "tool_call_id");
        m->call_id = text_field(f, "tool_call_id");
        m->tool_name = text_field(f, "tool");
    }
}

bool conversation_read(const json_t *request, struct chat_files files, struct conversation *out,
                       struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = request, .code = ERR_INVALID, .ok = &ok, .err = err};
    json_field_require(&f, "messages");
    *out = (struct conversation){.request = request};
    out->n_messages = json_array_size(json_field_array(&f, "messages"));
    out->messages = xcalloc(out->n_messages, sizeof *out->messages);
    if (out->n_messages == 0)
        json_field_fail(&f, "messages", "is empty; send at least one message");
    for (size_t i = 0; i < out->n_messages && ok; i++) {
        const struct json_fields message = json_field_item(&f, "messages", i);
        struct message *m = &out->messages[i];
        read_message(&message, &files, m);
        out->partial = m->role == ROLE_ASSISTANT && json_field_bool(&message, "partial", false);
        if (out->partial && m->n_calls > 0 && i + 1 == out->n_messages)
            json_field_fail(&message, "partial", "cannot continue a message that has tool_calls");
    }
    out->tools = tools_field(&f);
    out->template_kwargs = json_field_object(&f, "chat_template_kwargs").object;
    return ok;
}

void conversation_free(struct conversation *c)
{
    for (size_t i = 0; i < c->n_messages; i++) {
        free(c->messages[i].parts);
        free(c->messages[i].calls);
    }
    free(c->messages);
}

enum thinking thinking_asked(const json_t *request)
{
    const json_t *kwargs = json_member(request, "chat_template_kwargs");
    const json_t *flag =
        json_member(kwargs, json_member(kwargs, "thinking") ? "thinking" : "enable_thinking");
    const json_t *thinking = json_member(request, "thinking"),
                 *effort = json_member(request, "reasoning_effort");
    if (json_is_boolean(flag))
        return json_is_true(flag) ? THINKING_ON : THINKING_OFF;
    if (thinking)
        return json_is_text(json_member(thinking, "type"), "disabled") ? THINKING_OFF : THINKING_ON;
    return !effort ? THINKING_UNSAID : json_is_text(effort, "none") ? THINKING_OFF : THINKING_ON;
}
