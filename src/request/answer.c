#include "request/answer.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/log.h"

static void gather(struct answer *a, const struct event *event)
{
    if (event->kind == EVENT_TEXT) {
        buffer_add(event->channel == CHANNEL_REASONING ? &a->reasoning : &a->content, event->text,
                   event->length);
    } else if (event->kind == EVENT_CALL) {
        a->calls = xgrow(a->calls, &a->calls_capacity, a->n_calls + 1, sizeof *a->calls);
        a->calls[a->n_calls] = (struct answer_call){0};
        buffer_add(&a->calls[a->n_calls++].name, event->text, event->length);
    } else if (event->kind == EVENT_ARGUMENTS) {
        buffer_add(&a->calls[event->call].arguments, event->text, event->length);
    } else if (event->kind == EVENT_CALL_END) {
        a->calls[event->call].complete = true;
    } else if (event->kind == EVENT_TOKEN && event->token.in_prompt) {
        a->prompt_logprobs =
            xgrow(a->prompt_logprobs, &a->prompt_logprobs_capacity, a->n_prompt_logprobs + 1, sizeof(float));
        a->prompt_logprobs[a->n_prompt_logprobs++] = event->token.token.value;
    } else if (event->kind == EVENT_TOKEN) {
        id_list_add(&a->ids, event->token.token.id);
    } else if (event->kind == EVENT_END) {
        a->reason = event->reason;
    }
}

bool answer_request(struct answer *out, const struct service *s, const struct request *r,
                    event_observer *observe, void *context, struct error *err)
{
    *out = (struct answer){0};
    struct generation *g = generation_start(s, r, 1, NULL, NULL, err);
    if (!g)
        return false;
    struct progress progress = progress_start("reading the prompt", PROGRESS_TOKENS, 0, r->prompt.count);
    bool cancelled = false;
    for (bool ended = false; !ended;) {
        struct event *event = generation_next(g);
        ended = event->kind == EVENT_END;
        if (event->kind == EVENT_START)
            progress.done_at_start = (uint64_t)event->usage.cached_tokens;
        else if (event->kind == EVENT_PROGRESS && (size_t)event->n_prompt_done < r->prompt.count)
            progress_update(&progress, (uint64_t)event->n_prompt_done);
        else if (event->kind != EVENT_TOKEN)
            progress_end(&progress);
        if (!cancelled) {
            gather(out, event);
            if (out->reason == FINISH_FAILED)
                error_set(err, event->failure, "%s", event->text);
            cancelled = observe && !observe(context, event) && !ended;
        }
        if (cancelled) {
            out->reason = FINISH_CANCELLED;
            generation_cancel(g);
        }
        free(event);
    }
    generation_free(g);
    return out->reason != FINISH_FAILED;
}

void answer_free(struct answer *a)
{
    buffer_free(&a->content);
    buffer_free(&a->reasoning);
    id_list_free(&a->ids);
    for (size_t i = 0; i < a->n_calls; i++) {
        buffer_free(&a->calls[i].name);
        buffer_free(&a->calls[i].arguments);
    }
    free(a->calls);
    free(a->prompt_logprobs);
}

/* In the form that a later request takes back. NULL if there are none. */
static json_t *complete_calls(const struct answer *a)
{
    json_t *calls = NULL;
    for (size_t i = 0; i < a->n_calls; i++) {
        const struct answer_call *call = &a->calls[i];
        if (!call->complete)
            continue;
        calls = calls ? calls : json_array();
        json_array_append_new(calls,
                              json_pack("{s:o, s:s, s:{s:o, s:o}}", "id", json_sprintf("call_%04zu", i),
                                        "type", "function", "function", "name", json_text(&call->name),
                                        "arguments", json_text(&call->arguments)));
    }
    return calls;
}

json_t *answer_as_reply(const struct answer *a, const struct request *r)
{
    return json_pack("{s:o, s:o, s:o*, s:o, s:s, s:I}", "text", json_text(&a->content), "reasoning",
                     json_text(&a->reasoning), "tool_calls", complete_calls(a), "ids", json_ids(&a->ids),
                     "finish_reason", finish_reason_name(a->reason), "prompt_tokens",
                     (json_int_t)r->prompt.count);
}

json_t *answer_as_score(const struct answer *a)
{
    json_t *logprobs = json_array();
    double sum = 0;
    for (size_t i = 0; i < a->n_prompt_logprobs; i++) {
        json_array_append_new(logprobs, json_real(a->prompt_logprobs[i]));
        sum += a->prompt_logprobs[i];
    }
    json_t *perplexity = a->n_prompt_logprobs
                             ? json_real(fmin(exp(-sum / (double)a->n_prompt_logprobs), FLT_MAX))
                             : json_null();
    return json_pack("{s:o, s:o, s:o}", "prompt_logprobs", logprobs, "perplexity", perplexity, "greedy",
                     json_ids(&a->ids));
}
