/* A stream is response.created, response.in_progress, the events of each item, and then one of
 * response.completed, response.incomplete and response.failed. */
#include <string.h>
#include <time.h>

#include "protocol/responses/output.h"
#include "protocol/responses/store.h"

struct reply {
    struct exchange base;
    struct responses_options options;
    struct output output;
};

/* With no output, error or usage yet. */
static json_t *response_json(const struct reply *r, const char *status)
{
    json_t *response =
        json_pack("{s:s, s:s, s:I, s:s, s:s, s:[], s:n, s:n, s:n}", "id", r->output.response_id.text,
                  "object", "response", "created_at", (json_int_t)r->base.created_s, "model",
                  r->base.model_name, "status", status, "output", "error", "incomplete_details", "usage");
    json_object_update(response, r->options.echo);
    return response;
}

static void send_response(struct reply *r, const char *type, json_t *response)
{
    output_send(&r->output, type, json_pack("{s:o}", "response", response));
}

/* Codex's idle timer counts events, and not comments. */
static void keep_alive(struct exchange *x)
{
    struct reply *r = (struct reply *)x;
    json_t *response = response_json(r, "in_progress");
    json_object_set(response, "output", r->output.items);
    send_response(r, "response.in_progress", response);
}

static void begin_stream(struct reply *r)
{
    send_response(r, "response.created", response_json(r, "in_progress"));
    keep_alive(&r->base);
}

/* The SDKs raise an exception for the first event. Codex goes by the code in the second. */
static void fail_stream(struct reply *r, const struct fault *fault)
{
    json_t *event = fault_as_json(fault, DIALECT_OPENAI, NULL), *response = response_json(r, "failed");
    api_error_fail_response(event, response);
    output_send(&r->output, "error", event);
    send_response(r, "response.failed", response);
}

static void take(struct exchange *x, const struct event *event)
{
    exchange_gather(x, event);
    output_take(&((struct reply *)x)->output, event);
}

static json_t *usage_json(const struct exchange *x)
{
    const struct usage u = exchange_usage(x);
    return json_pack("{s:i, s:{s:i, s:i}, s:i, s:{s:i}, s:i}", "input_tokens", u.prompt_tokens,
                     "input_tokens_details", "cached_tokens", u.cached_tokens, "cache_write_tokens", 0,
                     "output_tokens", u.completion_tokens, "output_tokens_details", "reasoning_tokens",
                     u.reasoning_tokens, "total_tokens", u.prompt_tokens + u.completion_tokens);
}

static json_t *final_response(struct reply *r, bool complete)
{
    const char *status = complete ? "completed" : "incomplete";
    output_end(&r->output, status);
    json_t *response = response_json(r, status);
    json_object_set(response, "output", r->output.items);
    json_object_set_new(response, "usage", usage_json(&r->base));
    if (complete)
        json_object_set_new(response, "completed_at", json_integer(time(NULL)));
    else
        json_object_set_new(response, "incomplete_details",
                            json_pack("{s:s}", "reason", "max_output_tokens"));
    return response;
}

static void finish(struct exchange *x, const char *cut)
{
    struct reply *r = (struct reply *)x;
    struct fault fault;
    if (exchange_failed(x, cut, &fault)) {
        fail_stream(r, &fault);
        return;
    }
    const bool complete = x->choices->reason != FINISH_LENGTH;
    json_t *response = final_response(r, complete);
    struct buffer text = {0};
    wire_add_json(&text, json_share(response));
    if (r->options.history.length > 0)
        store_add(r->output.response_id.text, &text, &r->options.history);
    if (!x->streamed)
        buffer_add(&x->out, text.data, text.length);
    send_response(r, complete ? "response.completed" : "response.incomplete", response);
    buffer_free(&text);
}

/* Codex knows a full context only as a stream that fails. To it, status 400 is a fault of its own. */
static void refuse(struct reply *r, const struct fault *fault)
{
    struct exchange *x = &r->base;
    exchange_refuse(x, fault);
    if (!r->options.streamed || !fault->code || strcmp(fault->code, "context_length_exceeded") != 0)
        return;
    x->status = 200;
    x->streamed = true;
    buffer_truncate(&x->out, 0);
    begin_stream(r);
    fail_stream(r, fault);
}

static struct exchange *open_response(const struct exchange_input *input)
{
    struct reply *r = exchange_new(sizeof *r, input, DIALECT_OPENAI);
    r->output = (struct output){.exchange = &r->base,
                                .options = &r->options,
                                .response_id = store_new_response_id(),
                                .items = json_array()};
    struct fault fault;
    if (responses_read(&r->base, input, NULL, &r->options, &fault)) {
        r->base.kept_bytes = r->options.history.length + wire_tree_bytes(r->options.echo);
        struct buffer echo = {0}; /* Jansson cannot measure one that holds a wide number */
        wire_add_json(&echo, json_share(r->options.echo));
        r->base.echo_length = echo.length;
        buffer_free(&echo);
        exchange_accept(&r->base, r->options.streamed);
        begin_stream(r);
    } else {
        refuse(r, &fault);
    }
    return &r->base;
}

static void close_response(struct exchange *x)
{
    struct reply *r = (struct reply *)x;
    output_free(&r->output);
    responses_options_free(&r->options);
    exchange_free(x);
}

static struct exchange *open_count(const struct exchange_input *input)
{
    struct exchange *x = exchange_new(sizeof *x, input, DIALECT_OPENAI);
    struct responses_options options;
    struct fault fault;
    int n_tokens;
    if (responses_read(x, input, &n_tokens, &options, &fault))
        wire_add_json(&x->out,
                      json_pack("{s:s, s:i}", "object", "response.input_tokens", "input_tokens", n_tokens));
    else
        exchange_refuse(x, &fault);
    responses_options_free(&options);
    return x;
}

static struct exchange *answer_from_store(const struct exchange_input *input, json_t *answer)
{
    struct exchange *x = exchange_new(sizeof *x, input, DIALECT_OPENAI);
    const struct fault missing = fault_with_status(404, "no response with this id is stored");
    if (answer)
        wire_add_json(&x->out, answer);
    else
        exchange_refuse(x, &missing);
    return x;
}

static struct exchange *open_get(const struct exchange_input *input)
{
    return answer_from_store(input, store_find_response(input->path_rest, input->meter));
}

static struct exchange *open_delete(const struct exchange_input *input)
{
    const char *id = input->path_rest;
    return answer_from_store(input, store_remove(id) ? json_pack("{s:s, s:s, s:b}", "id", id, "object",
                                                                 "response.deleted", "deleted", true)
                                                     : NULL);
}

const struct endpoint responses_endpoint = {
    .method = "POST",
    .path = "/v1/responses",
    /* Without it, Codex adds its own estimate of past reasoning to input_tokens, and compacts too early. */
    .flag_header = "X-Reasoning-Included",
    .open = open_response,
    .take = take,
    .keep_alive = keep_alive,
    .finish = finish,
    .close = close_response,
};

const struct endpoint responses_count_endpoint = {
    .method = "POST", .path = "/v1/responses/input_tokens", .open = open_count, .close = exchange_free};
const struct endpoint responses_get_endpoint = {
    .method = "GET", .path = "/v1/responses/", .open = open_get, .close = exchange_free};
const struct endpoint responses_delete_endpoint = {
    .method = "DELETE", .path = "/v1/responses/", .open = open_delete, .close = exchange_free};
