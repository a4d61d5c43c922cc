/* A request in progress. The engine's thread turns its tokens into events, and one other thread takes them.
 */
#pragma once

#include "request/request.h"

enum finish_reason { FINISH_STOP, FINISH_LENGTH, FINISH_CANCELLED, FINISH_FAILED };

const char *finish_reason_name(enum finish_reason reason);

struct event {
    enum event_kind {
        EVENT_PROGRESS, /* a part of the prompt has been read */
        EVENT_TOKEN,    /* it comes before the text that it completes */
        EVENT_TEXT,
        EVENT_END, /* always the last */
    } kind;
    int n_prompt_done;
    struct token_report token;
    enum reply_channel channel;
    enum finish_reason reason;
    enum error_code failure; /* with FINISH_FAILED; the text is its message */
    struct event *next;
    size_t length;
    char text[]; /* UTF-8, with a NUL after it */
};

struct generation;

/* The service must have started. It and the request must outlive the generation. */
struct generation *generation_start(const struct service *s, const struct request *r);

/* Waits for the next event, which the caller frees. */
struct event *generation_next(struct generation *g);

/* The end follows soon, though other events may come before it. */
void generation_cancel(struct generation *g);

/* Only once the end has been taken. */
void generation_free(struct generation *g);
