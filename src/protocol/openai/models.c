/* GET /v1/models and /v1/models/ID. OpenAI and Anthropic use the same paths for different shapes. */
#include <string.h>

#include "protocol/exchange.h"
#include "protocol/openai/endpoints.h"

/* A checkpoint does not say when it was released, so the date is the epoch. */
static json_t *describe_model(const struct exchange *x)
{
    const int context = x->service->budget.context_tokens;
    if (x->dialect == DIALECT_ANTHROPIC)
        return json_pack("{s:s, s:s, s:s, s:s, s:s, s:i, s:i}", "type", "model", "id", x->model_name,
                         "display_name", x->model_name, "created_at", "1970-01-01T00:00:00Z", "lifecycle",
                         "active", "max_input_tokens", context, "max_tokens", context);
    return json_pack("{s:s, s:s, s:i, s:s, s:i}", "id", x->model_name, "object", "model", "created", 0,
                     "owned_by", "cairn", "max_model_len", context);
}

static struct exchange *list_models(const struct exchange_input *input)
{
    struct exchange *x = exchange_new(sizeof *x, input, input->dialect);
    if (x->dialect == DIALECT_ANTHROPIC)
        wire_add_json(&x->out, json_pack("{s:[o], s:b, s:s, s:s}", "data", describe_model(x), "has_more",
                                         false, "first_id", x->model_name, "last_id", x->model_name));
    else
        wire_add_json(&x->out, json_pack("{s:s, s:[o]}", "object", "list", "data", describe_model(x)));
    return x;
}

static struct exchange *show_model(const struct exchange_input *input)
{
    struct exchange *x = exchange_new(sizeof *x, input, input->dialect);
    if (strcmp(input->path_rest, x->model_name) == 0) {
        wire_add_json(&x->out, describe_model(x));
        return x;
    }
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "the model \"%.200s\" does not exist; this server has \"%s\"",
              input->path_rest, x->model_name);
    struct fault fault = fault_with_status(404, err.message);
    fault.code = "model_not_found";
    exchange_refuse(x, &fault);
    return x;
}

const struct endpoint model_list_endpoint = {
    .method = "GET", .path = "/v1/models", .open = list_models, .close = exchange_free};
const struct endpoint model_endpoint = {
    .method = "GET", .path = "/v1/models/", .open = show_model, .close = exchange_free};
