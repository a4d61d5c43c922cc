#include "protocol/translation.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "protocol/openai/refusals.h"
#include "protocol/parameters.h"

void translation_init(struct translation *t, struct exchange *x, const json_t *body,
                      const char *const *translated)
{
    *t = (struct translation){.exchange = x,
                              .chat = json_copy((json_t *)body),
                              .messages = json_array(),
                              .declared = json_object(),
                              .loaded = json_array(),
                              .origins = json_object()};
    for (size_t i = 0; translated[i]; i++)
        json_object_del(t->chat, translated[i]);
    json_object_del(t->chat, "tools");
    json_object_set_new(t->chat, "messages", t->messages);
}

void translation_free(struct translation *t)
{
    json_decref(t->chat);
    json_decref(t->declared);
    json_decref(t->loaded);
    json_decref(t->origins);
}

void translation_note_origin(struct translation *t, const char *path, const char *origin)
{
    json_object_set_new(t->origins, path, json_string(origin));
}

void translation_set(struct translation *t, const char *key, json_t *value, const char *origin)
{
    if (!value)
        return;
    json_object_set_new(t->chat, key, value);
    translation_note_origin(t, key, origin);
}

/* The array `key` of an object, which is made if need be. */
static json_t *array_in(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

/* Appends {"tool", "origins"} to the `tools` of `owner`, whose own path is `prefix`. */
static void place_tool(struct translation *t, json_t *owner, const char *prefix, json_t *entry)
{
    json_t *tools = array_in(owner, "tools"), *origin;
    const char *suffix;
    json_object_foreach (json_object_get(entry, "origins"), suffix, origin) {
        char path[128];
        snprintf(path, sizeof path, "%stools[%zu]%s", prefix, json_array_size(tools), suffix);
        json_object_set(t->origins, path, origin);
    }
    json_array_append(tools, json_object_get(entry, "tool"));
}

/* Tools that arrive in mid-history go into a system message there, which leaves earlier tokens alone. */
static void declare_loaded_tools(struct translation *t)
{
    if (json_array_size(t->loaded) == 0)
        return;
    json_t *message = json_pack("{s:s}", "role", "system");
    char prefix[48];
    snprintf(prefix, sizeof prefix, "messages[%zu].", json_array_size(t->messages));
    for (size_t i = 0; i < json_array_size(t->loaded); i++)
        place_tool(t, message, prefix, json_array_get(t->loaded, i));
    json_array_append_new(t->messages, message);
    json_array_clear(t->loaded);
    t->assistant = NULL;
}

void translation_add_tool(struct translation *t, struct tool_source tool, bool here)
{
    const char *name = json_string_value(tool.name);
    const bool repeated = here && name && json_object_get(t->declared, name);
    if (name)
        json_object_set_new(t->declared, name, json_true());
    json_field_bool(tool.from, "strict", false);
    json_t *function =
        json_pack("{s:o*, s:o*, s:o*, s:O*}", "name", tool.name, "description", tool.description,
                  "parameters", tool.schema, "strict", json_member(tool.from->object, "strict"));
    const struct origin whole = origin_of(tool.from, NULL), schema = origin_of(tool.from, tool.schema_key);
    json_t *entry =
        json_pack("{s:{s:s, s:o}, s:{s:s, s:s, s:s}}", "tool", "type", "function", "function", function,
                  "origins", "", whole.text, ".function", whole.text, ".function.parameters", schema.text);
    if (!here)
        place_tool(t, t->chat, "", entry);
    else if (!repeated)
        json_array_append(t->loaded, entry);
    json_decref(entry);
}

void translation_allow_tool(struct translation *t, const json_t *name, bool allowed)
{
    if (name && json_object_get(t->declared, json_string_value(name)))
        json_object_set_new(t->declared, json_string_value(name), json_boolean(allowed));
}

static void exclude_withdrawn_tools(struct translation *t)
{
    const json_t *choice = json_member(t->chat, "tool_choice");
    const bool required = json_is_text(choice, "required");
    json_t *allowed = json_array(), *value;
    const char *name;
    json_object_foreach (t->declared, name, value) {
        if (json_is_true(value))
            json_array_append_new(allowed, chosen_function(json_string(name)));
    }
    if (json_array_size(allowed) < json_object_size(t->declared) &&
        (!choice || required || json_is_text(choice, "auto")))
        json_object_set_new(t->chat, "tool_choice",
                            json_pack("{s:s, s:{s:s, s:O}}", "type", "allowed_tools", "allowed_tools", "mode",
                                      required ? "required" : "auto", "tools", allowed));
    json_decref(allowed);
}

void translation_skip_hosted(struct translation *t, const struct json_fields *from)
{
    enum { MAX_LINES = 8 };
    const char *type = json_string_value(field_text(from, "type"));
    if (type && t->n_skipped++ < MAX_LINES)
        log_note("%s: skipped %s, of type %.80s: cairn runs no hosted tools", t->exchange->request_id,
                 origin_of(from, NULL).text, type);
}

static json_t *append_message(struct translation *t, const char *role, json_t *parts, const char *origin)
{
    if (strcmp(role, "tool") != 0)
        declare_loaded_tools(t);
    char path[48];
    snprintf(path, sizeof path, "messages[%zu]", json_array_size(t->messages));
    translation_note_origin(t, path, origin);
    json_t *message = json_pack("{s:s, s:o}", "role", role, "content", parts);
    json_array_append_new(t->messages, message);
    t->assistant = NULL;
    return message;
}

void translation_add_message(struct translation *t, const char *role, json_t *parts, const char *origin)
{
    if (json_array_size(parts) > 0)
        append_message(t, role, parts, origin);
    else
        json_decref(parts);
}

void translation_add_result(struct translation *t, const json_t *call_id, json_t *parts, const char *origin)
{
    json_object_set_new(append_message(t, "tool", parts, origin), "tool_call_id", json_share(call_id));
}

static json_t *assistant_message(struct translation *t, const char *origin)
{
    if (!t->assistant)
        t->assistant = append_message(t, "assistant", json_array(), origin);
    return t->assistant;
}

void translation_add_reply(struct translation *t, json_t *parts, const char *origin)
{
    json_array_extend(json_object_get(assistant_message(t, origin), "content"), parts);
    json_decref(parts);
}

void translation_add_reasoning(struct translation *t, json_t *text, const char *origin)
{
    /* The pieces are joined at the end, since joining each would take quadratic time. */
    if (json_string_length(text) > 0)
        json_array_append(array_in(assistant_message(t, origin), "reasoning_content"), text);
    json_decref(text);
}

static void join_reasoning(json_t *message)
{
    const json_t *pieces = json_object_get(message, "reasoning_content");
    if (!pieces)
        return;
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        buffer_add_text(&text, i > 0 ? "\n\n" : "");
        buffer_add(&text, json_string_value(piece), json_string_length(piece));
    }
    json_object_set_new(message, "reasoning_content", json_text(&text));
    buffer_free(&text);
}

void translation_keep_reasoning(struct translation *t, int64_t n_turns)
{
    for (size_t i = json_array_size(t->messages); i-- > 0;) {
        json_t *message = json_array_get(t->messages, i);
        if (n_turns < 0)
            json_object_del(message, "reasoning_content");
        n_turns -= json_is_text(json_object_get(message, "role"), "user");
    }
}

void translation_add_call(struct translation *t, const json_t *id, json_t *name, json_t *arguments,
                          const char *origin)
{
    json_t *calls = array_in(assistant_message(t, origin), "tool_calls");
    for (int depth = 0; depth < 2; depth++) {
        char path[96];
        snprintf(path, sizeof path, "messages[%zu].tool_calls[%zu]%s", json_array_size(t->messages) - 1,
                 json_array_size(calls), depth ? ".function" : "");
        translation_note_origin(t, path, origin);
    }
    json_array_append_new(calls, json_pack("{s:O*, s:s, s:{s:o*, s:o*}}", "id", id, "type", "function",
                                           "function", "name", name, "arguments", arguments));
}

/* Only now do the parts have their last places. */
static void note_files(struct translation *t, size_t message)
{
    static const char *const fields[] = {"image_url", "file.file_data"};
    const json_t *parts = json_object_get(json_array_get(t->messages, message), "content");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *origin = json_object_get(part, "origin");
        if (!origin)
            continue;
        char path[96];
        snprintf(path, sizeof path, "messages[%zu].content[%zu].%s", message, i,
                 fields[json_object_get(part, "file") != NULL]);
        translation_note_origin(t, path, json_string_value(origin));
    }
}

/* An error begins with a path in the chat body. Replaces the longest start of it whose origin is known. */
static void rename_field(const struct translation *t, struct error *err)
{
    const struct error found = *err;
    const size_t path_length = strcspn(found.message, " :");
    for (size_t length = path_length; length > 0; length--) {
        const json_t *origin = json_object_getn(t->origins, found.message, length);
        if (origin && (length == path_length || strchr(".[/#", found.message[length]))) {
            error_set(err, found.code, "%s%s", json_string_value(origin), found.message + length);
            return;
        }
    }
}

static bool count_prompt(const struct translation *t, int *n_tokens, struct error *err)
{
    struct request r = {.meter = t->exchange->meter};
    const bool ok = request_count_chat(&r, t->exchange->service, t->chat, err);
    *n_tokens = r.n_billed;
    request_free(&r);
    return ok;
}

bool translation_finish(struct translation *t, int *n_tokens, struct error *err)
{
    static const char use_chat[] = "use /v1/chat/completions";
    static const struct refusal only_in_chat[] = {
        {"n", "[1]", use_chat}, {"logprobs", "[false]", use_chat}, {"top_logprobs", "[0]", use_chat}, {0}};
    declare_loaded_tools(t);
    exclude_withdrawn_tools(t);
    for (size_t i = 0; i < json_array_size(t->messages); i++) {
        join_reasoning(json_array_get(t->messages, i));
        note_files(t, i);
    }

    bool ok = true;
    const struct json_fields f = {.object = t->chat, .code = ERR_INVALID, .ok = &ok, .err = err};
    refuse_for_rendering(&f);
    refuse_for_chat(&f);
    parameters_refuse(&f, only_in_chat);
    if (n_tokens) {
        ok = ok && count_prompt(t, n_tokens, err);
    } else {
        struct request *r = exchange_add_request(t->exchange, &f);
        ok = ok && request_set_chat(r, t->exchange->service, t->chat, err);
    }
    if (!ok)
        rename_field(t, err);
    return ok;
}
