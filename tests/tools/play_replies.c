/* Stands in for the engine, and says scripted ids in reply to chat requests. No grammar applies.
 * Usage: play_replies MODEL < {"plays": [{"request": BODY, "ids": [ID...]}...]}
 * One line of JSON is printed for each play. A reply that outlasts its ids runs out of tokens. */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "request/choice.h"

static void record(void *context, const struct event *e, const char *text, size_t length)
{
    static const char *const kinds[] = {[EVENT_TEXT] = "content",
                                        [EVENT_CALL] = "call",
                                        [EVENT_ARGUMENTS] = "arguments",
                                        [EVENT_CALL_END] = "call_end",
                                        [EVENT_END] = "end"};
    json_t *result = context;
    if (!kinds[e->kind])
        return;
    const char *kind = e->channel == CHANNEL_REASONING ? "reasoning" : kinds[e->kind];
    json_t *event = json_pack("[s, i, s%]", kind, e->call, text, length); /* NULL unless it is UTF-8 */
    if (json_array_append_new(json_object_get(result, "events"), event) != 0)
        abort();
    if (e->kind == EVENT_END)
        json_object_update_new(
            result, json_pack("{s:s, s:i, s:i, s:i}", "reason", finish_reason_name(e->reason),
                              "prompt_tokens", e->usage.prompt_tokens, "completion_tokens",
                              e->usage.completion_tokens, "reasoning_tokens", e->usage.reasoning_tokens));
}

static json_t *forbidden_ids(const struct service *s, struct job *job)
{
    float *logits = xcalloc((size_t)s->model->vocab_size, sizeof *logits);
    json_t *ids = json_array();
    job->forbid(job, logits);
    for (int id = 0; id < s->model->vocab_size; id++)
        if (isinf(logits[id]))
            json_array_append_new(ids, json_integer(id));
    free(logits);
    return ids;
}

static json_t *say(const struct service *s, const struct request *r, const json_t *ids)
{
    json_t *result = json_pack("{s:[], s:o, s:o}", "events", "prompt", json_ids(&r->prompt), "message_ends",
                               json_ids(&r->message_ends));
    struct job *job = choice_new(s, r, 0, 0, record, result);
    json_object_set_new(result, "forbidden", forbidden_ids(s, job));
    bool goes_on = true;
    for (size_t i = 0; i < json_array_size(ids) && goes_on; i++) {
        const int32_t id = (int32_t)json_integer_value(json_array_get(ids, i));
        goes_on = job->take_token(job, &(struct token_report){.token.id = id});
    }
    job->finish(job, goes_on ? JOB_OUT_OF_TOKENS : JOB_STOPPED, NULL);
    choice_free(job);
    return result;
}

static void play(const struct service *s, const json_t *script)
{
    const json_t *body = json_object_get(script, "request");
    struct error err;
    bool ok = true;
    struct request r;
    request_init(&r, s, &(struct json_fields){.object = body, .code = ERR_INVALID, .ok = &ok, .err = &err});
    json_t *result = ok && request_render_chat(&r, s, body, &err) ? say(s, &r, json_object_get(script, "ids"))
                                                                  : json_pack("{s:s}", "error", err.message);
    json_dumpf(result, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(result);
    request_free(&r);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: play_replies MODEL < PLAYS\n", stderr);
        return 2;
    }
    struct error err;
    bool ok = true;
    struct service_options options = service_options_read(&(struct json_fields){.ok = &ok, .err = &err});
    options.random_weights = true;
    options.context_tokens = 256;
    json_t *input = json_read_object("-", &err);
    struct service *s = input ? service_open(argv[1], &options, &err) : NULL;
    const json_t *plays = json_object_get(input, "plays");
    for (size_t i = 0; s && i < json_array_size(plays); i++)
        play(s, json_array_get(plays, i));
    ok = s != NULL;
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    service_close(s);
    json_decref(input);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
