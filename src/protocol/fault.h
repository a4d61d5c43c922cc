/* An error as a client sees it: an HTTP status, and a body in the vendor's shape. */
#pragma once

#include "protocol/protocol.h"

struct fault {
    int status;
    const char *code; /* for programs, such as "context_length_exceeded"; may be NULL */
    char param[128];  /* the field at fault, or empty */
    char message[1024];
};

struct fault fault_with_status(int status, const char *message);

/* `param` is the path that the message begins with, if it leads into `body`, which may be NULL. */
struct fault fault_from_error(const struct error *err, const json_t *body);

/* Agents compact their history only when they see their own vendor's words for a full context. */
enum wording { WORDING_CHAT, WORDING_COMPLETIONS, WORDING_RESPONSES, WORDING_MESSAGES };

/* For a request whose prompt was refused with ERR_TOO_LONG. */
struct fault fault_full_context(enum wording wording, const struct service *s, const struct request *r);

/* As api_error_json gives it. */
json_t *fault_as_json(const struct fault *fault, enum dialect dialect, const char *request_id);
