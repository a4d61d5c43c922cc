/* Requests in progress. The engine's thread turns their tokens into events, and one other thread takes them.
 * The events of different choices are interleaved. */
#pragma once

#include "request/request.h"

/* A reply that ends inside a tool call has FINISH_LENGTH, whatever ended it. */
enum finish_reason { FINISH_STOP, FINISH_LENGTH, FINISH_TOOL_CALLS, FINISH_CANCELLED, FINISH_FAILED };

const char *finish_reason_name(enum finish_reason reason);

struct usage {
    int prompt_tokens, cached_tokens; /* the second is among the first */
    int completion_tokens, reasoning_tokens;
};

struct event {
    enum event_kind {
        EVENT_START,     /* a choice's first, once it is admitted; one cancelled in the queue has none */
        EVENT_PROGRESS,  /* a part of the prompt has been read */
        EVENT_TOKEN,     /* it comes before the text that it completes */
        EVENT_TEXT,      /* in `channel` */
        EVENT_CALL,      /* call number `call` begins; the text is the tool's name */
        EVENT_ARGUMENTS, /* a piece of its arguments */
        EVENT_CALL_END,  /* only if the call is complete, and then its arguments are a JSON object */
        EVENT_END,       /* a choice's last; with FINISH_STOP, the text is any stop string that matched */
    } kind;
    int choice;         /* from 0, through all choices of all requests, in order */
    double time_s;      /* clock_seconds when it was made */
    int call;           /* from 0 in each choice */
    struct usage usage; /* with EVENT_START and EVENT_END */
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

/* Starts all choices of all requests, or none: ERR_BUSY if the queue is full. The service must have started.
 * It and the requests must outlive the generation.
 *
 * `wake` is optional. It is called on the engine's thread when an event arrives in an empty queue, perhaps
 * before generation_start returns, and never after generation_free has. It must not use the generation. */
struct generation *generation_start(const struct service *s, const struct request *requests,
                                    size_t n_requests, void (*wake)(void *context), void *context,
                                    struct error *err);

/* The caller frees an event. */
struct event *generation_next(struct generation *g); /* waits, so the generation must not be over */
struct event *generation_poll(struct generation *g); /* NULL if there is none now */

/* Whether every choice's end has been taken. */
bool generation_is_over(const struct generation *g);

/* The ends follow soon, though other events may come before them. */
void generation_cancel(struct generation *g);

/* Only once it is over. Takes NULL. */
void generation_free(struct generation *g);
