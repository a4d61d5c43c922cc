/* A call as the gateway knows it. Every call ends here, so each is counted and logged once. */
#pragma once

#include "gateway/core.h"
#include "gateway/reply.h"

struct inquiry {
    struct core *core;
    struct http_call *call;
    const char *route; /* one of a fixed few, for the metrics */
    enum dialect dialect;
    enum api api;       /* API_OTHER unless it generates */
    bool is_routine;    /* a probe or a file of a page, which is not logged */
    const char *remark; /* for the log */
};

/* Each ends the call. */
void inquiry_reply(const struct inquiry *q, int status, const char *type, const void *body, size_t length);
void inquiry_reply_json(const struct inquiry *q, int status, json_t *body); /* takes the reference */
void inquiry_refuse(const struct inquiry *q, int status, const char *message);
void inquiry_end_stream(const struct inquiry *q,
                        int status);                    /* the status that a whole reply would have had */
void inquiry_drop(const struct inquiry *q, int status); /* the same, but it closes the connection at once */
