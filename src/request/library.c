/* The public API. */
#include "cairn.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/spelling.h"
#include "request/answer.h"

enum { LIBRARY_SEQUENCES = 8 }; /* that share steps; further ones wait */

static void export_error(cairn_error *to, const struct error *err)
{
    static const char *const kinds[] = {[ERR_USAGE] = "usage",
                                        [ERR_INVALID] = "invalid",
                                        [ERR_NOT_FOUND] = "not_found",
                                        [ERR_CORRUPT] = "corrupt",
                                        [ERR_UNSUPPORTED] = "unsupported",
                                        [ERR_NO_ROOM] = "no_room",
                                        [ERR_TOO_LONG] = "no_room",
                                        [ERR_BUSY] = "busy",
                                        [ERR_IO] = "io",
                                        [ERR_DEVICE] = "device",
                                        [ERR_NUMERIC] = "numeric"};
    if (!to)
        return;
    to->kind = kinds[err->code];
    snprintf(to->message, sizeof to->message, "%s", err->message);
}

const char *cairn_version(void)
{
    return CAIRN_VERSION;
}

static bool is_given(const void *argument, const char *name, struct error *err)
{
    return argument || error_set(err, ERR_USAGE, "the argument `%s` is NULL", name);
}

/* A misspelt option must not pass for a default. */
static bool refuse_unknown_options(json_t *options, struct error *err)
{
    for (void *at = json_object_iter(options); at; at = json_object_iter_next(options, at)) {
        const char *key = json_object_iter_key(at);
        struct spelling guess = spelling_start(key, strlen(key));
        const char *const *name = service_option_names;
        for (; *name && strcmp(*name, key) != 0; name++)
            spelling_consider(&guess, *name);
        if (!*name)
            return error_set(err, ERR_USAGE, "there is no option \"%s\"%s%s", key,
                             guess.best ? "; the nearest is " : "", guess.best ? guess.best : "");
    }
    return true;
}

cairn_model *cairn_open(const char *model, const char *options, cairn_error *error)
{
    struct error err = {0};
    json_t *json = options ? json_parse_object(options, strlen(options), "the options", &err) : json_object();
    bool ok = json && refuse_unknown_options(json, &err) && is_given(model, "model", &err);
    struct service_options read = service_options_read(
        &(struct json_fields){.object = json, .code = ERR_USAGE, .ok = &ok, .err = &err});
    read.n_sequences = LIBRARY_SEQUENCES;
    read.with_files = read.with_images = true;
    struct service *s = ok ? service_open(model, &read, &err) : NULL;
    json_decref(json);
    if (s && service_start(s, &err))
        return (cairn_model *)s;
    service_close(s);
    export_error(error, &err);
    return NULL;
}

void cairn_close(cairn_model *model)
{
    service_close((struct service *)model);
}

static void refuse_fields(const struct json_fields *f, const char *const *names, const char *problem)
{
    for (; *names; names++) {
        const json_t *value = json_member(f->object, *names);
        if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
            json_array_size(value) || json_object_size(value))
            json_field_fail(f, *names, "%s", problem);
    }
}

/* A field that would change the result must not pass as honoured. */
static void refuse_unsupported_fields(struct json_fields f, bool scoring)
{
    f.code = ERR_UNSUPPORTED;
    refuse_fields(&f, (const char *const[]){"logprobs", "top_logprobs", "echo", NULL},
                  "is unsupported; leave it out");
    if (scoring)
        refuse_fields(&f, (const char *const[]){"stop", "stop_token_ids", "logit_bias", NULL},
                      "is only for cairn_generate");
    if (json_member(f.object, "prompt"))
        refuse_fields(&f, (const char *const[]){"tools", "tool_choice", "response_format", NULL},
                      "needs messages, not a prompt");
    if (json_field_int(&f, "n", 1, 1, INT64_MAX) > 1)
        json_field_fail(&f, "n", "must be 1; make one call for each reply");
}

static bool set_prompt(struct request *r, const struct service *s, const json_t *body, struct error *err)
{
    const json_t *prompt = json_member(body, "prompt");
    if (!prompt == !json_member(body, "messages"))
        return error_set(err, ERR_INVALID, "a request needs either messages or a prompt");
    if (!prompt)
        return request_set_chat(r, s, body, err);
    if (json_is_array(prompt))
        return request_set_ids(r, s, prompt, err);
    if (json_is_string(prompt))
        return request_set_text(r, s, json_string_value(prompt), json_string_length(prompt), ENCODE_FRAME,
                                err);
    return error_set(err, ERR_INVALID, "prompt must be a string or an array of token ids");
}

struct listener {
    cairn_on_text *on_text;
    void *context;
};

static bool pass_text(void *context, const struct event *event)
{
    const struct listener *l = context;
    return event->kind != EVENT_TEXT || !l->on_text ||
           l->on_text(l->context, event->channel == CHANNEL_REASONING ? "reasoning" : "content", event->text,
                      event->length);
}

static char *respond(cairn_model *model, const char *text, bool scoring, struct listener listener,
                     cairn_error *error)
{
    const struct service *s = (const struct service *)model;
    struct error err = {0};
    json_t *body = is_given(model, "model", &err) && is_given(text, "request", &err)
                       ? chat_parse_request(text, strlen(text), "the request", &err)
                       : NULL;
    if (!body) {
        export_error(error, &err);
        return NULL;
    }
    bool ok = true;
    const struct json_fields fields = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = &err};
    struct request r;
    if (scoring)
        request_init_score(&r, &fields);
    else
        request_init(&r, s, &fields);
    refuse_unsupported_fields(fields, scoring);

    struct answer answer = {0};
    char *result = NULL;
    if (ok && set_prompt(&r, s, body, &err) && answer_request(&answer, s, &r, pass_text, &listener, &err)) {
        json_t *json = scoring ? answer_as_score(&answer) : answer_as_reply(&answer, &r);
        result = json_dumps(json, JSON_REAL_PRECISION(9));
        json_decref(json);
    } else {
        export_error(error, &err);
    }
    answer_free(&answer);
    request_free(&r);
    json_decref(body);
    return result;
}

char *cairn_generate(cairn_model *model, const char *request, cairn_on_text *on_text, void *context,
                     cairn_error *error)
{
    return respond(model, request, false, (struct listener){on_text, context}, error);
}

char *cairn_score(cairn_model *model, const char *request, cairn_error *error)
{
    return respond(model, request, true, (struct listener){0}, error);
}

void cairn_free(char *result)
{
    free(result);
}
