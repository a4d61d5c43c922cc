/* An order: a prompt in the form in which one server asks another to prefill it. docs/handover.md gives the
 * format. A picture goes as the file that the client sent, since its pixels are far larger. */
#pragma once

#include <sys/uio.h>

#include "request/request.h"

/* Its parts, end to end, are the order. Most of them point into the request. */
struct order {
    struct iovec *parts;
    size_t n_parts, capacity;
    struct order_records *records;
};

/* `first_position` is as for a parcel_sink. The request must outlive the order. */
void order_write(struct order *out, const struct request *r, int first_position);
void order_free(struct order *o);

/* Makes a request that generates nothing, under the limits of a client's; it is for the caller to add a sink.
 * No picture is taken on trust: each is made anew from its file, and one that comes out otherwise than the
 * order says is ERR_UNSUPPORTED. After any outcome, release the request with request_free. */
bool order_read(struct request *out, int *first_position, const struct service *s, const char *bytes,
                size_t length, struct meter meter, struct error *err);
