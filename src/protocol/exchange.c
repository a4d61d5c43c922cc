#include "protocol/exchange.h"

#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/utf8.h"

static char *copy_as_utf8(const char *text)
{
    struct buffer copy = {0};
    buffer_add_text(&copy, "");
    if (text)
        utf8_add_repaired(&copy, text, strlen(text), false);
    return copy.data;
}

void *exchange_new(size_t size_bytes, const struct exchange_input *input, enum dialect dialect)
{
    struct exchange *x = xcalloc(1, size_bytes);
    *x = (struct exchange){.status = 200,
                           .service = input->service,
                           .dialect = dialect,
                           .meter = input->meter,
                           .model_name = copy_as_utf8(input->model_name),
                           .request_id = copy_as_utf8(input->request_id),
                           .created_s = time(NULL)};
    return x;
}

static void drop_requests(struct exchange *x)
{
    while (x->n_requests > 0)
        request_free(&x->requests[--x->n_requests]);
}

void exchange_free(struct exchange *x)
{
    if (!x)
        return;
    drop_requests(x);
    free(x->requests);
    for (size_t i = 0; i < x->n_choices; i++)
        outcome_free(&x->choices[i]);
    free(x->choices);
    buffer_free(&x->out);
    free(x->model_name);
    free(x->request_id);
    free(x);
}

json_t *exchange_parse(const struct exchange_input *input, struct error *err)
{
    return chat_parse_request(input->length ? input->body : "", input->length, "the request body", err);
}

struct request *exchange_add_request(struct exchange *x, const struct json_fields *f)
{
    x->requests = xreallocarray(x->requests, x->n_requests + 1, sizeof *x->requests);
    struct request *r = &x->requests[x->n_requests++];
    request_init(r, x->service, f);
    r->meter = x->meter;
    return r;
}

void exchange_accept(struct exchange *x, bool streamed)
{
    x->streamed = streamed;
    for (size_t i = 0; i < x->n_requests; i++)
        x->n_choices += (size_t)x->requests[i].n_choices;
    x->choices = xcalloc(x->n_choices, sizeof *x->choices);
}

static void write_fault(struct exchange *x, const struct fault *fault)
{
    buffer_truncate(&x->out, 0);
    wire_add_json(&x->out, fault_as_json(fault, x->dialect, x->request_id));
}

void exchange_refuse(struct exchange *x, const struct fault *fault)
{
    drop_requests(x);
    x->status = fault->status;
    x->streamed = false;
    write_fault(x, fault);
}

struct fault exchange_fault(const struct exchange *x, const struct error *err, const json_t *body,
                            enum wording wording)
{
    if (err->code == ERR_TOO_LONG && x->n_requests > 0)
        return fault_full_context(wording, x->service, &x->requests[x->n_requests - 1]);
    return fault_from_error(err, body);
}

void exchange_refuse_error(struct exchange *x, const struct error *err, const json_t *body,
                           enum wording wording)
{
    const struct fault fault = exchange_fault(x, err, body, wording);
    exchange_refuse(x, &fault);
}

struct outcome *exchange_gather(struct exchange *x, const struct event *event)
{
    struct outcome *o = &x->choices[event->choice];
    outcome_take(o, event);
    return o;
}

static const struct outcome *find_ending(const struct exchange *x, enum finish_reason reason)
{
    for (size_t i = 0; i < x->n_choices; i++)
        if (x->choices[i].ended && x->choices[i].reason == reason)
            return &x->choices[i];
    return NULL;
}

bool exchange_failed(struct exchange *x, const char *cut, struct fault *fault)
{
    const struct outcome *failed = find_ending(x, FINISH_FAILED);
    if (failed) {
        struct error err;
        error_set(&err, failed->failure, "%s", buffer_text(&failed->end_text));
        *fault = fault_from_error(&err, NULL);
    } else if (cut || find_ending(x, FINISH_CANCELLED)) {
        *fault = fault_with_status(503, cut ? cut : "the reply was cancelled before its end");
    } else {
        return false;
    }
    x->status = fault->status;
    if (!x->streamed)
        write_fault(x, fault);
    return true;
}

struct usage exchange_usage(const struct exchange *x)
{
    struct usage total = {0};
    const struct outcome *o = x->choices;
    for (size_t i = 0; i < x->n_requests; i++) {
        /* A choice may find the prompt cached by its sibling, which saved this request nothing. */
        int n_cached = o->usage.cached_tokens;
        for (int j = 0; j < x->requests[i].n_choices; j++, o++) {
            n_cached = MIN(n_cached, o->usage.cached_tokens);
            total.completion_tokens += o->usage.completion_tokens;
            total.reasoning_tokens += o->usage.reasoning_tokens;
        }
        total.prompt_tokens += x->requests[i].n_billed;
        total.cached_tokens += n_cached;
    }
    return total;
}
