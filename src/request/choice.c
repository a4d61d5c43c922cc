#include "request/choice.h"

#include "base/alloc.h"
#include "text/reply.h"

struct choice {
    struct job job;
    const struct service *service;
    const struct request *request;
    int index;
    event_sink *sink;
    void *context;

    struct reply_parser *parser; /* NULL without a tokenizer */
    struct usage usage;
};

static void post(const struct choice *c, struct event *event, const char *text, size_t length)
{
    event->choice = c->index;
    c->sink(c->context, event, text, length);
}

static void on_text(void *context, enum reply_channel channel, const char *text, size_t length)
{
    post(context, &(struct event){.kind = EVENT_TEXT, .channel = channel}, text, length);
}

static void on_start(struct job *job, int n_cached)
{
    struct choice *c = (struct choice *)job;
    c->usage.cached_tokens = MIN(n_cached, c->usage.prompt_tokens);
    post(c, &(struct event){.kind = EVENT_START, .usage = c->usage}, "", 0);
}

static void on_progress(struct job *job, int n_prompt_done)
{
    post((struct choice *)job, &(struct event){.kind = EVENT_PROGRESS, .n_prompt_done = n_prompt_done}, "",
         0);
}

static bool on_token(struct job *job, const struct token_report *report)
{
    struct choice *c = (struct choice *)job;
    post(c, &(struct event){.kind = EVENT_TOKEN, .token = *report}, "", 0);
    if (report->in_prompt)
        return true;
    c->usage.completion_tokens++;
    const struct id_list *stop_ids = &c->service->model->stop_ids;
    for (size_t i = 0; i < stop_ids->count; i++)
        if (report->token.id == stop_ids->ids[i])
            return c->request->ignore_eos;
    return !c->parser || reply_parser_feed(c->parser, report->token.id) || c->request->ignore_eos;
}

static void on_finish(struct job *job, enum job_end end, const struct error *failure)
{
    static const enum finish_reason reasons[] = {[JOB_STOPPED] = FINISH_STOP,
                                                 [JOB_OUT_OF_TOKENS] = FINISH_LENGTH,
                                                 [JOB_CANCELLED] = FINISH_CANCELLED,
                                                 [JOB_FAILED] = FINISH_FAILED};
    struct choice *c = (struct choice *)job;
    if (c->parser)
        reply_parser_finish(c->parser);
    const char *message = failure ? failure->message : "";
    post(c,
         &(struct event){.kind = EVENT_END,
                         .usage = c->usage,
                         .reason = reasons[end],
                         .failure = failure ? failure->code : ERR_NONE},
         message, strlen(message));
}

struct job *choice_new(const struct service *s, const struct request *r, int index, uint64_t seed,
                       event_sink *sink, void *context)
{
    struct choice *c = xmalloc(sizeof *c);
    *c = (struct choice){.job = {.prompt = r->prompt.ids,
                                 .n_prompt = (int)r->prompt.count,
                                 .max_tokens = r->max_tokens,
                                 .sampling = r->sampling,
                                 .wants_logprobs = r->wants_logprobs,
                                 .scores_prompt = r->scores_prompt,
                                 .n_top = r->n_top_logprobs,
                                 .message_ends = r->message_ends.ids,
                                 .n_message_ends = (int)r->message_ends.count,
                                 .salt = r->salt.data,
                                 .salt_length = r->salt.length,
                                 .start = on_start,
                                 .progress = on_progress,
                                 .take_token = on_token,
                                 .finish = on_finish},
                         .service = s,
                         .request = r,
                         .index = index,
                         .sink = sink,
                         .context = context,
                         .usage.prompt_tokens = r->n_billed};
    c->job.sampling.seed = seed;
    if (r->is_chat)
        c->parser = reply_parser_new(s->chat, r->channel, on_text, c);
    else if (s->tokenizer)
        c->parser = reply_parser_new_plain(s->tokenizer, on_text, c);
    return &c->job;
}

void choice_free(struct job *job)
{
    struct choice *c = (struct choice *)job;
    reply_parser_free(c->parser);
    free(c);
}
