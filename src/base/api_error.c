#include "base/api_error.h"

#include "base/alloc.h"
#include "base/json_repaired.h"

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

const char *api_error_code(int status)
{
    return name_status(status).code;
}

json_t *api_error_json(enum dialect dialect, const struct api_error *e)
{
    const char *type = name_status(e->status).type[dialect];
    if (dialect == DIALECT_ANTHROPIC)
        return json_pack("{s:s, s:{s:s, s:o}, s:o}", "type", "error", "error", "type", type, "message",
                         json_repaired(e->message), "request_id", json_repaired(e->request_id));
    return json_pack("{s:{s:o, s:s, s:o, s:s?}}", "error", "message", json_repaired(e->message), "type", type,
                     "param", json_repaired(e->param), "code", e->code);
}

void api_error_write(struct buffer *out, enum dialect dialect, int status, const char *message,
                     const char *request_id)
{
    const struct api_error e = {status, message, api_error_code(status), NULL, request_id};
    json_t *body = api_error_json(dialect, &e);
    char *text = json_dumps(body, JSON_COMPACT);
    buffer_add_text(out, text);
    free(text);
    json_decref(body);
}

void api_error_fail_response(json_t *body, json_t *response)
{
    json_t *error = json_object_get(body, "error");
    const char *code = json_string_value(json_object_get(error, "code"));
    json_object_set_new(response, "error",
                        json_pack("{s:s, s:O}", "code", code ? code : "server_error", "message",
                                  json_object_get(error, "message")));
    json_object_update(body, error);
    json_object_del(body, "type");
}
