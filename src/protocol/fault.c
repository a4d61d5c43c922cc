#include "protocol/fault.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

struct fault fault_with_status(int status, const char *message)
{
    struct fault fault = {.status = status, .code = api_error_code(status)};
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
    return api_error_json(dialect, &(struct api_error){fault->status, fault->message, fault->code,
                                                       *fault->param ? fault->param : NULL, request_id});
}
