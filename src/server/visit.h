/* A call as the server knows it. Every call ends here, so each is counted and logged once. */
#pragma once

#include "protocol/protocol.h"
#include "server/state.h"

struct visit {
    struct server *server;
    struct http_call *call;
    const char *route; /* one of a fixed few, for the metrics */
    enum dialect dialect;
    bool is_routine; /* a probe or a file of the page, which is not logged */
    struct usage usage;
    const char *handover; /* for the log: how it went, if there was one */
    const char *remark;   /* for the log: why the server itself refused or cut it */
};

/* Each ends the call. */
void visit_reply(const struct visit *v, int status, const char *type, const void *body, size_t length);
void visit_refuse(const struct visit *v, int status, const char *message);
void visit_end_stream(const struct visit *v, int status); /* the status that a whole reply would have had */
void visit_drop(const struct visit *v, int status);       /* the same, but it closes the connection at once */
