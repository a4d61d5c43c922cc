/* How a replica is called: its address, the key, and which headers cross the gateway. */
#pragma once

#include "gateway/core.h"

/* `request->url` is a path with its query. `headers` gains the gateway's own. */
struct upstream *contact_open(struct core *c, const struct replica *r, struct upstream_request request,
                              struct buffer *headers, struct alarm *alarm);

/* The path and query to ask a worker for, which the caller frees. */
char *contact_target(const struct http_call *call);

/* Adds those of a client's headers that are for the worker. Only while the call's handler runs. */
void contact_take_headers(const struct core *c, const struct http_call *call, struct buffer *headers);

/* Adds the headers that pair a decode replica with the ticket's prefill replica, or with none. */
void contact_add_pairing(const struct core *c, const struct ticket *t, struct buffer *headers);

/* Gives the call those of a worker's headers that are for the client. */
void contact_give_headers(const struct upstream *u, const struct replica *r, struct http_call *call);
