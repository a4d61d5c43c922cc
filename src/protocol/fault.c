#include "protocol/fault.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "protocol/wire.h"

struct status_names {
    int status;
    const char *type[2]; /* for each dialect */
    const char *code;
};

static struct status_names name_status(int status)
{
    static const struct status_names known[] = {
        {401, {"invalid_request_error", "authentication_error"}, "invalid_api_key"},
        {403, {"invalid_request_error", "permission_error"}, NULL},
        {404, {"invalid_request_error", "not_found_error"}, NULL},
        {413, {"invalid_request_error", "request_too_large"}, "request_too_large"},
        {429, {"rate_limit_error", "rate_limit_error"}, "rate_limit_exceeded"},
        {503, {"server_error", "overloaded_error"}, NULL},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].status == status)
            return known[i];
    if (status >= 500)
        return (struct status_names){status, {"server_error", "api_error"}, NULL};
    return (struct status_names){status, {"invalid_request_error", "invalid_request_error"}, NULL};
}

struct fault fault_with_status(int status, const char *message)
{
    struct fault fault = {.status = status, .code = name_status(status).code};
    snprintf(fault.message, sizeof fault.message, "%s", message);
    return fault;
}

static int status_of(enum error_code code)
{
    switch (code) {
    case ERR_USAGE:
    case ERR_INVALID:
    case ERR_UNSUPPORTED:
    case ERR_TOO_LONG:
    case ERR_NOT_FOUND: /* the model lacks a part that the request needs */
        return 400;
    case ERR_NO_ROOM: /* the text has met a limit of the chat template or the tokenizer */
        return 413;
    case ERR_BUSY:
        return 429;
    default:
        return 500;
    }
}

struct fault fault_from_error(const struct error *err, const json_t *body)
{
    struct fault fault = fault_with_status(status_of(err->code), err->message);
    const char *path = err->message;
    const size_t length = strcspn(path, " :");
    const bool missing = strncmp(path + length, " is missing", strlen(" is missing")) == 0;
    if (fault.status != 400 || !(missing || json_object_getn(body, path, strcspn(path, " :.["))))
        return fault;
    snprintf(fault.param, sizeof fault.param, "%.*s", (int)length, path);
    if (missing)
        fault.code = "missing_required_parameter";
    else
        fault.code = err->code == ERR_UNSUPPORTED ? "unsupported_parameter" : "invalid_value";
    return fault;
}

struct fault fault_full_context(enum wording wording, const struct service *s, const struct request *r)
{
    static const char *const params[] = {"messages", "prompt", "input", "messages"};
    struct fault fault = {.status = 400, .code = "context_length_exceeded"};
    snprintf(fault.param, sizeof fault.param, "%s", params[wording]);
    char *out = fault.message;
    const size_t room = sizeof fault.message, n_prompt = r->n_tokens;
    const int context = s->budget.context_tokens, n_reply = MIN(r->max_tokens, 1);
    switch (wording) {
    case WORDING_CHAT:
        snprintf(out, room,
                 "This model's maximum context length is %d tokens. However, your messages resulted in %zu "
                 "tokens. Please reduce the length of the messages.",
                 context, n_prompt);
        break;
    case WORDING_COMPLETIONS:
        snprintf(out, room,
                 "This model's maximum context length is %d tokens, however you requested %zu tokens (%zu in "
                 "your prompt; %d for the completion). Please reduce your prompt; or completion length.",
                 context, n_prompt + n_reply, n_prompt, n_reply);
        break;
    case WORDING_RESPONSES:
        snprintf(out, room,
                 "Your input exceeds the context window of this model. Please adjust your input and try "
                 "again.");
        break;
    case WORDING_MESSAGES: /* a client subtracts the two, so the first must be the larger */
        snprintf(out, room, "prompt is too long: %zu tokens > %d maximum", n_prompt,
                 n_prompt > (size_t)context ? context : context - 1);
        break;
    }
    return fault;
}

json_t *fault_as_json(const struct fault *fault, enum dialect dialect, const char *request_id)
{
    const char *type = name_status(fault->status).type[dialect];
    json_t *message = wire_text(fault->message, strlen(fault->message));
    if (dialect == DIALECT_ANTHROPIC)
        return json_pack("{s:s, s:{s:s, s:o}, s:o?}", "type", "error", "error", "type", type, "message",
                         message, "request_id",
                         request_id ? wire_text(request_id, strlen(request_id)) : NULL);
    return json_pack("{s:{s:o, s:s, s:o?, s:s?}}", "error", "message", message, "type", type, "param",
                     *fault->param ? wire_text(fault->param, strlen(fault->param)) : NULL, "code",
                     fault->code);
}
