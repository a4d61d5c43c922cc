/* One try of a request on one replica, and its books: the load, the conversation's memo, and the outcome. */
#pragma once

#include "gateway/core.h"
#include "gateway/reply.h"

/* What all the tries of a request have in common. */
struct errand {
    const char *method;
    char *target, *body;
    size_t length;
    struct buffer headers;
    enum api api;
    struct wish wish;
    uint64_t mark; /* its last, or 0 */
};

struct attempt {
    struct core *core;
    const struct errand *errand;
    struct ticket ticket;
    struct upstream *upstream; /* NULL unless it is open */
    struct buffer pending;     /* of the reply's body, not yet passed on */
    struct reply reply;
    struct memo memo;
    int n_beside;
    double started_s, first_token_s; /* when; the second is 0 until then */
    bool is_stream, was_held_back;
};

/* The alarm rings whenever there is news. */
void attempt_open(struct attempt *a, struct core *c, const struct errand *e, const struct ticket *t,
                  struct alarm *alarm);

/* Brings the books up to date with what has been read of the reply. */
void attempt_follow(struct attempt *a, bool expects_stream, double now_s);

/* Why it has been given up for silent, or NULL. */
const char *attempt_stall(const struct attempt *a, bool expects_stream, double now_s);

/* Whose fault the reply's status is, or the error in its stream. */
enum blame attempt_blame(const struct attempt *a);

/* Hangs up if need be, and tells the statistics and the parts. The outcome is good until the next tick. */
struct request_outcome attempt_close(struct attempt *a, enum blame blame, double now_s);
