/* Each section that is named by a route is a request's body. If it is accepted, the model says the section
 * "reply", as far as the request's grammar allows. No body may give a status of 500, a dead end, or a reply
 * that is not JSON. "resp_last" stands for the id of the latest response. */
#include <math.h>

#include "invariants.h"
#include "models.h"
#include "protocol/protocol.h"
#include "protocol/responses/store.h"
#include "request/choice.h"

enum { MAX_SAID_TOKENS = 300 }; /* by all choices together */

#define LAST_ID "resp_last"

struct visit {
    const struct service *service;
    const struct endpoint *endpoint;
    struct exchange *x;
    struct id_list script;
    int n_said;
    struct wire_id last_id;
};

static void pass_on(void *context, const struct event *fields, const char *text, size_t length)
{
    const struct visit *v = context;
    REQUIRE(is_utf8(text, length));
    struct event *event = xcalloc(1, sizeof *event + length + 1);
    *event = *fields;
    event->length = length;
    memcpy(event->text, text, length);
    v->endpoint->take(v->x, event);
    free(event);
}

/* The first id from `wish` on that the job allows. */
static int32_t choose(struct job *job, int vocab_size, int32_t wish)
{
    float *logits = xcalloc((size_t)vocab_size, sizeof *logits);
    logits[wish] = 1;
    if (job->forbid)
        job->forbid(job, logits);
    int n_passed = 0;
    while (n_passed < vocab_size && isinf(logits[(wish + n_passed) % vocab_size]))
        n_passed++;
    REQUIRE(n_passed < vocab_size);
    free(logits);
    return (wish + n_passed) % vocab_size;
}

static bool report(struct job *job, int32_t id, bool in_prompt)
{
    struct token_report r = {.token = {id, -0.5F}, .in_prompt = in_prompt, .n_top = job->n_top};
    for (int i = 0; i < r.n_top; i++)
        r.top[i] = (struct scored_token){(id + 100 * i) % 256, -1.0F - (float)i};
    return job->take_token(job, &r);
}

static void check_job(const struct job *job, const struct service *s)
{
    REQUIRE(job->n_prompt > 0 && job->max_tokens >= 0 &&
            job->max_tokens <= s->budget.context_tokens - job->n_prompt);
    REQUIRE(job->n_top >= 0 && job->n_top <= MAX_TOP_LOGPROBS);
    for (int i = 0; i < job->n_prompt; i++)
        REQUIRE(job->prompt[i] >= 0 && job->prompt[i] < s->model->vocab_size);
    for (int i = 0; i < job->n_message_ends; i++)
        REQUIRE(job->message_ends[i] <=
                (i + 1 < job->n_message_ends ? job->message_ends[i + 1] : job->n_prompt));
    for (int i = 0; i < job->n_pictures; i++)
        REQUIRE(job->pictures[i].position + job->pictures[i].n_tokens <= job->n_prompt);
    for (size_t i = 0; i < job->sampling.n_biases; i++)
        REQUIRE(job->sampling.biases[i].id >= 0 && job->sampling.biases[i].id < s->model->vocab_size);
}

static void play(struct visit *v, const struct request *r, int index)
{
    struct job *job = choice_new(v->service, r, index, 0, pass_on, v);
    check_job(job, v->service);
    job->start(job, 0);
    for (int i = 1; job->scores_prompt && i < job->n_prompt; i++)
        report(job, job->prompt[i], true);
    bool goes_on = true;
    for (int i = 0;
         goes_on && i < MIN(job->max_tokens, (int)v->script.count) && v->n_said++ < MAX_SAID_TOKENS; i++)
        goes_on = report(job, choose(job, v->service->model->vocab_size, v->script.ids[i]), false);
    job->finish(job, goes_on ? JOB_OUT_OF_TOKENS : JOB_STOPPED, NULL);
    choice_free(job);
}

static void check_reply(const struct exchange *x)
{
    REQUIRE(x->status == 200 || (x->status >= 400 && x->status < 500) || x->status == 503);
    fuzz_got_through |= x->status == 200;
    if (x->streamed) {
        require_events(&x->out);
        return;
    }
    json_t *body = require_json(buffer_text(&x->out), x->out.length, 0);
    REQUIRE(x->status == 200 || json_string_length(json_member(json_member(body, "error"), "message")) > 0);
    json_decref(body);
}

static void spell_out(struct buffer *out, const char *text, size_t length, const struct wire_id *id)
{
    const char *mark = memmem(text, length, LAST_ID, strlen(LAST_ID));
    buffer_add(out, text, mark ? (size_t)(mark - text) : length);
    if (mark) {
        buffer_add_text(out, id->text);
        buffer_add(out, mark + strlen(LAST_ID), length - strlen(LAST_ID) - (size_t)(mark - text));
    }
}

static void note_id(struct visit *v)
{
    const char *id = strstr(buffer_text(&v->x->out), "\"id\":\"resp_");
    if (!id || !v->x->n_requests)
        return;
    store_remove(v->last_id.text); /* so that no input depends on another */
    id += strlen("\"id\":\"");
    v->last_id = (struct wire_id){0};
    memcpy(v->last_id.text, id, MIN(strcspn(id, "\""), sizeof v->last_id.text - 1));
}

static void ask(struct visit *v, const struct section *request, bool is_cut)
{
    struct buffer body = {0}, path = {0};
    spell_out(&body, request->data, request->length, &v->last_id);
    spell_out(&path, request->name, strlen(request->name), &v->last_id);
    v->x = v->endpoint->open(&(struct exchange_input){.service = v->service,
                                                      .model_name = "tiny",
                                                      .request_id = "request",
                                                      .path_rest = path.data + strlen(v->endpoint->path),
                                                      .dialect = v->endpoint->dialect,
                                                      .body = body.data,
                                                      .length = body.length});
    buffer_free(&body);
    buffer_free(&path);
    for (int i = 0, index = 0; (size_t)i < v->x->n_requests; i++)
        for (int choice = 0; choice < v->x->requests[i].n_choices; choice++)
            play(v, &v->x->requests[i], index++);
    if (v->x->n_requests && v->x->streamed)
        v->endpoint->keep_alive(v->x);
    if (v->x->n_requests)
        v->endpoint->finish(v->x, is_cut ? "the server is stopping" : NULL);
    check_reply(v->x);
    note_id(v);
    v->endpoint->close(v->x);
}

static bool serves(const struct endpoint *e, const char *path)
{
    const size_t length = strlen(e->path);
    return strncmp(path, e->path, length) == 0 && (!path[length] || e->path[length - 1] == '/');
}

void fuzz(const struct input *in)
{
    const struct section *reply = input_find(in, "reply");
    struct visit v = {.service = input_service(in)};
    if (!tokenizer_encode(v.service->tokenizer, reply->data, reply->length, ENCODE_CONTROL, &v.script,
                          &(struct error){0}))
        for (size_t i = 0; i < reply->length; i++)
            id_list_add(&v.script, section_byte(reply, i));
    id_list_add(&v.script, chat_end_id(v.service->chat));
    for (const struct section *s = in->sections; s < in->sections + in->count; s++)
        for (const struct endpoint *const *e = endpoints; (v.endpoint = *e); e++)
            if (serves(*e, s->name))
                ask(&v, s, section_byte(reply, 0) == '!');
    store_remove(v.last_id.text);
    id_list_free(&v.script);
}
