#include "protocol/outcome.h"

#include <assert.h>

#include "base/alloc.h"

static struct outcome_call *call_of(struct outcome *o, const struct event *event)
{
    assert((size_t)event->call < o->n_calls);
    return &o->calls[event->call];
}

void outcome_take(struct outcome *o, const struct event *event)
{
    switch (event->kind) {
    case EVENT_START:
        o->usage = event->usage;
        break;
    case EVENT_PROGRESS:
        break;
    case EVENT_TOKEN:
        if (!event->token.in_prompt)
            id_list_add(&o->ids, event->token.token.id);
        o->usage.completion_tokens = (int)o->ids.count;
        break;
    case EVENT_TEXT:
        buffer_add(event->channel == CHANNEL_REASONING ? &o->reasoning : &o->content, event->text,
                   event->length);
        break;
    case EVENT_CALL:
        o->calls = xgrow(o->calls, &o->calls_capacity, o->n_calls + 1, sizeof *o->calls);
        o->calls[o->n_calls++] = (struct outcome_call){.id = wire_id_new("call_")};
        buffer_add(&call_of(o, event)->name, event->text, event->length);
        break;
    case EVENT_ARGUMENTS:
        buffer_add(&call_of(o, event)->arguments, event->text, event->length);
        break;
    case EVENT_CALL_END:
        call_of(o, event)->complete = true;
        break;
    case EVENT_END:
        o->ended = true;
        o->usage = event->usage;
        o->reason = event->reason;
        o->failure = event->failure;
        buffer_add(&o->end_text, event->text, event->length);
        break;
    }
}

void outcome_free(struct outcome *o)
{
    for (size_t i = 0; i < o->n_calls; i++) {
        buffer_free(&o->calls[i].name);
        buffer_free(&o->calls[i].arguments);
    }
    free(o->calls);
    buffer_free(&o->content);
    buffer_free(&o->reasoning);
    buffer_free(&o->end_text);
    id_list_free(&o->ids);
}

bool outcome_succeeded(const struct outcome *o)
{
    return o->ended && o->reason != FINISH_FAILED && o->reason != FINISH_CANCELLED;
}
