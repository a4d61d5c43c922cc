#include "gateway/verify/probes.h"

#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/random.h"
#include "base/stored_format.h"
#include "gateway/verify/material.h"

enum {
    REPLY_TOKENS = 32,
    MAX_REPLY_TOKENS = 4096,
    CAPTION_TOKENS = 12,
    CALL_TOKENS = 256, /* a whole call, even where a token is one byte */
    N_REPLY_ALTERNATIVES = 10,
    N_PROMPT_ALTERNATIVES = 4,
    /* Of a prompt with more tokens or bytes only its own are scored, to keep the recording small. */
    MAX_PROMPT_WITH_ALTERNATIVES = 32768,
    MAX_NAME_BYTES = 64,
};

static const char *const built_in_names[] = {"prose", "scripts", "code", "long", "tools", "image"};

/* A copy of `body` under which each token is the likeliest, whatever the server's defaults. Takes `settings`.
 */
static json_t *greedy(json_t *body, json_t *settings)
{
    static const char *const dropped[] = {"name",           "model",   "cache_salt",
                                          "logit_bias",     "echo",    "stream",
                                          "stream_options", "best_of", "max_completion_tokens"};
    json_t *request = json_copy(body);
    for (size_t i = 0; i < COUNT_OF(dropped); i++)
        json_object_del(request, dropped[i]);
    json_object_update_new(request, json_pack("{s:i, s:i, s:i, s:i, s:i, s:b}", "temperature", 0, "n", 1,
                                              "presence_penalty", 0, "frequency_penalty", 0,
                                              "repetition_penalty", 1, "return_tokens_as_token_ids", true));
    json_object_update_new(request, settings);
    return request;
}

/* A plain prompt is scored, and then continued. A chat can only be continued. */
static void add_requests(json_t *requests, json_t *body, int n_reply_tokens)
{
    const json_t *prompt = json_member(body, "prompt");
    if (!prompt) {
        json_array_append_new(
            requests, greedy(body, json_pack("{s:i, s:b, s:i}", "max_tokens", n_reply_tokens, "logprobs",
                                             true, "top_logprobs", N_REPLY_ALTERNATIVES)));
        return;
    }
    const bool is_huge = json_array_size(prompt) + json_string_length(prompt) > MAX_PROMPT_WITH_ALTERNATIVES;
    json_array_append_new(requests, greedy(body, json_pack("{s:i, s:b, s:i}", "max_tokens", 0, "echo", true,
                                                           "logprobs", is_huge ? 0 : N_PROMPT_ALTERNATIVES)));
    json_t *reply = greedy(body, json_pack("{s:i, s:b, s:i}", "max_tokens", n_reply_tokens, "ignore_eos",
                                           true, "logprobs", N_REPLY_ALTERNATIVES));
    json_object_del(reply, "stop");
    json_array_append_new(requests, reply);
}

/* The requests of the probe with this name, which is added if it is new. */
static json_t *requests_of(json_t *probes, const char *name)
{
    for (size_t i = 0; i < json_array_size(probes); i++)
        if (json_is_text(json_member(json_array_get(probes, i), "name"), name))
            return json_member(json_array_get(probes, i), "requests");
    json_t *requests = json_array();
    json_array_append_new(probes, json_pack("{s:s, s:o}", "name", name, "requests", requests));
    return requests;
}

static void read_probe(json_t *probes, const struct json_fields *f)
{
    json_field_require(f, "name");
    const char *name = json_field_string(f, "name", "");
    if (!*name || strlen(name) > MAX_NAME_BYTES)
        json_field_fail(f, "name", "must have 1 to %d bytes", MAX_NAME_BYTES);
    for (size_t i = 0; i < COUNT_OF(built_in_names); i++)
        if (strcmp(name, built_in_names[i]) == 0)
            json_field_fail(f, "name", "is \"%s\", as a built-in probe's is; choose another", name);
    const json_t *prompt = json_member(f->object, "prompt");
    if (!prompt == !json_field_array(f, "messages"))
        json_field_fail(f, "prompt", "or messages must be there, and not both");
    if (prompt && !json_is_string(prompt) && !json_is_integer(json_array_get(prompt, 0)))
        json_field_fail(f, "prompt", "must be a string or an array of token ids");
    const int64_t usual = json_field_int(f, "max_completion_tokens", REPLY_TOKENS, 1, MAX_REPLY_TOKENS);
    const int n_reply_tokens = (int)json_field_int(f, "max_tokens", usual, 1, MAX_REPLY_TOKENS);
    if (*f->ok)
        add_requests(requests_of(probes, name), (json_t *)f->object, n_reply_tokens);
}

enum { PROBES_VERSION = 1 };

json_t *probes_read(const char *path, struct error *err)
{
    json_t *root = stored_format_read(path, "version", PROBES_VERSION, err);
    if (!root)
        return NULL;
    bool ok = true;
    const struct json_fields f = {.object = root, .code = ERR_INVALID, .ok = &ok, .err = err};
    json_field_int(&f, "version", 1, 1, PROBES_VERSION);
    const size_t count = json_array_size(json_field_array(&f, "probes"));
    if (count == 0 || count > MAX_PROBES)
        json_field_fail(&f, "probes", "must list 1 to %d probes", MAX_PROBES);
    json_t *probes = json_array();
    for (size_t i = 0; ok && i < count; i++) {
        const struct json_fields item = json_field_item(&f, "probes", i);
        read_probe(probes, &item);
    }
    json_decref(root);
    if (ok)
        return probes;
    json_decref(probes);
    error_prefix(err, "%s", path);
    return NULL;
}

/* Takes `body`. */
static void add(json_t *probes, const char *name, json_t *body, int n_reply_tokens)
{
    add_requests(requests_of(probes, name), body, n_reply_tokens);
    json_decref(body);
}

/* For a server that cannot tokenise: ids that every vocabulary has. */
static json_t *drawn_ids(size_t count)
{
    struct random r = {1};
    json_t *ids = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(ids, json_integer(random_below(&r, 128)));
    return ids;
}

static json_t *long_ids(struct subject *s, size_t count, struct error *err)
{
    enum { MAX_BYTES_A_TOKEN = 16 };
    for (size_t bytes_a_token = 4; bytes_a_token <= MAX_BYTES_A_TOKEN; bytes_a_token *= 2) {
        struct buffer text = {0};
        material_add_ledger(&text, bytes_a_token * count);
        json_t *ids = subject_tokenize(s, &text, err);
        buffer_free(&text);
        if (!ids && err->code != ERR_UNSUPPORTED)
            return NULL;
        if (!ids)
            break;
        while (json_array_size(ids) > count)
            json_array_remove(ids, json_array_size(ids) - 1);
        if (json_array_size(ids) == count)
            return ids;
        json_decref(ids);
    }
    log_note("the server does not tokenise the long probe, so it is made of random ids");
    return drawn_ids(count);
}

static bool add_long(json_t *probes, struct subject *s, int n_tokens, struct error *err)
{
    if (s->context_tokens && n_tokens > s->context_tokens) {
        log_note("the server's context is %d tokens, so the long probe has no more", s->context_tokens);
        n_tokens = MAX(s->context_tokens, MIN_LONG_TOKENS);
    }
    json_t *ids = long_ids(s, (size_t)(n_tokens - REPLY_TOKENS), err);
    if (ids)
        add(probes, "long", json_pack("{s:o}", "prompt", ids), REPLY_TOKENS);
    return ids != NULL;
}

/* Takes `content`. Thinking is off, so that the reply's few tokens are about the question. */
static json_t *chat(json_t *content)
{
    return json_pack("{s:[{s:s, s:o}], s:{s:b, s:b}}", "messages", "role", "user", "content", content,
                     "chat_template_kwargs", "thinking", false, "enable_thinking", false);
}

/* Its few values let even a model of random weights finish a call. */
static json_t *weather_tool(void)
{
    json_t *properties =
        json_pack("{s:{s:s, s:[s, s, s]}, s:{s:s, s:[s, s]}}", "city", "type", "string", "enum", "Lima",
                  "Oslo", "Osaka", "unit", "type", "string", "enum", "celsius", "fahrenheit");
    return json_pack("{s:s, s:{s:s, s:s, s:b, s:{s:s, s:o, s:[s, s], s:b}}}", "type", "function", "function",
                     "name", "get_weather", "description", "The weather in a city", "strict", true,
                     "parameters", "type", "object", "properties", properties, "required", "city", "unit",
                     "additionalProperties", false);
}

/* A chat is compared only until the replies part, so these two ask several questions. */
static void add_tools(json_t *probes)
{
    static const char *const questions[] = {"How warm is it in Lima, in Celsius?",
                                            "Do I need a coat in Oslo today? I think in Fahrenheit.",
                                            "大阪の天気は？", "Is it raining in the capital of Peru?"};
    for (size_t i = 0; i < COUNT_OF(questions); i++) {
        json_t *body = chat(json_string(questions[i]));
        json_object_update_new(body,
                               json_pack("{s:[o], s:{s:s, s:{s:s}}}", "tools", weather_tool(), "tool_choice",
                                         "type", "function", "function", "name", "get_weather"));
        add(probes, "tools", body, CALL_TOKENS);
    }
}

static void add_image(json_t *probes)
{
    static const char *const questions[] = {
        "Describe this picture.",     "Which shapes are there, from left to right?",
        "What colour is the circle?", "Read the number in the picture.",
        "What is behind the shapes?", "How many shapes do you see? Name their colours.",
        "Is this a photograph?",      "Give it a title.",
        "Where is the triangle?",     "What pattern does the floor have?",
        "Which shape is blue?",       "图里有什么？"};
    struct buffer url = {0};
    material_add_picture_url(&url);
    for (size_t i = 0; i < COUNT_OF(questions); i++) {
        json_t *body = chat(json_pack("[{s:s, s:{s:o}}, {s:s, s:s}]", "type", "image_url", "image_url", "url",
                                      json_text(&url), "type", "text", "text", questions[i]));
        add(probes, "image", body, CAPTION_TOKENS);
    }
    buffer_free(&url);
}

json_t *probes_built_in(struct subject *s, int long_tokens, struct error *err)
{
    json_t *probes = json_array();
    add(probes, "prose", json_pack("{s:s}", "prompt", material_prose), REPLY_TOKENS);
    add(probes, "scripts", json_pack("{s:s}", "prompt", material_scripts), REPLY_TOKENS);
    add(probes, "code", json_pack("{s:s}", "prompt", material_code), REPLY_TOKENS);
    if (long_tokens && !add_long(probes, s, long_tokens, err)) {
        json_decref(probes);
        return NULL;
    }
    add_tools(probes);
    add_image(probes);
    return probes;
}
