#include "request/generation.h"

#include <pthread.h>

#include "base/alloc.h"
#include "text/reply.h"

struct generation {
    struct job job;
    const struct service *service;
    const struct request *request;
    struct reply_parser *parser; /* NULL without a tokenizer */

    pthread_mutex_t lock;
    pthread_cond_t posted;
    struct event *first, **last;
};

const char *finish_reason_name(enum finish_reason reason)
{
    static const char *const names[] = {"stop", "length", "cancelled", "error"};
    return names[reason];
}

static void post(struct generation *g, const struct event *fields, const char *text, size_t length)
{
    struct event *event = xmalloc(sizeof *event + length + 1);
    *event = *fields;
    event->length = length;
    memcpy(event->text, text, length);
    event->text[length] = 0;
    pthread_mutex_lock(&g->lock);
    *g->last = event;
    g->last = &event->next;
    pthread_cond_signal(&g->posted);
    pthread_mutex_unlock(&g->lock);
}

static void on_text(void *context, enum reply_channel channel, const char *text, size_t length)
{
    post(context, &(struct event){.kind = EVENT_TEXT, .channel = channel}, text, length);
}

static void on_progress(struct job *job, int n_prompt_done)
{
    post((struct generation *)job, &(struct event){.kind = EVENT_PROGRESS, .n_prompt_done = n_prompt_done},
         "", 0);
}

static bool on_token(struct job *job, const struct token_report *report)
{
    struct generation *g = (struct generation *)job;
    post(g, &(struct event){.kind = EVENT_TOKEN, .token = *report}, "", 0);
    if (report->in_prompt)
        return true;
    const struct id_list *stop_ids = &g->service->model->stop_ids;
    for (size_t i = 0; i < stop_ids->count; i++)
        if (report->token.id == stop_ids->ids[i])
            return g->request->ignore_eos;
    return !g->parser || reply_parser_feed(g->parser, report->token.id) || g->request->ignore_eos;
}

static void on_finish(struct job *job, enum job_end end, const struct error *failure)
{
    static const enum finish_reason reasons[] = {[JOB_STOPPED] = FINISH_STOP,
                                                 [JOB_OUT_OF_TOKENS] = FINISH_LENGTH,
                                                 [JOB_CANCELLED] = FINISH_CANCELLED,
                                                 [JOB_FAILED] = FINISH_FAILED};
    struct generation *g = (struct generation *)job;
    if (g->parser)
        reply_parser_finish(g->parser);
    const char *message = failure ? failure->message : "";
    post(g,
         &(struct event){
             .kind = EVENT_END, .reason = reasons[end], .failure = failure ? failure->code : ERR_NONE},
         message, strlen(message));
}

struct generation *generation_start(const struct service *s, const struct request *r)
{
    struct generation *g = xmalloc(sizeof *g);
    *g = (struct generation){.job = {.prompt = r->prompt.ids,
                                     .n_prompt = (int)r->prompt.count,
                                     .max_tokens = r->max_tokens,
                                     .sampling = r->sampling,
                                     .wants_logprobs = r->wants_logprobs,
                                     .scores_prompt = r->scores_prompt,
                                     .n_top = r->n_top_logprobs,
                                     .progress = on_progress,
                                     .take_token = on_token,
                                     .finish = on_finish},
                             .service = s,
                             .request = r,
                             .last = &g->first};
    if (r->is_chat)
        g->parser = reply_parser_new(s->chat, r->channel, on_text, g);
    else if (s->tokenizer)
        g->parser = reply_parser_new_plain(s->tokenizer, on_text, g);
    pthread_mutex_init(&g->lock, NULL);
    pthread_cond_init(&g->posted, NULL);
    engine_submit(s->engine, &(struct job *){&g->job}, 1, &(struct error){0});
    return g;
}

struct event *generation_next(struct generation *g)
{
    pthread_mutex_lock(&g->lock);
    while (!g->first)
        pthread_cond_wait(&g->posted, &g->lock);
    struct event *event = g->first;
    if (!(g->first = event->next))
        g->last = &g->first;
    pthread_mutex_unlock(&g->lock);
    return event;
}

void generation_cancel(struct generation *g)
{
    engine_cancel(g->service->engine, &g->job);
}

void generation_free(struct generation *g)
{
    reply_parser_free(g->parser);
    pthread_cond_destroy(&g->posted);
    pthread_mutex_destroy(&g->lock);
    free(g);
}
