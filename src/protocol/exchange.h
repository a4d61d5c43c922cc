/* The steps that every protocol takes with its exchange.
 *
 *     open     exchange_new, exchange_parse, exchange_add_request, and exchange_accept or exchange_refuse
 *     take     exchange_gather, and for a stream wire_add_event on `out`
 *     finish   exchange_failed, and the closing events or wire_add_json
 *     close    exchange_free */
#pragma once

#include "protocol/fault.h"
#include "protocol/outcome.h"

/* Returns `size_bytes` of zeros that begin with an exchange, whose status is 200. */
void *exchange_new(size_t size_bytes, const struct exchange_input *input, enum dialect dialect);
void exchange_free(struct exchange *x);

/* A new reference to the body. It may hold the wide numbers of text/json_reader.h. */
json_t *exchange_parse(const struct exchange_input *input, struct error *err);

/* Adds a request begun by request_init, which the exchange owns. Earlier ones may move. */
struct request *exchange_add_request(struct exchange *x, const struct json_fields *f);

/* Once all requests are set: gives each of their choices an outcome. */
void exchange_accept(struct exchange *x, bool streamed);

/* Makes the error the whole reply, and drops the requests. For use in `open`. */
void exchange_refuse(struct exchange *x, const struct fault *fault);

/* What an error in `body`, which may be NULL, is to a client. ERR_TOO_LONG must be the last request's. */
struct fault exchange_fault(const struct exchange *x, const struct error *err, const json_t *body,
                            enum wording wording);

/* Refuses with that fault. */
void exchange_refuse_error(struct exchange *x, const struct error *err, const json_t *body,
                           enum wording wording);

/* Folds an event into its choice's outcome, and returns that. */
struct outcome *exchange_gather(struct exchange *x, const struct event *event);

/* Whether the reply was cut, or a choice failed or was cancelled. If so it sets the status and `fault`, and
 * unless the reply is streamed it writes the error too. A stream's protocol adds its own error event. */
bool exchange_failed(struct exchange *x, const char *cut, struct fault *fault);

/* Each prompt counts once, however many choices it has. */
struct usage exchange_usage(const struct exchange *x);
