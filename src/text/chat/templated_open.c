/* Finds a folder's chat template, and the special tokens that it may name. */
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "text/chat/templated.h"
#include "text/json_reader.h"

static struct template *compile(struct templated_chat *chat, const char *source, size_t length,
                                struct error *err)
{
    chat->thinks |= strstr(source, "think>") != NULL;
    return template_compile(source, length, err);
}

static bool compile_string(struct templated_chat *chat, const json_t *source, struct template **out,
                           struct error *err)
{
    if (!json_is_string(source))
        return error_set(err, ERR_CORRUPT,
                         "chat_template must be a string, or a list with a template named \"default\"");
    return (*out = compile(chat, json_string_value(source), json_string_length(source), err)) != NULL;
}

static const json_t *find_named(const json_t *list, const char *name)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_text(json_member(json_array_get(list, i), "name"), name))
            return json_member(json_array_get(list, i), "template");
    return NULL;
}

/* Takes the "chat_template" of a JSON file. */
static bool compile_field(struct templated_chat *chat, const json_t *file, struct error *err)
{
    const json_t *field = json_member(file, "chat_template"), *with_tools = find_named(field, "tool_use");
    return compile_string(chat, json_is_array(field) ? find_named(field, "default") : field, &chat->plain,
                          err) &&
           (!with_tools || compile_string(chat, with_tools, &chat->with_tools, err));
}

static bool compile_jinja_file(struct templated_chat *chat, const char *path, struct error *err)
{
    struct buffer text = {0};
    if (file_read_text(path, &text, err) && file_refuse_lfs_pointer(path, text.data, text.length, err)) {
        chat->plain = compile(chat, buffer_text(&text), text.length, err);
        if (!chat->plain)
            error_prefix(err, "%s", path);
    }
    buffer_free(&text);
    return chat->plain != NULL;
}

static bool compile_json_file(struct templated_chat *chat, const char *path, struct error *err)
{
    json_t *file = json_read_wide(path, err);
    const bool ok = file && (compile_field(chat, file, err) || error_prefix(err, "%s", path));
    json_decref(file);
    return ok;
}

static bool compile_templates(struct templated_chat *chat, const char *folder, const json_t *config,
                              struct error *err)
{
    char *jinja_path = xasprintf("%s/chat_template.jinja", folder);
    char *json_path = xasprintf("%s/chat_template.json", folder);
    bool ok;
    if (file_is_listed(jinja_path))
        ok = compile_jinja_file(chat, jinja_path, err);
    else if (file_is_listed(json_path))
        ok = compile_json_file(chat, json_path, err);
    else if (json_member(config, "chat_template"))
        ok = compile_field(chat, config, err) || error_prefix(err, "%s/tokenizer_config.json", folder);
    else
        ok = error_set(err, ERR_NOT_FOUND,
                       "%s has no chat template, in chat_template.jinja or tokenizer_config.json; use an "
                       "instruction-tuned model, or add a template",
                       folder);
    free(jinja_path);
    free(json_path);
    return ok;
}

/* A token is written as its spelling, or as an object whose "content" is that. */
static void collect_special_tokens(json_t *tokens, const json_t *file)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)file, key, value) {
        const json_t *spelling = json_is_object(value) ? json_member(value, "content") : value;
        if (path_has_suffix(key, "_token") && json_is_string(spelling))
            json_object_set_new(tokens, key, json_deep_copy(spelling));
    }
}

/* Folders from before tokenizer_config.json had added_tokens_decoder keep them in a file of their own. */
static bool read_special_tokens(json_t *tokens, const char *folder, const json_t *config, struct error *err)
{
    collect_special_tokens(tokens, config);
    char *path = xasprintf("%s/special_tokens_map.json", folder);
    const bool wanted = !json_member(config, "added_tokens_decoder") && file_is_listed(path);
    json_t *file = wanted ? json_read_wide(path, err) : NULL;
    const bool ok = file || !wanted;
    collect_special_tokens(tokens, file);
    json_decref(file);
    free(path);
    return ok;
}

static bool has_think_token(const struct tokenizer *tokenizer)
{
    struct id_list ids = {0};
    const bool found = tokenizer_encode(tokenizer, "</think>", strlen("</think>"), ENCODE_CONTROL, &ids,
                                        &(struct error){0}) &&
                       ids.count == 1;
    id_list_free(&ids);
    return found;
}

bool templated_open(struct templated_chat *chat, const char *folder, const struct tokenizer *tokenizer,
                    struct error *err)
{
    const json_t *config = tokenizer_config(tokenizer);
    chat->special_tokens = json_object();
    if (!compile_templates(chat, folder, config, err) ||
        !read_special_tokens(chat->special_tokens, folder, config, err))
        return false;
    chat->thinks |= has_think_token(tokenizer);
    chat->traits = templated_probe(chat, tokenizer);
    return true;
}

void templated_close(struct templated_chat *chat)
{
    template_free(chat->plain);
    template_free(chat->with_tools);
    json_decref(chat->special_tokens);
}
