#include "request/choice.h"

#include "base/alloc.h"

struct choice {
    struct job job;
    const struct service *service;
    const struct request *request;
    int index;
    event_sink *sink;
    void *context;

    struct constraint_cursor *cursor; /* NULL if the reply is free */
    struct reply_parser *parser;      /* NULL without a tokenizer */
    struct stop_filter stops;
    struct buffer content; /* that has passed them */
    int n_calls, n_complete_calls;
    bool ended; /* the model has ended its reply, but ignore_eos goes on */
    struct usage usage;
};

static void post(const struct choice *c, struct event *event, const char *text, size_t length)
{
    event->choice = c->index;
    c->sink(c->context, event, text, length);
}

static void post_content(struct choice *c)
{
    if (c->content.length > 0)
        post(c, &(struct event){.kind = EVENT_TEXT, .channel = CHANNEL_CONTENT}, c->content.data,
             c->content.length);
    buffer_truncate(&c->content, 0);
}

static void on_piece(void *context, const struct reply_piece *piece)
{
    static const enum event_kind kinds[] = {[PIECE_REASONING] = EVENT_TEXT,
                                            [PIECE_CALL] = EVENT_CALL,
                                            [PIECE_ARGUMENTS] = EVENT_ARGUMENTS,
                                            [PIECE_CALL_END] = EVENT_CALL_END};
    struct choice *c = context;
    if (piece->kind == PIECE_CONTENT)
        stop_filter_pass(&c->stops, piece->text, piece->length, &c->content);
    else
        stop_filter_flush(&c->stops, &c->content);
    post_content(c);
    if (piece->kind == PIECE_CONTENT || c->stops.found)
        return;
    c->n_calls += piece->kind == PIECE_CALL;
    c->n_complete_calls += piece->kind == PIECE_CALL_END;
    const enum reply_channel channel = piece->kind == PIECE_REASONING ? CHANNEL_REASONING : CHANNEL_CONTENT;
    post(c, &(struct event){.kind = kinds[piece->kind], .channel = channel, .call = piece->call}, piece->text,
         piece->length);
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

static void on_logits(struct job *job, float *logits)
{
    struct choice *c = (struct choice *)job;
    chat_forbid(c->service->chat, logits, c->service->model->vocab_size);
    if (c->cursor && !c->ended)
        constraint_forbid(c->cursor, logits);
}

static bool holds(const struct id_list *list, int32_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->ids[i] == id)
            return true;
    return false;
}

/* Returns whether the reply goes on. The markers around reasoning count as reasoning. */
static bool read_token(struct choice *c, int32_t id)
{
    if (holds(&c->service->model->stop_ids, id))
        return false;
    if (!c->parser)
        return true;
    const bool was_reasoning = reply_parser_is_reasoning(c->parser);
    const bool goes_on = reply_parser_feed(c->parser, id);
    c->usage.reasoning_tokens += was_reasoning || reply_parser_is_reasoning(c->parser);
    return goes_on;
}

static bool on_token(struct job *job, const struct token_report *report)
{
    struct choice *c = (struct choice *)job;
    const int32_t id = report->token.id;
    post(c, &(struct event){.kind = EVENT_TOKEN, .token = *report}, "", 0);
    if (report->in_prompt)
        return true;
    c->usage.completion_tokens++;
    if (holds(&c->request->stop_ids, id))
        return false;
    c->ended |= !read_token(c, id);
    if (c->cursor && c->ended)
        reply_parser_finish(c->parser,
                            false); /* what ignore_eos adds must not spoil a reply that has rules */
    else if (c->cursor)
        constraint_accept(c->cursor, id);
    return !c->stops.found && (!c->ended || c->request->ignore_eos);
}

static enum finish_reason reason_for(const struct choice *c, enum job_end end)
{
    if (end == JOB_FAILED || end == JOB_CANCELLED)
        return end == JOB_FAILED ? FINISH_FAILED : FINISH_CANCELLED;
    if ((end == JOB_OUT_OF_TOKENS && !c->stops.found) || c->n_complete_calls < c->n_calls)
        return FINISH_LENGTH;
    return c->n_calls > 0 ? FINISH_TOOL_CALLS : FINISH_STOP;
}

static void on_finish(struct job *job, enum job_end end, const struct error *failure)
{
    struct choice *c = (struct choice *)job;
    if (c->parser)
        reply_parser_finish(c->parser, end != JOB_STOPPED || !c->ended);
    stop_filter_flush(&c->stops, &c->content);
    post_content(c);

    struct event event = {.kind = EVENT_END, .usage = c->usage, .reason = reason_for(c, end)};
    if (failure) {
        event.failure = failure->code;
        post(c, &event, failure->message, strlen(failure->message));
    } else if (event.reason == FINISH_STOP && c->stops.found) {
        post(c, &event, c->stops.found->text, c->stops.found->length);
    } else {
        post(c, &event, "", 0);
    }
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
                                 .pictures = r->pictures,
                                 .n_pictures = (int)r->n_pictures,
                                 .salt = r->salt.data,
                                 .salt_length = r->salt.length,
                                 .start = on_start,
                                 .progress = on_progress,
                                 .forbid = r->is_chat ? on_logits : NULL,
                                 .take_token = on_token,
                                 .finish = on_finish},
                         .service = s,
                         .request = r,
                         .index = index,
                         .sink = sink,
                         .context = context,
                         .stops.set = &r->stops,
                         .usage.prompt_tokens = r->n_billed};
    c->job.sampling.seed = seed;
    if (r->constraint)
        c->cursor = constraint_cursor_new(r->constraint);
    if (r->is_chat)
        c->parser = reply_parser_new(s->chat, &r->form, on_piece, c);
    else if (s->tokenizer)
        c->parser = reply_parser_new_plain(s->tokenizer, on_piece, c);
    return &c->job;
}

void choice_free(struct job *job)
{
    struct choice *c = (struct choice *)job;
    constraint_cursor_free(c->cursor);
    reply_parser_free(c->parser);
    stop_filter_free(&c->stops);
    buffer_free(&c->content);
    free(c);
}
